load("//tests:rules.bzl", "c_test", "python_test", "runs", "test_folder")
load("//tests:variants.bzl", "EVERY_BACKEND", "IN_PROCESSES", "IN_PROCESSES_OVER_TCP", "ON_TWO_HOSTS", "SANITIZERS", "VECTOR_PATHS", "merged", "settings")
load("//tools:c.bzl", "c_library")

test_folder()

c_test(
    name = "accumulation",
    runs = runs(EVERY_BACKEND + VECTOR_PATHS + ["processes"]),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "allocation",
    linkopts = [
        "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=mmap",
        "-ljansson",
        "-lxml2",
    ],
    runs = runs(["asan"]),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "api",
    runs = runs(EVERY_BACKEND),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "buffer",
    runs = runs(IN_PROCESSES + ["simulated_processes", "simulated_several"]),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "builder",
    runs = runs(["cpu"] + SANITIZERS),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "builtin",
    runs = runs(EVERY_BACKEND, slow = ["simulated"]) +
           runs(IN_PROCESSES, group = "buffers", slow = ["processes"]) +
           runs(ON_TWO_HOSTS + ["simulated_processes"], group = "buffers") +
           runs(["simulated_several", "unordered"], level = "long"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "cross_memory",
    runs = runs(["processes", "asan_processes"]),
    deps = [
        "//tests/support:random_plan",
        "//tests/support:suite",
    ],
)

c_test(
    name = "exchange",
    runs = runs(EVERY_BACKEND + IN_PROCESSES + IN_PROCESSES_OVER_TCP) +
           runs(["simulated_tcp", "simulated_processes", "simulated_several"]) +
           # In processes, since planning waits for its stream, and under the tool that waits for the peers' kernels too.
           runs(["memcheck_processes"], group = "indices"),
    deps = ["//tests/support:suite"],
)

# What the fused norm and the exchange with experts run in.
OPERATOR_RUNS = (
    runs(EVERY_BACKEND + ["processes", "gpu_processes"], slow = ["simulated"]) +
    runs(VECTOR_PATHS + ["memcheck"], group = "arithmetic") +
    runs(ON_TWO_HOSTS + ["processes_tcp", "gpu_processes_tcp", "unordered"], group = "ways") +
    # With so few queues, the ranks share one launch.
    runs(["simulated", "gpu"], group = "ways", env = {"CUDA_DEVICE_MAX_CONNECTIONS": "2"}, suffix = "shared", level = "all")
)

c_library(
    name = "experts_reference",
    testonly = True,
    srcs = ["experts_reference.c"],
    hdrs = ["experts_reference.h"],
    deps = ["//tests/support:suite"],
)

c_test(
    name = "experts",
    runs = OPERATOR_RUNS + runs(["memcheck_processes"], group = "arithmetic", suffix = "in processes"),
    deps = [
        ":experts_reference",
        "//tests/support:suite",
    ],
)

c_test(
    name = "rmsnorm",
    runs = OPERATOR_RUNS + runs(["simulated_processes"], group = "kernels"),
    deps = [
        "//tests/interpreter:kernel_names",
        "//tests/support:suite",
    ],
)

c_test(
    name = "failure",
    runs = runs(["cpu", "gpu"] + SANITIZERS) +
           runs(["simulated"] + IN_PROCESSES + IN_PROCESSES_OVER_TCP + ON_TWO_HOSTS, group = "mismatch") +
           runs(["simulated"], level = "long", suffix = "long"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "gpu_selection",
    deps = ["//runtime/select"],
)

c_test(
    name = "group",
    runs = runs(EVERY_BACKEND, slow = ["simulated"]) +
           runs(IN_PROCESSES + ["hosts", "gpu_hosts", "tsan_tcp"]) +
           runs(["simulated_processes", "simulated_hosts"], level = "long"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "host_access",
    runs = runs(ON_TWO_HOSTS, level = "quick"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "invariance",
    runs = runs(EVERY_BACKEND),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "lifetime",
    runs = runs(EVERY_BACKEND),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "member",
    runs = runs(EVERY_BACKEND + ["asan_tcp", "tsan_tcp"]),
    deps = ["//tests/support:suite"],
)

MAY_RUN = "--max-ranks=8 --not-invalid"

WITH_MULTICAST = merged({"WEFT_NVLS": "1"}, settings(GPUS = 8))

c_test(
    name = "multicast",
    runs = runs(["simulated"], group = "calls", env = WITH_MULTICAST) +
           runs(["simulated"], group = "choice", env = WITH_MULTICAST, level = "all", suffix = "choice") +
           runs(["simulated_processes"], group = "calls", env = WITH_MULTICAST) +
           runs(["simulated", "gpu"], group = "corpus", corpus = MAY_RUN, env = WITH_MULTICAST, suffix = "corpus") +
           runs(["gpu", "gpu_processes"], env = WITH_MULTICAST),
    deps = [
        "//tests/device:segment",
        "//tests/interpreter:kernel_names",
        "//tests/support:suite",
    ],
)

c_test(
    name = "observer",
    runs = runs(EVERY_BACKEND),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "peer_table",
    deps = ["//runtime/topology"],
)

TEN_PROCESSES = merged(settings(PROCESSES = 10), {"WEFT_SOCKET_IFNAME": "lo"})

c_test(
    name = "posed_hosts",
    runs = runs(["processes"], env = TEN_PROCESSES) + runs(["simulated_processes"], env = TEN_PROCESSES, level = "long"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "suspend",
    runs = runs(["cpu", "simulated", "processes", "simulated_processes", "hosts", "simulated_hosts"] + SANITIZERS) +
           runs(["gpu", "gpu_processes", "gpu_hosts"], needs = ["whole-gpu"]) +
           runs(["simulated_several", "simulated_tcp"], level = "long"),
    deps = [
        "//tests/device:segment",
        "//tests/support:suite",
    ],
)

# Five ranks are the fewest that have a pool, and their long sends may go straight into the receiver's buffer.
POOL_IN_PROCESSES = {
    "WEFT_CROSS_MEMORY": "1",
    "WEFT_TEST_PROCESSES": "5",
}

c_test(
    name = "transfer",
    runs = runs(["cpu", "tcp", "gpu"] + SANITIZERS + IN_PROCESSES, slow = ["tcp"]) +
           runs(["plugin", "unordered", "net_v11", "asan_tcp", "tsan_tcp", "gpu_tcp", "gpu_direct"], group = "progress") +
           runs(["verbs"], group = "progress", env = {"WEFT_IB_TIMEOUT": "16"}) +
           runs(IN_PROCESSES_OVER_TCP + ["hosts", "gpu_hosts"], group = "matching") +
           runs(["simulated_hosts"], group = "matching", level = "long") +
           runs(["processes"], group = "progress", env = POOL_IN_PROCESSES, suffix = "pool") +
           runs(["simulated"], group = "all_to_all") +
           runs(["simulated"], level = "long", suffix = "long") +
           runs(["memcheck"], group = "all_to_all", env = settings(RANKS = 2)),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "window",
    runs = runs(EVERY_BACKEND + IN_PROCESSES + ["tcp", "plugin", "unordered", "net_v12", "hosts", "tsan_tcp"]) +
           runs(["simulated_tcp", "gpu_tcp", "gpu_hosts"]) +
           runs(["simulated_several"], group = "several") +
           runs(["simulated_processes", "simulated_hosts", "asan_tcp"], level = "long"),
    deps = ["//tests/support:suite"],
)

python_test("diagnose", runs(["cpu", "simulated", "gpu"], slow = ["simulated"]), data = ["//tests/compat:files"])

python_test("fault_kinds", runs(["cpu"], level = "all"))

python_test("fault_trials", runs(["cpu"], level = "all"))

python_test("faults", runs(["cpu", "gpu"]))

python_test("gpus", runs(["simulated"], level = "all"))

python_test("growth")

python_test("many_hosts", runs(["cpu"], level = "all"))

python_test("processes", data = ["//examples:sources"])

python_test("rails")

python_test("switch", runs(["simulated"], level = "all"))

python_test("selection", runs(["cpu", "asan"]))

python_test("trace", runs(["cpu", "asan", "simulated", "gpu_mps"], slow = ["simulated"]))
