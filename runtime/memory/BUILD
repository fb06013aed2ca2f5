load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The arena, and registered buffers.
c_library(
    name = "memory",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter/protocol",
        "//runtime/bootstrap",
        "//runtime/device",
        "//runtime/proxy",
    ],
)
