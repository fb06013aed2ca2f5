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
    srcs = glob(
        ["*/*.c", "device/cpu/*"],
    ) + if_cuda(
        glob(["device/cuda/*"], exclude = ["device/cuda/absent.c"]),
        ["device/cuda/absent.c"],
    ),
    hdrs = glob(["*/*.h"], exclude = ["include/*"]),
    linkopts = ["-ljansson"],
    deps = [
        ":header",
        "//compiler-tools",
        "//interpreter:table",
        "//interpreter/cpu",
    ] + if_cuda([
        "//interpreter:fatbin",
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
