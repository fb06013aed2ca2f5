load("//tests:rules.bzl", "c_test", "runs", "test_folder")
load("//tests:variants.bzl", "SANITIZERS", "VECTOR_PATHS", "settings")

test_folder()

c_test(
    name = "arithmetic",
    deps = [
        "//cli:numbers",
        "//kernels:cpu",
    ],
)

c_test(
    name = "move",
    deps = ["//kernels:cpu"],
)

c_test(
    name = "operator",
    runs = runs(VECTOR_PATHS + ["simulated", "gpu"] + SANITIZERS, slow = ["simulated"]) +
           runs(["tcp", "plugin", "gpu_tcp", "gpu_direct"], group = "shapes") +
           runs(["memcheck"], group = "shapes", env = settings(TIMEOUT = 20)),
    deps = ["//tests/support:suite"],
)
