load("//tools:c.bzl", "c_binary")

[
    c_binary(
        name = name + ".so",
        srcs = [name + ".c"],
        linkshared = True,
        deps = ["//runtime:header"],
    )
    for name in [
        "hooks_plugin",
        "transport_plugin",
    ]
]
