load("//tools:c.bzl", "c_binary", "c_library")

c_library(
    name = "interface",
    hdrs = ["interface.h"],
    visibility = ["//:__subpackages__"],
)

c_library(
    name = "nccl",
    srcs = glob(["*.c"]) + ["variables.h"],
    hdrs = ["layer.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":interface",
        "//compiler-tools:formats",
        "//runtime/comm",
        "//runtime/device/backends",
        "//runtime/health:dump_format",
        "//runtime/plugins",
        "//runtime/topology",
        "//runtime/transport",
    ],
    alwayslink = True,
)

# Profilers that wrap a function reach it by the same name with a p in front.
genrule(
    name = "aliases",
    srcs = ["interface.h"],
    outs = ["aliases.lds"],
    cmd = "grep -oE 'nccl[A-Za-z0-9]+[()]' $< | sed -E 's/(.*)./p\\1 = \\1;/' | sort -u > $@",
)

c_binary(
    name = "libnccl.so.2",
    linkopts = [
        "-Wl,-soname,libnccl.so.2",
        "-Wl,-z,nodelete",
        "-Wl,--version-script=$(location exports.lds)",
        "$(location aliases.lds)",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "aliases.lds",
        "exports.lds",
        ":nccl",
    ],
)
