cc_binary(
    name = "transport_plugin.so",
    srcs = ["transport_plugin.c"],
    linkshared = True,
    deps = ["//runtime:header"],
)
