package(default_visibility = [
    "//:__pkg__",
    "//tests:__pkg__",
])

# Runs all ranks of a plan and checks them against a reference. The tests use it too.
cc_library(
    name = "harness",
    srcs = glob(["harness/*.c"]),
    hdrs = glob(["harness/*.h"]),
    copts = ["-fno-strict-aliasing"],
    deps = ["//runtime"],
)

cc_binary(
    name = "weft",
    srcs = glob([
        "*.c",
        "*.h",
        
        "rivals/*",
        "simulate/*",
    ]),
    deps = [
        ":harness",
        "//compiler-tools:workbench",
        "//runtime/diagnose",
    ],
)
