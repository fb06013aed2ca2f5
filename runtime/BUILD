load("//tools:cuda.bzl", "if_cuda")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//tests:__pkg__",
])

exports_files(glob(["include/*.h"]))

cc_library(
    name = "header",
    hdrs = glob(["include/*.h"]),
    strip_include_prefix = "include",
    visibility = ["//visibility:public"],
)

cc_library(
    name = "runtime",
    srcs = glob([
        "*.c",
        "bootstrap/*.c",
        "proxy/*.c",
    ]) + [
        "devices/cpu.c",
        "devices/device.c",
    ] + if_cuda(
        [
            "devices/cuda.c",
            "devices/cuda_device.h",
            "devices/cuda_driver.c",
            "devices/cuda_driver.h",
            "devices/cuda_sharing.c",
        ],
        ["devices/no_cuda.c"],
    ),
    hdrs = glob([
        "*.h",
        "bootstrap/*.h",
        "proxy/*.h",
    ]) + ["devices/device.h"],
    linkopts = ["-ldl"],
    deps = [
        ":header",
        "//compiler-tools",
        "//interpreter:cpu",
    ] + if_cuda([
        "//interpreter:cuda",
        "@cuda//:driver_header",
    ]),
    alwayslink = True,
)

cc_binary(
    name = "libweft.so.0",
    linkopts = [
        "-Wl,-soname,libweft.so.0",
        "-Wl,--version-script=$(location libweft.lds)",
    ],
    linkshared = True,
    visibility = ["//:__subpackages__"],
    deps = [
        "libweft.lds",
        ":runtime",
    ],
)
