load("//tools:c.bzl", "c_library")
load("//tools:cuda.bzl", "embedded_fatbin", "gpu_targets", "if_cuda")

package(default_visibility = [
    "//runtime:__pkg__",
    "//tests:__subpackages__",
])

c_library(
    name = "launch",
    hdrs = glob(["abi/*.h", "protocol/*.h", "cuda/**/*.h"]),
    deps = [
        "//interpreter/isa",
        "//kernels:types",
    ],
)

c_library(
    name = "cpu",
    srcs = glob(["cpu/*.c"]) + ["cpu/machine.h"],
    hdrs = ["cpu/interpreter.h"],
    deps = [
        ":launch",
        "//kernels:cpu",
    ],
)

c_library(
    name = "cuda_headers",
    hdrs = glob(["cuda/**/*.cuh"]),
    textual_hdrs = ["cuda/interpreter.cu"],
    deps = [
        ":launch",
        "//kernels:cuda",
    ],
)

embedded_fatbin(
    name = "interpreter_fatbin",
    src = "cuda/interpreter.cu",
    tags = ["manual"],
    targets = gpu_targets(),
    deps = [":cuda_headers"],
)

c_library(
    name = "cuda",
    srcs = if_cuda([":interpreter_fatbin"]),
    deps = [":cuda_headers"],
)
