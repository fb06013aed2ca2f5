filegroup(
    name = "files",
    srcs = glob(["weft/**/*.py"]),
    visibility = ["//tests:__subpackages__"],
)
