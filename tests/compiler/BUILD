load("//tests:rules.bzl", "SAMPLE", "SAMPLED", "c_test", "python_test", "runs", "test_folder")
load("//tests:variants.bzl", "EVERY_BACKEND", "IN_PROCESSES", "IN_PROCESSES_OVER_TCP", "NETWORK_PACKETS", "SANITIZERS", "settings")
load("//tools:c.bzl", "c_library")

test_folder()

c_test(
    name = "hierarchical",
    runs = runs(["cpu"]) + runs(["asan"], group = "valid"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "host_variants",
    runs = runs(["cpu", "asan"]),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "lowering",
    runs = runs(["cpu"] + SANITIZERS),
    deps = [
        "//compiler-tools",
        "//tests/support:shipped_plans",
    ],
)

c_library(
    name = "offset_tools",
    testonly = True,
    srcs = [
        "expansion.c",
        "mutator.c",
        "offset_examples.c",
    ],
    hdrs = [
        "expansion.h",
        "mutator.h",
        "offset_examples.h",
    ],
    deps = [
        "//compiler-tools",
        "//tests/support:cases",
    ],
)

c_test(
    name = "offsets",
    runs = runs(["cpu"]) + runs(["asan"], env = settings(MUTANTS = 500)),
    deps = [":offset_tools"],
)

c_test(
    name = "offset_code",
    runs = runs(["cpu", "asan"]),
    deps = [":offset_tools"],
)

c_test(
    name = "offset_selection",
    runs = runs(["cpu", "asan"]),
    deps = [
        ":offset_tools",
        "//runtime/select",
    ],
)

c_test(
    name = "optimiser",
    runs = runs(EVERY_BACKEND, slow = ["simulated"]) + runs(IN_PROCESSES + IN_PROCESSES_OVER_TCP, group = "random") +
           runs(["unordered"], group = "random", level = "all", env = NETWORK_PACKETS, suffix = "packets"),
    deps = [
        "//tests/support:random_plan",
        "//tests/support:suite",
    ],
)

python_test("diagnostics", SAMPLED)

python_test("early_xml", runs(["cpu", "asan"]))

python_test("format", SAMPLED)

python_test("json", runs(["cpu", "asan"]))

python_test("limits", runs(["cpu", "asan"]))

python_test(
    name = "mutations",
    data = ["mutations.py"],
    runs = runs(["cpu"], level = "all") + runs(["asan"], env = SAMPLE),
)

python_test("simulate", SAMPLED)

python_test("synthesis", SAMPLED)

python_test("synthesis_corpus", runs(["cpu"], level = "all"))

python_test("synthesised_runs", runs(["cpu", "simulated", "gpu"], slow = ["simulated"]))

python_test("solver", runs(["cpu", "asan"]))

python_test("targets", SAMPLED)

python_test("xml", runs(["cpu", "asan"]))

c_test(
    name = "properties",
    runs = runs(["cpu", "asan"]),
    deps = ["//tests/interpreter:assembler"],
)

c_test(
    name = "zero_copy",
    runs = runs(["cpu", "asan"]),
    deps = ["//tests/interpreter:assembler"],
)
