load("//tools:c.bzl", "c_binary", "c_library")

package(default_visibility = [
    "//:__pkg__",
    "//tests:__subpackages__",
])

# Runs all ranks of a plan and checks them against a reference. The tests use it too.
c_library(
    name = "harness",
    srcs = glob(["harness/*.c"]),
    hdrs = glob(["harness/*.h"]),
    copts = ["-fno-strict-aliasing"],
    deps = ["//runtime"],
)

c_binary(
    name = "weft",
    srcs = glob([
        "*.c",
        "*.h",
        "baselines/*",
        "simulate/*",
    ]),
    deps = [
        ":harness",
        "//compiler-tools:workbench",
        "//runtime/diagnose",
    ],
)
