cc_library(
    name = "support",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = ["//:__subpackages__"],
)
