load("//tests:rules.bzl", "python_test", "runs", "test_folder")

test_folder()

# These use a current release of PyTorch, which ./dev installs in the checkout.
CURRENT_TORCH = runs(["cpu"], level = "long", needs = ["checkout", "current-torch"], suffix = "current")

ANY_TORCH = runs(["cpu"], level = "all", needs = ["torch"]) + runs(["gpu_mps"], needs = ["torch"]) + CURRENT_TORCH

python_test(
    name = "autograd",
    data = [
        "torch_exchange.py",
        "//runtime/python:files",
    ],
    runs = ANY_TORCH,
)

python_test("authoring", data = ["//runtime/python:files"])

python_test(
    name = "backend",
    data = [
        "backend_faults.py",
        "backend_job.py",
        "//examples:sources",
        "//runtime/python:files",
    ],
    runs = ANY_TORCH + runs(["tcp"], level = "long", needs = ["torch"]),
)

python_test(
    name = "backend_streams",
    data = [
        "backend_simulated.py",
        "//runtime/python:files",
    ],
    runs = runs(["simulated"], level = "all", needs = ["torch"]),
)

python_test("bench_backend", CURRENT_TORCH)

python_test(
    name = "communicator",
    data = ["//runtime/python:files"],
    runs = runs(["cpu", "tcp", "simulated", "gpu"]),
)

python_test("gpt2", CURRENT_TORCH)

python_test(
    name = "inference",
    data = [
        "torch_inference.py",
        "//runtime/python:files",
    ],
    runs = ANY_TORCH,
)

python_test("launchers", data = ["//runtime/python:files"])

python_test("library", data = ["//examples:sources"])

python_test("packages", runs(["cpu"], level = "long", needs = ["checkout", "packaging"]))

python_test("python", runs(["cpu", "gpu_mps"]), data = ["//runtime/python:files"])

python_test(
    name = "python_examples",
    data = [
        "//:docs",
        "//runtime/python:files",
    ],
    runs = runs(["cpu", "asan"], level = "all", needs = ["torch"]),
)

python_test(
    name = "tensors",
    data = [
        "torch_tensors.py",
        "//runtime/python:files",
    ],
    runs = ANY_TORCH,
)

python_test("torch", runs(["gpu_mps"], needs = ["torch"]))

python_test("torch_faults", runs(["gpu"], needs = ["torch"]))

python_test("wheel", CURRENT_TORCH)
