# The C suites in one program, which tools/run_tests.py runs on each back end.
cc_binary(
    name = "weft_tests",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = [
        "-lcmocka",
        "-Wl,-rpath,$$ORIGIN",
    ],
    deps = ["//cli:harness"],
)

cc_binary(
    name = "gpu_direct.so",
    srcs = ["plugins/gpu_direct.c"],
    linkopts = ["-ldl"],
    linkshared = True,
    deps = ["//runtime:header"],
)
