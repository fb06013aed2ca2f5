load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The reference interpreter.
c_library(
    name = "cpu",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter/one_sided",
        "//interpreter/opcodes",
        "//interpreter/protocol",
        "//kernels:cpu",
    ],
)
