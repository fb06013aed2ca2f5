load("//tools:c.bzl", "c_binary", "c_library")

package(default_visibility = [
    "//:__pkg__",
    "//cli:__pkg__",
    "//runtime:__subpackages__",
    "//tests:__subpackages__",
])

alias(
    name = "header",
    actual = "//runtime/include",
    visibility = ["//visibility:public"],
)

# All of weft.h. docs/architecture.md shows the layers below it.
c_library(
    name = "runtime",
    deps = [
        "//runtime/comm",
        "//runtime/exchange",
        "//runtime/inference",
    ],
)

c_binary(
    name = "libweft.so.0",
    linkopts = [
        "-Wl,-soname,libweft.so.0",
        "-Wl,-z,nodelete",  # a graph may call back after the last communicator has gone
        "-Wl,--version-script=$(location //runtime/include:libweft.lds)",
    ],
    linkshared = True,
    visibility = ["//:__subpackages__"],
    deps = [
        ":runtime",
        "//runtime/include:libweft.lds",
    ],
)
