load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The log, the hooks, the trace and the profiler.
c_library(
    name = "observe",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/device/backends",
        "//runtime/health",
        "//runtime/plans",
        "//runtime/plugins",
        "//runtime/select",
        "//runtime/topology",
    ],
)
