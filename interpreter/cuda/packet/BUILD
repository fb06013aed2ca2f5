load("//tools:c.bzl", "c_library")
load("//tools:cuda.bzl", "device_library")

package(default_visibility = ["//:__subpackages__"])

# The kernel for small calls that move only packets.
c_library(
    name = "packet",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter/cuda",
        "//interpreter/protocol",
    ],
)

device_library(
    name = "device",
    deps = [
        ":packet",
        "//interpreter/cuda:device",
    ],
)
