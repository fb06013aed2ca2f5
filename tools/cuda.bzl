"""Compiles device code into a C array, so that nothing links against CUDA."""

load("@cuda//:toolkit.bzl", "NVCC", "NVCC_VERSION")

# Machine code for Hopper, and PTX that the driver compiles for any other GPU from Ampere on.
_TARGETS = "-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90 -gencode=arch=compute_80,code=compute_80"

def if_cuda(present, absent = []):
    """Chooses by whether this build has the CUDA back end."""
    if not NVCC:
        return absent
    return select({"//tools:cuda_off": absent, "//conditions:default": present})

def _embedded_fatbin(context):
    headers = depset(transitive = [dep[CcInfo].compilation_context.headers for dep in context.attr.deps])
    source = context.actions.declare_file(context.label.name + ".c")
    context.actions.run_shell(
        inputs = depset([context.file.src], transitive = [headers]),
        outputs = [source],
        env = {"NVCC_VERSION": NVCC_VERSION, "PATH": "/usr/bin:/bin"},
        command = """set -e
            '{nvcc}' -fatbin -std=c++17 -O3 --fmad=false --threads 2 -Werror all-warnings {targets} -I'{root}' \
                '{src}' -o '{out}.fatbin'
            echo '_Alignas(16) const unsigned char {name}[] = {{' > '{out}'
            od -An -v -tu1 '{out}.fatbin' | sed 's/[0-9][0-9]*/&,/g' >> '{out}'
            echo '}};' >> '{out}'
        """.format(
            nvcc = NVCC,
            targets = _TARGETS,
            root = context.label.workspace_root or ".",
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
        "src": attr.label(allow_single_file = [".cu"]),
    },
)
