load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Serves a rank's FIFO of requests.
c_library(
    name = "proxy",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/bootstrap",
        "//runtime/topology",
        "//runtime/transport",
    ],
)
