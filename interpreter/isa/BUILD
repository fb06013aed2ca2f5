load("//tools:c.bzl", "c_library")

# The bytecode and its tools. This is all that the compiler sees of the interpreter.
c_library(
    name = "isa",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = ["//support"],
)
