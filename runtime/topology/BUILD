load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The parts of a host, and who reaches whom.
c_library(
    name = "topology",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//compiler-tools:formats",
        "//compiler-tools:ir",
        "//support",
    ],
)

# For the tests' stand-in.
exports_files(["nvml.h"])
