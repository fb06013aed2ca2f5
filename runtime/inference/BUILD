load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The fused norm and the exchange with experts, which are clients of the communicator.
c_library(
    name = "inference",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = ["//runtime/comm"],
    alwayslink = True,  # it has functions of weft.h
)
