load("//tools:c.bzl", "c_binary")

[
    c_binary(
        name = name + ".so",
        srcs = [name + ".c"],
        linkshared = True,
        visibility = ["//tests:__subpackages__"],
        deps = ["//runtime:header"],
    )
    for name in [
        "hooks_plugin",
        "transport_plugin",
    ]
]

filegroup(
    name = "sources",
    srcs = glob([
        "*.c",
        "*.py",
    ]),
    visibility = ["//tests:__subpackages__"],
)
