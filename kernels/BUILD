load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

config_setting(
    name = "x86",
    values = {"cpu": "k8"},
)

config_setting(
    name = "aarch64",
    values = {"cpu": "aarch64"},
)

c_library(
    name = "types",
    hdrs = glob(["*.h"]),
    deps = ["//support"],
)

c_library(
    name = "cpu_headers",
    hdrs = glob(["cpu/*.h"]),
    visibility = ["//visibility:private"],
    deps = [":types"],
)

# Each vector unit, the processor that has it, and the flags with which the arithmetic is compiled for it.
PATHS = [
    ("portable", "//conditions:default", []),
    ("avx2", ":x86", ["-mavx2", "-mf16c"]),
    ("avx512", ":x86", ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]),
    ("neon", ":aarch64", ["-DUSE_NEON"]),
]

# The arithmetic is one source, which is compiled once for each unit of the processor. paths.c chooses at run time.
[
    c_library(
        name = "arithmetic_" + path,
        srcs = select(dict([("//conditions:default", []), (processor, ["cpu/arithmetic.c"])])),
        copts = flags + [
            "-O3",
            "-fno-strict-aliasing",
            "-fno-trapping-math",
            "-DARITHMETIC_PATH=" + path,
        ],
        visibility = ["//visibility:private"],
        deps = [":cpu_headers"],
    )
    for path, processor, flags in PATHS
]

# Their loops over floats are worth vectorising.
c_library(
    name = "row_operators",
    srcs = [
        "cpu/experts.c",
        "cpu/rmsnorm.c",
    ],
    copts = ["-O3"],
    visibility = ["//visibility:private"],
    deps = [":cpu_headers"],
)

c_library(
    name = "cpu",
    srcs = [
        "cpu/move.c",
        "cpu/packets.c",
        "cpu/paths.c",
        "cpu/rows.c",
    ],
    hdrs = glob(["cpu/*.h"]),
    deps = [":row_operators", ":types"] + [":arithmetic_" + path for path, _, _ in PATHS],
)

c_library(
    name = "cuda",
    hdrs = glob(["cuda/*.cuh"]),
    deps = [":types"],
)
