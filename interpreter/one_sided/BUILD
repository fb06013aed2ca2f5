load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# The layouts and the protocol of puts, signals and waits.
c_library(
    name = "one_sided",
    hdrs = glob(["*.h"]),
    deps = ["//interpreter/protocol"],
)
