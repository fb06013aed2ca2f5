"""Finds what weft takes from the machine: libxml2's headers and, where they are present, the CUDA toolkit and the corpus."""

def _libxml2(context):
    context.symlink("/usr/include/libxml2", "include")
    context.file("BUILD", """
cc_library(
    name = "libxml2",
    hdrs = glob(["include/**/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
""")

def _find_nvcc(context):
    if context.os.environ.get("WEFT_CUDA") == "0":
        return None
    home = context.os.environ.get("CUDA_HOME")
    candidates = [context.path(home + "/bin/nvcc")] if home else [
        context.which("nvcc"),
        context.path("/usr/local/cuda/bin/nvcc"),
    ]
    for nvcc in candidates:
        if nvcc and nvcc.exists:
            return nvcc.realpath
    return None

def _cuda(context):
    nvcc = _find_nvcc(context)
    version = ""
    if nvcc:
        version = context.execute([nvcc, "--version"]).stdout.strip().split("\n")[-1]
        context.symlink(str(nvcc.dirname.dirname) + "/include", "include")
    context.file("toolkit.bzl", "NVCC = %r\nNVCC_VERSION = %r\n" % (str(nvcc) if nvcc else "", version))
    context.file("BUILD", """
cc_library(
    name = "headers",
    hdrs = glob(["include/cuda*", "include/*_types.h", "include/*_functions.h*", "include/crt/*", "include/nv/**", "include/nvtx3/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
""")

def _corpus(context):
    checkout = context.path(Label("//:WORKSPACE")).dirname
    folder = context.path(context.os.environ.get("WEFT_CORPUS", "%s/shared/corpus" % checkout.dirname))
    if folder.exists:
        context.symlink(folder, "corpus")
    context.file("BUILD", """
filegroup(
    name = "files",
    srcs = glob(["corpus/**"]),
    visibility = ["//visibility:public"],
)
""")

corpus_repository = repository_rule(
    _corpus,
    doc = "The corpus of plans that tests read, from WEFT_CORPUS or ../shared/corpus. It is empty where there is none.",
    local = True,
    environ = ["WEFT_CORPUS"],
)

def _stub(context):
    stubs = context.path(Label("//tools:BUILD")).dirname.get_child("stubs")
    for entry in stubs.get_child(context.name).readdir():
        context.symlink(entry, entry.basename)

_libxml2_repository = repository_rule(_libxml2, local = True)
_cuda_repository = repository_rule(_cuda, local = True, environ = ["CUDA_HOME", "WEFT_CUDA"])
_stub_repository = repository_rule(_stub, local = True)

def weft_dependencies(offline = False):
    """`offline` supplies stand-ins for the rule sets that Bazel's built-in files would download even for plain C."""
    _libxml2_repository(name = "weft_libxml2")
    _cuda_repository(name = "weft_cuda")
    for name in ["remote_coverage_tools", "rules_cc", "rules_java"] if offline else []:
        _stub_repository(name = name)
