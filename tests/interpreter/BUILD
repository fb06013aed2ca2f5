load("//tests:rules.bzl", "c_test", "python_test", "runs", "test_folder")
load("//tests:variants.bzl", "IN_PROCESSES", "IN_PROCESSES_OVER_TCP", "ON_TWO_HOSTS", "SANITIZERS", "settings")
load("//tools:c.bzl", "c_library")

test_folder()

IN_ONE_JOB = "--max-ranks=8 --runnable --job-for-each-rank-count"

SMALL_COUNTS = settings(LARGE = 0, LONG = 0)

c_test(
    name = "corpus",
    runs = runs(["cpu"], corpus = "--stride=2", suffix = "even") +
           runs(["cpu"], corpus = "--stride=2 --first=1", suffix = "odd", level = "all") +
           runs(["processes", "gpu_processes"], corpus = IN_ONE_JOB, slow = ["processes"]) +
           runs(["asan"], corpus = "--max-ranks=16 --stride=5", env = SMALL_COUNTS) +
           runs(["tsan"], corpus = "--max-ranks=16 --stride=9", env = SMALL_COUNTS) +
           runs(["simulated"], corpus = "--max-ranks=8 --stride=12", level = "all") +
           runs(["asan"], corpus = "--max-ranks=16", env = SMALL_COUNTS, level = "long", suffix = "long") +
           runs(["tsan"], corpus = "--max-ranks=16 --stride=3", env = SMALL_COUNTS, level = "long", suffix = "long") +
           runs(["simulated"], corpus = "--max-ranks=8 --stride=3", level = "long", suffix = "long") +
           runs(["unordered", "net_v12"], corpus = "--max-ranks=8 --runnable --stride=7", env = SMALL_COUNTS, level = "all") +
           runs(["gpu"], corpus = "--stride=1") +
           runs(["memcheck"], corpus = "--ranks=2 --not-invalid --stride=3", env = SMALL_COUNTS),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "endurance",
    runs = runs(["cpu", "gpu"]) +
           runs(SANITIZERS, group = "random", env = settings(CALLS = 1000)) +
           runs(["asan_tcp", "tsan_tcp", "simulated", "gpu_tcp", "gpu_direct"], group = "random") +
           runs(IN_PROCESSES + IN_PROCESSES_OVER_TCP + ON_TWO_HOSTS, group = "random"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "short_call",
    runs = runs(["cpu"] + SANITIZERS),
    deps = ["//tests/support:suite"],
)

python_test(
    name = "corpus_command",
    runs = runs(["cpu"], corpus = "--max-ranks=16 --runnable", env = {"WEFT_TRANSPORT": "memory"}, level = "all") +
           runs(["tcp"], corpus = "--max-ranks=16 --runnable", level = "all"),
)

c_library(
    name = "assembler",
    testonly = True,
    srcs = ["assembler.c"],
    hdrs = ["assembler.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//compiler-tools",
        "//interpreter/isa",
        "//tests/support:cases",
    ],
)

c_library(
    name = "kernel_names",
    testonly = True,
    hdrs = ["kernel_names.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//interpreter:table",
        "//tests/support:cases",
    ],
)

c_test(
    name = "bytecode",
    data = ["//:docs"],
    linkopts = ["-Wl,--wrap=encode"],
    runs = runs(["cpu", "asan"]),
    deps = [":assembler"],
)

c_test(
    name = "kernel_table",
    data = ["//:docs"],
    runs = runs(["cpu", "asan"]),
    deps = [
        ":assembler",
        ":kernel_names",
    ],
)

c_test(
    name = "long_staged",
    runs = runs(["simulated", "gpu"]),
    deps = [
        ":kernel_names",
        "//tests/support:suite",
    ],
)

c_test(
    name = "kernel_choice",
    runs = runs(["simulated", "gpu"]),
    deps = [
        ":assembler",
        ":kernel_names",
        "//tests/support:suite",
    ],
)

python_test("disassembly", runs(["cpu", "asan"]))
