load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

genrule(
    name = "list_opcodes",
    outs = ["all_opcodes.h"],
    cmd = "printf '#include \"interpreter/opcodes/%s\"\\n' " + " ".join(glob(["op_*.h"])) + " >$@",
)

# What each opcode does, written once for both back ends.
c_library(
    name = "opcodes",
    hdrs = glob(["*.h"]) + ["all_opcodes.h"],
    deps = ["//interpreter/protocol"],
)
