load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# What a back end offers, and what is built on any back end: small pieces of memory, and shared launches.
c_library(
    name = "device",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//interpreter:table",
        "//interpreter/abi",
        "//interpreter/one_sided",
        "//runtime/base",
    ],
)
