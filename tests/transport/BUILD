load("//tests:rules.bzl", "c_test", "python_test", "runs", "test_folder")
load("//tests:variants.bzl", "NETWORK_PACKETS", "NET_PLUGINS", "ON_TWO_HOSTS")
load("//tools:c.bzl", "c_library")

test_folder()

c_library(
    name = "link_ends",
    testonly = True,
    srcs = ["link_ends.c"],
    hdrs = ["link_ends.h"],
    deps = [
        "//runtime/bootstrap",
        "//runtime/transport",
        "//tests/support:cases",
    ],
)

c_test(
    name = "transport",
    runs = runs(["tcp", "plugin", "verbs", "unordered"] + NET_PLUGINS),
    deps = [
        ":link_ends",
        "//runtime/topology",
    ],
)

c_test(
    name = "verbs_link",
    runs = runs(["unordered", "asan_unordered"]),
    deps = [
        ":link_ends",
        "//tests/support:unordered_verbs_types",
    ],
)

c_test(
    name = "net_gpu_memory",
    runs = runs(["net_v9", "net_v10", "net_v11", "net_v12", "asan_net"]),
    deps = [":link_ends"],
)

FROM_GPU_MEMORY = {
    "NCCL_NET_PLUGIN": "{programs}/tests/net/libnccl-net-v12.so",
    "WEFT_GPU_DIRECT": "1",
    "WEFT_TRANSPORT": "nccl-plugin",
}

c_test(
    name = "network_plans",
    runs = runs(["unordered", "asan_unordered", "simulated_unordered", "simulated_verbs", "asan_net"] + NET_PLUGINS) +
           runs(["unordered", "asan_unordered", "simulated_unordered", "verbs"], env = NETWORK_PACKETS, suffix = "packets") +
           runs(["simulated_verbs"], env = NETWORK_PACKETS, level = "long", suffix = "packets") +
           runs(ON_TWO_HOSTS + ["simulated_tcp"]) +
           runs(["simulated"], level = "all", env = FROM_GPU_MEMORY, suffix = "gpu_net"),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "registered_sends",
    runs = runs(
        ["tcp", "unordered", "plugin", "hosts", "verbs", "simulated_tcp", "simulated_unordered"] +
        ["simulated_verbs", "asan_tcp", "tsan_tcp", "asan_unordered"],
        env = {"WEFT_TEST_BLANK_PLUGIN": "{programs}/tests/blank.so"},
    ),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "network_arena",
    runs = runs(["simulated"], env = {"WEFT_TEST_BLANK_PLUGIN": "{programs}/tests/blank.so"}),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "pending_sends",
    runs = runs(["simulated"], env = {"WEFT_TEST_BLANK_PLUGIN": "{programs}/tests/blank.so"}),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "handshake",
    runs = runs(["cpu", "asan"]),
    deps = ["//runtime/proxy"],
)

c_test(
    name = "proxy",
    runs = runs(["cpu", "asan", "tsan"], env = {"WEFT_TEST_BLANK_PLUGIN": "{programs}/tests/blank.so"}),
    deps = ["//tests/support:suite"],
)

c_test(
    name = "network_choice",
    data = ["//tests/topology:files"],
    runs = runs(["cpu", "asan"]),
    deps = ["//runtime/transport"],
)

python_test("hosts")

python_test("net_plugin")

python_test("verbs", runs(["verbs"]))
