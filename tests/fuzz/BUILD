load("//tools:c.bzl", "c_binary", "c_library")

c_library(
    name = "targets",
    srcs = [
        "files.c",
        "wire.c",
    ],
    hdrs = ["targets.h"],
    visibility = ["//tests:__pkg__"],
    deps = [
        "//cli:harness",
        "//compiler-tools:workbench",
        "//runtime/diagnose",
    ],
)

# Needs --config=fuzz.
c_binary(
    name = "fuzzer",
    srcs = ["main.c"],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":targets"],
)
