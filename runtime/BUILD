load("//tools:c.bzl", "c_binary", "c_library")
load("//tools:cuda.bzl", "if_cuda")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//runtime:__subpackages__",
    "//tests:__subpackages__",
])

exports_files(glob(["include/*.h"]))

c_library(
    name = "header",
    hdrs = glob(["include/*.h"]),
    strip_include_prefix = "include",
    visibility = ["//visibility:public"],
)

c_library(
    name = "runtime",
    srcs = glob([
        "*.c",
        "bootstrap/*.c",
        "buffers/*.c",
        "calls/*.c",
        "exchange/*.c",
        "members/*.c",
        "observe/*.c",
        "proxy/*.c",
    ]) + [
        "devices/cpu.c",
        "devices/cpu_sharing.c",
        "devices/cpu_sharing.h",
        "devices/device.c",
    ] + if_cuda(
        [
            "devices/cuda.c",
            "devices/cuda_device.h",
            "devices/cuda_driver.c",
            "devices/cuda_driver.h",
            "devices/cuda_kernels.c",
            "devices/cuda_ranges.c",
            "devices/cuda_sharing.c",
            "devices/cuda_streams.c",
        ],
        ["devices/no_cuda.c"],
    ),
    hdrs = glob([
        "*.h",
        "bootstrap/*.h",
        "buffers/*.h",
        "calls/*.h",
        "exchange/*.h",
        "members/*.h",
        "observe/*.h",
        "proxy/*.h",
    ]) + ["devices/device.h"],
    linkopts = ["-ljansson"],
    deps = [
        ":header",
        "//compiler-tools",
        "//interpreter:cpu",
    ] + if_cuda([
        "//interpreter:cuda",
        "@weft_cuda//:headers",
    ]),
    alwayslink = True,
)

c_binary(
    name = "libweft.so.0",
    linkopts = [
        "-Wl,-soname,libweft.so.0",
        "-Wl,-z,nodelete",  # a graph may call back after the last communicator has gone
        "-Wl,--version-script=$(location libweft.lds)",
    ],
    linkshared = True,
    visibility = ["//:__subpackages__"],
    deps = [
        "libweft.lds",
        ":runtime",
    ],
)
