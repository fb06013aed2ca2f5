load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Turns calls into launches.
c_library(
    name = "enqueue",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter:table",
        "//interpreter/protocol",
        "//kernels:cpu",
        "//runtime/device",
        "//runtime/health",
        "//runtime/memory",
        "//runtime/observe",
        "//runtime/plans",
        "//runtime/proxy",
        "//runtime/select",
        "//runtime/topology",
    ],
)
