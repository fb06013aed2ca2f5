load("//tools:c.bzl", "c_library")
load("//tools:cuda.bzl", "if_cuda")

package(default_visibility = ["//:__subpackages__"])

# The CUDA back end, or without a toolkit one file that says that it is missing.
c_library(
    name = "cuda",
    srcs = if_cuda(
        glob(
            ["*.c"],
            exclude = ["absent.c"],
        ),
        ["absent.c"],
    ),
    hdrs = glob(["*.h"]),
    deps = ["//runtime/device"] + if_cuda([
        "//interpreter:fatbin",
        "//interpreter:table",
        "//runtime/bootstrap",
        "@weft_cuda//:headers",
    ]),
)
