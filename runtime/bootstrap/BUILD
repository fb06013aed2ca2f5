load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Meeting, all-gathers and liveness, over sockets.
c_library(
    name = "bootstrap",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter/abi",
        "//runtime/base",
    ],
)
