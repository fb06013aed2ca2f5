load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

config_setting(
    name = "x86",
    values = {"cpu": "k8"},
)

c_library(
    name = "types",
    hdrs = ["types.h"],
    deps = ["//support"],
)

c_library(
    name = "cpu_headers",
    hdrs = glob(["cpu/*.h"]),
    visibility = ["//visibility:private"],
    deps = [":types"],
)

# The arithmetic is one source, which is compiled once for each vector unit. paths.c chooses among them at run time.
[
    c_library(
        name = "arithmetic_" + path,
        srcs = ["cpu/arithmetic.c"],
        copts = flags + [
            "-O3",
            "-fno-strict-aliasing",
            "-fno-trapping-math",
            "-DARITHMETIC_PATH=" + path,
        ],
        visibility = ["//visibility:private"],
        deps = [":cpu_headers"],
    )
    for path, flags in {
        "portable": [],
        "avx2": [
            "-mavx2",
            "-mf16c",
        ],
        "avx512": [
            "-mavx512f",
            "-mavx512bw",
            "-mavx512dq",
            "-mavx512vl",
            "-mprefer-vector-width=512",
        ],
    }.items()
]

c_library(
    name = "cpu",
    srcs = [
        "cpu/move.c",
        "cpu/packets.c",
        "cpu/paths.c",
        "cpu/rows.c",
    ],
    hdrs = glob(["cpu/*.h"]),
    deps = [
        ":arithmetic_portable",
        ":types",
    ] + select({
        ":x86": [
            ":arithmetic_avx2",
            ":arithmetic_avx512",
        ],
        "//conditions:default": [],
    }),
)

c_library(
    name = "cuda",
    hdrs = glob(["cuda/*.cuh"]),
    deps = [":types"],
)
