load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The CPU back end.
c_library(
    name = "cpu",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter/cpu",
        "//runtime/device",
    ],
)
