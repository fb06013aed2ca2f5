load("//tools:c.bzl", "c_library")
load("//tools:cuda.bzl", "device_library")

package(default_visibility = ["//:__subpackages__"])

# What all GPU kernels share.
c_library(
    name = "cuda",
    hdrs = glob(["*.h"]),
    deps = ["//interpreter/abi"],
)

device_library(
    name = "device",
    deps = [
        ":cuda",
        "//interpreter/protocol",
        "//kernels:cuda",
    ],
)
