"""Compiles device code into a C array, so that nothing links against CUDA."""

load("@weft_cuda//:toolkit.bzl", "NVCC", "NVCC_VERSION")

def _flags(machines):
    codes = [(arch, "sm") for arch in machines] + [(80, "compute"), (90, "compute")]
    return ["-gencode=arch=compute_%d,code=%s_%d" % (arch, kind, arch) for arch, kind in codes]

def gpu_targets():
    """Machine code for Hopper, or in packages for all kinds of GPU, and PTX that the driver compiles for any other."""
    return select({"//tools:all_gpus": _flags([80, 90, 100, 120]), "//conditions:default": _flags([90])})

def if_cuda(present, absent = []):
    """Chooses by whether this build has the CUDA back end."""
    if not NVCC:
        return absent
    return select({"//tools:cuda_off": absent, "//conditions:default": present})

def device_library(name, deps):
    """A folder's device code: its kernels in .cu files, and the headers that those share."""
    native.cc_library(name = name, hdrs = native.glob(["*.cuh"]), textual_hdrs = native.glob(["*.cu"]), deps = deps)

def _headers(deps):
    return depset(transitive = [dep[CcInfo].compilation_context.headers for dep in deps])

def _include_kernels(context):
    kernels = [file for file in _headers(context.attr.deps).to_list() if file.extension == "cu"]
    paths = sorted([kernel.owner.package + "/" + kernel.owner.name for kernel in kernels])
    context.actions.write(context.outputs.out, "".join(['#include "%s"\n' % path for path in paths]))

_kernel_list = rule(
    _include_kernels,
    attrs = {"deps": attr.label_list(providers = [CcInfo]), "out": attr.output()},
)

def device_module(name, deps):
    """Writes NAME.cu, which includes every .cu file of the device libraries in `deps`, and makes a library of it."""
    _kernel_list(name = name + "_list", out = name + ".cu", deps = deps)
    native.cc_library(name = name, textual_hdrs = [name + ".cu"], deps = deps)

def _embedded_fatbin(context):
    source = context.actions.declare_file(context.label.name + ".c")
    context.actions.run_shell(
        inputs = depset([context.file.src], transitive = [_headers(context.attr.deps)]),
        outputs = [source],
        env = {"NVCC_VERSION": NVCC_VERSION, "PATH": "/usr/bin:/bin"},
        command = """set -e
            '{nvcc}' -fatbin -std=c++17 -O3 --fmad=false --threads 2 -Werror all-warnings {targets} -I'{root}' \
                -I'{generated}/{root}' {defines} '{src}' -o '{out}.fatbin'
            echo '_Alignas(16) const unsigned char {name}[] =' > '{out}'
            od -An -v -to1 -w64 '{out}.fatbin' | tr ' ' '\\\\' | sed 's/.*/"&"/' >> '{out}'
            echo ';' >> '{out}'
        """.format(
            nvcc = NVCC,
            targets = " ".join(context.attr.targets),
            defines = " ".join(["-D" + name for name in context.attr.local_defines]),
            root = context.label.workspace_root or ".",
            generated = context.bin_dir.path,
            src = context.file.src.path,
            out = source.path,
            name = context.label.name,
        ),
        mnemonic = "Nvcc",
    )
    return [DefaultInfo(files = depset([source]))]

embedded_fatbin = rule(
    _embedded_fatbin,
    doc = "Writes a C file that holds the fatbin of `src` in an array with the rule's name.",
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "local_defines": attr.string_list(),
        "src": attr.label(allow_single_file = [".cu"]),
        "targets": attr.string_list(),
    },
)
