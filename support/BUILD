load("//tools:c.bzl", "c_library")

c_library(
    name = "support",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-ldl",
        "-lm",
        "-pthread",
    ],
    visibility = ["//:__subpackages__"],
)
