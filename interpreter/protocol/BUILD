load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Credits, entries, flags, channels and failure, written once for both back ends.
c_library(
    name = "protocol",
    hdrs = glob(["*.h"]),
    deps = ["//interpreter/abi"],
)
