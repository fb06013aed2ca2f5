load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The indexed exchange of rows, which is a client of the communicator.
c_library(
    name = "exchange",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = ["//runtime/comm"],
    alwayslink = True,  # it has functions of weft.h
)
