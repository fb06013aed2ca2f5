load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

DUMP_FORMAT_HEADERS = [
    "call_record.h",
    "dump_format.h",
]

# All that a reader of dumps needs.
c_library(
    name = "dump_format",
    srcs = ["dump_format.c"],
    hdrs = DUMP_FORMAT_HEADERS,
    deps = [
        "//interpreter/abi",
        "//runtime/base",
    ],
)

# The sticky error, the flight recorder and dumps.
c_library(
    name = "health",
    srcs = glob(
        ["*.c"],
        exclude = ["dump_format.c"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = DUMP_FORMAT_HEADERS,
    ),
    deps = [
        ":dump_format",
        "//runtime/device",
        "//runtime/plans",
    ],
)
