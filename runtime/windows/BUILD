load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Windows, and the launches of puts, signals and waits.
c_library(
    name = "windows",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/device",
        "//runtime/health",
        "//runtime/memory",
        "//runtime/proxy",
        "//runtime/topology",
    ],
)
