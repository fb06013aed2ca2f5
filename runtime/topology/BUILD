load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Who reaches whom, and how.
c_library(
    name = "topology",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//compiler-tools:ir",
        "//support",
    ],
)
