load("//tools:c.bzl", "c_library")
load("//tools:cuda.bzl", "device_library")

package(default_visibility = ["//:__subpackages__"])

# The kernels that interpret bytecode.
c_library(
    name = "general",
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
        ":general",
        "//interpreter/cuda:device",
        "//interpreter/opcodes",
    ],
)
