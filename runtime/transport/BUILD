load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Bytes to another host.
c_library(
    name = "transport",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/base",
        "//runtime/bootstrap",
        "//runtime/plugins",
        "//runtime/topology",
    ],
)
