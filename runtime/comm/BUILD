load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

PUBLIC_HEADERS = [
    "comm.h",
    "imagined_runtime.h",
    "launched.h",
    "options.h",
    "synthesis.h",
]

# Builds and ends a rank's parts, and has the functions of weft.h on them. Its struct is private.
c_library(
    name = "comm",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    deps = [
        "//runtime/bootstrap",
        "//runtime/device/backends",
        "//runtime/enqueue",
        "//runtime/health",
        "//runtime/memory",
        "//runtime/observe",
        "//runtime/plans",
        "//runtime/plugins",
        "//runtime/proxy",
        "//runtime/select",
        "//runtime/topology",
        "//runtime/transport",
        "//runtime/windows",
    ],
    alwayslink = True,  # it has functions of weft.h
)

# For tests that look inside.
c_library(
    name = "private",
    testonly = True,
    hdrs = ["private.h"],
    deps = [":comm"],
)
