load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The layouts that host, device and proxy share.
c_library(
    name = "abi",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter/isa",
        "//kernels:types",
        "//support",
    ],
)
