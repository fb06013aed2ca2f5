load("//tests:rules.bzl", "c_test", "python_test", "runs", "test_folder")

test_folder()

c_test(
    name = "transport",
    runs = runs(["tcp", "plugin", "verbs"]),
    deps = [
        "//runtime/bootstrap",
        "//runtime/topology",
        "//runtime/transport",
    ],
)

c_test(
    name = "network_choice",
    runs = runs(["cpu", "asan"]),
    deps = ["//runtime/transport"],
)

python_test("hosts")

python_test("verbs", runs(["verbs"]))
