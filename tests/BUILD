load("//tools:c.bzl", "c_binary")
load("//tools:cuda.bzl", "if_cuda")

# The C suites in one program, which tools/run_tests.py runs on each back end.
c_binary(
    name = "weft_tests",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = [
        "-lcmocka",
        "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=mmap",
        "-Wl,-rpath,$$ORIGIN",
    ],
    deps = [
        "//cli:harness",
        "//runtime/nccl",
        "//tests/fuzz:targets",
    ],
)

c_binary(
    name = "gpu_direct.so",
    srcs = ["plugins/gpu_direct.c"],
    linkopts = ["-ldl"],
    linkshared = True,
    deps = ["//runtime:header"],
)

# Stands in for the NVIDIA driver, and runs the device code on the CPU. Without the toolkit's headers it is empty.
cc_binary(
    name = "libcuda.so.1",
    srcs = if_cuda(glob(["simulated_gpu/*"])),
    copts = [
        "-std=c++17",
        "-O1",
        "-U_FORTIFY_SOURCE",
        "-fno-strict-aliasing",
        "-Wno-unknown-pragmas",
        "-Wno-extra",
        "-Wno-class-memaccess",
    ],
    linkopts = ["-lstdc++"],
    linkshared = True,
    deps = if_cuda([
        "//interpreter:cuda_headers",
        "@weft_cuda//:headers",
    ]),
)

c_binary(
    name = "profiler.so",
    srcs = if_cuda(["plugins/profiler.c"]),
    linkshared = True,
    deps = if_cuda(["@weft_cuda//:headers"]),
)
