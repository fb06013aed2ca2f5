load("//tools:c.bzl", "c_library")

c_library(
    name = "diagnose",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//compiler-tools:formats",
        "//runtime/health:dump_format",
    ],
)
