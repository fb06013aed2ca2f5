load("//tools:c.bzl", "c_binary", "c_library")
load("//tools:cuda.bzl", "if_cuda")

package(default_visibility = ["//tests:__subpackages__"])

c_library(
    name = "cases",
    testonly = True,
    srcs = ["cases.c"],
    hdrs = ["cases.h"],
    linkopts = ["-lcmocka"],
    deps = ["//support"],
    alwayslink = True,
)

c_library(
    name = "shipped_plans",
    testonly = True,
    srcs = ["shipped_plans.c"],
    hdrs = ["shipped_plans.h"],
    deps = [
        ":cases",
        "//runtime/plans",
    ],
)

c_library(
    name = "suite",
    testonly = True,
    srcs = [
        "processes.c",
        "suite.c",
    ],
    hdrs = [
        "processes.h",
        "suite.h",
    ],
    deps = [
        ":cases",
        ":shipped_plans",
        "//cli:harness",
        "//runtime/comm:private",
    ],
    alwayslink = True,
)

c_library(
    name = "random_plan",
    testonly = True,
    srcs = ["random_plan.c"],
    hdrs = ["random_plan.h"],
    deps = ["//runtime/plans"],
)

filegroup(
    name = "python",
    srcs = glob(["*.py"]),
)

c_binary(
    name = "gpu_direct.so",
    srcs = ["plugins/gpu_direct.c"],
    linkopts = ["-ldl"],
    linkshared = True,
    deps = ["//runtime:header"],
)

c_binary(
    name = "blank.so",
    srcs = ["plugins/blank.c"],
    linkshared = True,
    deps = ["//runtime:header"],
)

c_library(
    name = "plugin_headers",
    hdrs = glob(["plugins/*.h"]),
    deps = ["//runtime/plugins:abi"],
)

# The tests' plugins for NCCL, by kind. The first version of each is one that weft refuses.
PLUGIN_VERSIONS = {
    "env": range(0, 3),
    "net": range(7, 13),
    "profiler": range(3, 7),
    "tuner": range(1, 7),
}

NCCL_PLUGINS = [
    (kind, version, "libnccl-%s-v%d.so" % (kind, version))
    for kind, versions in PLUGIN_VERSIONS.items()
    for version in versions
]

[
    c_binary(
        name = file,
        srcs = ["plugins/nccl_%s.c" % kind],
        copts = ["-DPLUGIN_VERSION=%d" % version],
        linkshared = True,
        deps = [":plugin_headers"],
    )
    for kind, version, file in NCCL_PLUGINS
]

c_binary(
    name = "libnccl-net-sockets.so",
    srcs = ["socket_net.c"],
    linkshared = True,
    deps = ["//runtime/plugins:abi"],
)

# A fault strikes after one of these calls, which scripted_rank/fault.c counts.
COUNTED_CALLS = "close connect recv sched_yield send sendmsg shutdown".split(" ")

c_binary(
    name = "rank",
    srcs = glob(["scripted_rank/*"]),
    linkopts = ["-Wl,--wrap=" + name for name in COUNTED_CALLS],
    deps = [
        "//runtime",
        "//runtime/bootstrap",
        "//support",
    ],
)

c_library(
    name = "unordered_verbs_types",
    hdrs = ["unordered_verbs/nic.h"],
    deps = ["//support"],
)

# Stands in for rdma-core and a NIC on a fabric that reorders.
c_binary(
    name = "libibverbs.so.1",
    srcs = glob(["unordered_verbs/*.c"]),
    linkshared = True,
    deps = [":unordered_verbs_types"],
)

c_binary(
    name = "profiler.so",
    srcs = if_cuda(["plugins/profiler.c"]),
    linkshared = True,
    deps = if_cuda(["@weft_cuda//:headers"]),
)

# Stands in for the NVIDIA driver, and runs the device code on the CPU. Without the toolkit's headers it is empty.
cc_binary(
    name = "libcuda.so.1",
    srcs = if_cuda(glob(["simulated_gpu/*"])),
    copts = [
        "-std=c++17",
        "-O1",
        "-U_FORTIFY_SOURCE",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        "-Wno-unknown-pragmas",
        "-Wno-extra",
        "-Wno-class-memaccess",
    ],
    linkopts = if_cuda(["-lstdc++"]),
    linkshared = True,
    deps = if_cuda([
        "//interpreter:device_code",
        "//interpreter/cuda/one_sided:device",
        "@weft_cuda//:headers",
    ]),
)

# The rules below fill programs/, which is laid out like out/. They copy, because weft exec finds its library beside
# the command's real file.
INSTALLED = dict({
    "bin/weft": "//cli:weft",
    "include/weft.h": "//runtime/include:weft.h",
    "include/weft_transport.h": "//runtime/include:weft_transport.h",
    "lib/libweft.so": "//runtime:libweft.so.0",
    "lib/libweft.so.0": "//runtime:libweft.so.0",
    "lib/weft/libnccl.so.2": "//runtime/nccl:libnccl.so.2",
    "tests/blank.so": ":blank.so",
    "tests/gpu_direct.so": ":gpu_direct.so",
    "tests/hooks_plugin.so": "//examples:hooks_plugin.so",
    "tests/libnccl-net-sockets.so": ":libnccl-net-sockets.so",
    "tests/profiler.so": ":profiler.so",
    "tests/scripted_rank": ":rank",
    "tests/transport_plugin.so": "//examples:transport_plugin.so",
    "tests/unordered/libibverbs.so.1": ":libibverbs.so.1",
}.items() + [("tests/%s/%s" % ("net" if kind == "net" else "plugins", file), ":" + file) for kind, _, file in NCCL_PLUGINS])

[
    genrule(
        name = "copy_" + path.replace("/", "_"),
        srcs = [source],
        outs = ["programs/" + path],
        cmd = "cp $< $@",
    )
    for path, source in INSTALLED.items()
]

filegroup(
    name = "installed",
    srcs = ["programs/" + path for path in INSTALLED] + [":build_facts"],
)

genrule(
    name = "simulated_driver",
    srcs = [":libcuda.so.1"],
    outs = ["programs/tests/simulated/libcuda.so.1"],
    cmd = "cp $< $@",
)

# Tells the tests how the programs were built.
genrule(
    name = "build_facts",
    outs = ["programs/tests/build.json"],
    cmd = "printf '{\"sanitized\": %s, \"cuda\": %s}' " + select({
        "//tools:sanitized": "true",
        "//conditions:default": "false",
    }) + if_cuda(" true", " false") + " >$@",
)
