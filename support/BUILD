cc_library(
    name = "support",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:__subpackages__"],
)
