load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Loaded plans, their programs and their uploads.
c_library(
    name = "plans",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//compiler-tools",
        "//runtime/device",
    ],
    alwayslink = True,  # it has functions of weft.h
)
