load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The choice among the back ends.
c_library(
    name = "backends",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/device",
        "//runtime/device/cpu",
        "//runtime/device/cuda",
    ],
)
