load("//tools:c.bzl", "c_library")
load("//tools:cuda.bzl", "device_library")

package(default_visibility = ["//:__subpackages__"])

# The kernel for one level of moves between user buffers.
c_library(
    name = "direct",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter/cuda",
        "//interpreter/cuda/general",
    ],
)

device_library(
    name = "device",
    deps = [
        ":direct",
        "//interpreter/cuda/general:device",
    ],
)
