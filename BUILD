filegroup(
    name = "weft",
    srcs = [
        "//cli:weft",
        "//runtime/include:weft.h",
        "//runtime:libweft.so.0",
        "//runtime/nccl:libnccl.so.2",
    ],
)

# What another workspace depends on.
cc_library(
    name = "libweft",
    srcs = ["//runtime:libweft.so.0"],
    linkopts = ["-pthread"],
    visibility = ["//visibility:public"],
    deps = ["//runtime:header"],
)

alias(
    name = "command",
    actual = "//cli:weft",
    visibility = ["//visibility:public"],
)

filegroup(
    name = "plans",
    srcs = glob(["plans/**"]),
    visibility = ["//tests:__subpackages__"],
)

filegroup(
    name = "docs",
    srcs = glob([
        "*.md",
        "docs/**",
    ]),
    visibility = ["//tests:__subpackages__"],
)
