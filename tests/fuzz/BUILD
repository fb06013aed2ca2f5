load("//tests:rules.bzl", "c_test", "runs", "test_folder")
load("//tools:c.bzl", "c_binary", "c_library")

test_folder()

c_library(
    name = "targets",
    srcs = [
        "files.c",
        "wire.c",
    ],
    hdrs = ["targets.h"],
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

c_test(
    name = "fuzz",
    data = glob(["findings/**"]) + ["//tests/compat:files"],
    runs = runs(["cpu", "asan"]),
    deps = [":targets"],
)
