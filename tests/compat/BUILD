load("//tests:rules.bzl", "python_test", "runs", "test_folder")

test_folder()

# What was released. Entries are only ever added.
filegroup(
    name = "files",
    srcs = glob(["**/*.json"]) + ["interface.c"],
    visibility = ["//tests:__subpackages__"],
)

python_test("released", runs(["cpu", "asan"]), data = [":files"])
