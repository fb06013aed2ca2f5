load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

# Checks of arguments, names, and the small types that all parts share.
c_library(
    name = "base",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//compiler-tools:ir",
        "//interpreter/abi",
        "//kernels:types",
        "//runtime/include",
        "//support",
    ],
    alwayslink = True,  # it has functions of weft.h
)
