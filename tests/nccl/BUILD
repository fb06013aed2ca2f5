load("//tests:rules.bzl", "c_test", "python_test", "runs", "test_folder")
load("//tests:variants.bzl", "EVERY_BACKEND", "IN_PROCESSES")
load("//tools:c.bzl", "c_library")

test_folder()

c_library(
    name = "nccl_ranks",
    testonly = True,
    srcs = ["nccl_ranks.c"],
    hdrs = ["nccl_ranks.h"],
    deps = [
        "//runtime/nccl",
        "//tests/support:suite",
    ],
)

c_test(
    name = "nccl_calls",
    runs = runs(EVERY_BACKEND + IN_PROCESSES + ["simulated_processes"]) +
           runs(["simulated"], group = "mixing", env = {"NCCL_GRAPH_MIXING_SUPPORT": "0"}, suffix = "unmixed"),
    deps = [":nccl_ranks"],
)

c_test(
    name = "nccl_life",
    runs = runs(EVERY_BACKEND + ["simulated_several"]) +
           runs(["simulated", "gpu"], group = "suspend", env = {"NCCL_CUMEM_ENABLE": "1"}, suffix = "virtual"),
    deps = [":nccl_ranks"],
)

c_test(
    name = "nccl_queries",
    runs = runs(["cpu", "tcp", "simulated", "gpu", "asan"]),
    deps = [":nccl_ranks"],
)

c_test(
    name = "nccl_variables",
    runs = runs(["cpu", "asan"]),
    deps = [
        "//runtime/bootstrap",
        "//runtime/nccl",
    ],
)

c_test(
    name = "nccl_windows",
    runs = runs(EVERY_BACKEND + ["tcp"]),
    deps = [":nccl_ranks"],
)

PLUGINS = {"WEFT_TEST_PLUGINS": "{programs}/tests/plugins"}

c_test(
    name = "profiler_plugin",
    runs = runs(EVERY_BACKEND, slow = ["simulated"], env = PLUGINS) +
           runs(["simulated"], group = "core", env = PLUGINS, suffix = "sample") +
           runs(["tcp", "simulated_tcp", "gpu_tcp", "tsan_tcp"], group = "core", env = PLUGINS),
    deps = [
        "//tests/support:plugin_headers",
        "//tests/support:suite",
    ],
)

c_test(
    name = "tuner_plugin",
    runs = runs(["cpu", "simulated", "gpu", "asan"], env = PLUGINS),
    deps = ["//tests/support:suite"],
)

python_test("plugins")

python_test("nccl")

python_test("departures")

python_test("set_up")
