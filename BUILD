filegroup(
    name = "weft",
    srcs = [
        "//cli:weft",
        "//runtime:include/weft.h",
        "//runtime:libweft.so.0",
        "//runtime/nccl:libnccl.so.2",
    ],
)
