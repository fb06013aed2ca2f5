load("//tools:cuda.bzl", "device_library")

package(default_visibility = ["//:__subpackages__"])

# The kernel for puts, signals and waits. It is a module of its own.
device_library(
    name = "device",
    deps = [
        "//interpreter/cuda:device",
        "//interpreter/one_sided",
    ],
)

exports_files(["one_sided.cu"])
