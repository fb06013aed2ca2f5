load("//tests:rules.bzl", "SAMPLE", "SAMPLED", "python_test", "runs", "test_folder")

test_folder()

exports_files(["test_speed.py"])

python_test("bench", runs(["cpu", "asan"]))

python_test("command", runs(["cpu", "asan"]), data = ["//:docs"])

# It follows links into the whole checkout, so Bazel must never reuse its result.
python_test("docs", SAMPLED, data = ["//:docs", "//examples:sources", "//tests/compat:files"], tags = ["external"])

python_test("files", runs(["cpu", "asan"]))

python_test(
    name = "page",
    data = ["browser.py"],
    runs = runs(["cpu"], level = "all", needs = ["browser"]) + runs(["asan"], env = SAMPLE, needs = ["browser"]),
)

python_test("run", runs(["cpu", "asan", "gpu"]))

python_test("show", SAMPLED)

python_test("speed", runs(["cpu", "asan"]))
