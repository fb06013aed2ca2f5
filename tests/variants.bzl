"""The ways in which a test file can run: back end, transport, processes and sanitizer."""

def _variant(title, env = {}, level = "quick", config = "", needs = [], wrapper = [], data = []):
    """One way to run a test file.

    Args:
      title: the name of such a run, with {} for the file's name. `./dev test --only` matches it.
      env: its environment. `{programs}` stands for the folder of programs, which is laid out like out/.
      level: the first of `./dev test`, `--all` and `--long` that includes it: "quick", "all" or "long".
      config: the Bazel --config that builds its programs.
      needs: what it is skipped without, from NEEDS in tools/launch_test.py.
      wrapper: a command that runs the test's program.
      data: further targets that it uses.
    """
    return dict(title = title, env = env, level = level, config = config, needs = needs, wrapper = wrapper, data = data)

def settings(**values):
    """Variables that only tests read: `settings(RANKS = 9)` sets WEFT_TEST_RANKS."""
    return {"WEFT_TEST_" + name: str(value) for name, value in values.items()}

def merged(*tables):
    """One dictionary of several, in which the later ones win."""
    return {name: value for table in tables for name, value in table.items()}

_TCP = {"WEFT_TRANSPORT": "tcp"}
_PLUGIN = {"WEFT_TRANSPORT": "{programs}/tests/transport_plugin.so"}
_GPU_DIRECT = {"WEFT_TRANSPORT": "{programs}/tests/gpu_direct.so"}
_VERBS = {"WEFT_TRANSPORT": "verbs", "WEFT_IB_QUEUE_PAIRS": "3", "WEFT_IB_SPLIT": "1"}
_SOFT_ROCE = merged(_VERBS, {"WEFT_TEST_TIMEOUT": "300", "SOFT_ROCE_TIMEOUT": "900"})
_UNORDERED = merged(_VERBS, {"LD_LIBRARY_PATH": "{programs}/tests/unordered"})
_PROCESSES = settings(PROCESSES = 4, CALLS = 1000, PLANS = 10)
_PROCESSES_TCP = merged(_TCP, settings(PROCESSES = 4, CALLS = 200, PLANS = 5))
_TWO_HOSTS = merged(settings(PROCESSES = 4, HOSTS = "aabb"), {"WEFT_SOCKET_IFNAME": "lo"})

def _sanitized(config, how = "", env = settings(RANKS = 9, CYCLES = 50, PLANS = 20, STRIDE = 5)):
    return _variant(config + " {}" + how, env, level = "all", config = config)

def _simulated(how = "", env = {}, level = "all", needs = [], wrapper = []):
    driver = {"LD_LIBRARY_PATH": "{programs}/tests/simulated", "WEFT_BACKEND": "cuda", "WEFT_BLOCKS": "2"}
    sizes = settings(CYCLES = 5, PLANS = 5, RANKS = 5, CALLS = 100, LARGE = 0, LONG = 0)
    return _variant(
        "simulated {}" + how,
        merged(driver, sizes, env),
        level = level,
        needs = ["toolkit"] + needs,
        wrapper = wrapper,
        data = ["//tests/support:simulated_driver"],
    )

# Packets over verbs need a fabric that tears no aligned word.
NETWORK_PACKETS = merged({"WEFT_IB_PACKETS": "1"}, settings(WHOLE_WORDS = 1))

def _gpu(title, env = {}, needs = [], wrapper = []):
    return _variant("gpu " + title, merged({"WEFT_BACKEND": "cuda"}, env), needs = ["gpu"] + needs, wrapper = wrapper)

def _memcheck(env = {}, flags = []):
    wrapper = ["compute-sanitizer"] + flags + ["--tool", "memcheck", "--error-exitcode", "1"]
    return _gpu("memcheck {}", merged(settings(MEMCHECK = 1), env), ["compute-sanitizer"], wrapper)

def _net_plugin(version):
    return {"WEFT_TRANSPORT": "nccl-plugin", "NCCL_NET_PLUGIN": "{programs}/tests/net/libnccl-net-v%d.so" % version}

def _over_net_plugin(version):
    return _variant("cpu {} over net plugin v%d" % version, merged(_net_plugin(version), settings(RANKS = 6)))

def _vector_path(path):
    return _variant("cpu {} " + path, {"WEFT_CPU_PATH": path}, needs = ["vector-path"])

def _on_aarch64(variant):
    """The same variant, cross-compiled and under qemu-user. That is slow, so the largest cases are left out."""
    sizes = settings(LARGE = 0, LONG = 0, SAMPLE = 1, RANKS = 9, CALLS = 1000, CYCLES = 50)
    return _variant(
        "aarch64 " + variant["title"][len("cpu "):],
        merged(sizes, settings(EMULATED = 1), variant["env"]),
        level = "long",
        config = "aarch64",
        needs = ["aarch64"] + variant["needs"],
    )

_NATIVE_VARIANTS = {
    "cpu": _variant("cpu {}"),
    "tcp": _variant("cpu {} over tcp", merged(_TCP, settings(RANKS = 9))),
    "plugin": _variant("cpu {} over plugin", merged(_PLUGIN, settings(RANKS = 9))),
    "verbs": _variant(
        "cpu {} over verbs",
        _SOFT_ROCE,
        level = "all",
        needs = ["soft-roce"],
        wrapper = ["tools/soft-roce-run"],
    ),
    "unordered": _variant("cpu {} over unordered verbs", merged(_UNORDERED, settings(RANKS = 6))),
    "net_v8": _over_net_plugin(8),
    "net_v9": _over_net_plugin(9),
    "net_v10": _over_net_plugin(10),
    "net_v11": _over_net_plugin(11),
    "net_v12": _over_net_plugin(12),
    "processes": _variant("cpu {} in processes", _PROCESSES),
    "processes_tcp": _variant("cpu {} in processes over tcp", _PROCESSES_TCP),
    "hosts": _variant("cpu {} on two hosts", merged(_TWO_HOSTS, settings(CALLS = 200, PLANS = 5)), level = "all"),
    "portable": _vector_path("portable"),
    "avx2": _vector_path("avx2"),
    "avx512": _vector_path("avx512"),
    "neon": _vector_path("neon"),
    "asan": _sanitized("asan"),
    "tsan": _sanitized("tsan"),
    "asan_tcp": _sanitized("asan", " over tcp", merged(_TCP, settings(CALLS = 500, CYCLES = 20))),
    "tsan_tcp": _sanitized("tsan", " over tcp", merged(_TCP, settings(CALLS = 500, CYCLES = 20))),
    "asan_unordered": _sanitized("asan", " over unordered verbs", _UNORDERED),
    "asan_net": _sanitized("asan", " over net plugin", _net_plugin(12)),
    "asan_processes": _sanitized("asan", " in processes", _PROCESSES),
    "asan_processes_tcp": _sanitized("asan", " in processes over tcp", _PROCESSES_TCP),
    "simulated": _simulated(level = "quick"),
    "simulated_tcp": _simulated(" over tcp", _TCP),
    "simulated_unordered": _simulated(
        " over unordered verbs",
        merged(_VERBS, {"LD_LIBRARY_PATH": "{programs}/tests/simulated:{programs}/tests/unordered", "WEFT_GPU_DIRECT": "1"}),
    ),
    "simulated_verbs": _simulated(
        " over verbs",
        merged(_SOFT_ROCE, {"WEFT_GPU_DIRECT": "1"}),
        needs = ["soft-roce"],
        wrapper = ["tools/soft-roce-run"],
    ),
    "simulated_processes": _simulated(" in processes", settings(PROCESSES = 4)),
    "simulated_hosts": _simulated(" on two hosts", _TWO_HOSTS),
    "simulated_several": _simulated(" on several", settings(GPUS = 4)),
    "gpu": _gpu("{}", settings(CYCLES = 20, PLANS = 50)),
    "gpu_tcp": _gpu("{} over tcp", merged(_TCP, settings(CALLS = 200))),
    "gpu_direct": _gpu("{} over gpu-direct", merged(_GPU_DIRECT, settings(CALLS = 200))),
    "gpu_mps": _gpu("{}", needs = ["mps"]),
    "gpu_processes": _gpu("{} in processes", _PROCESSES, ["mps"]),
    "gpu_processes_tcp": _gpu("{} in processes over tcp", _PROCESSES_TCP, ["mps"]),
    "gpu_hosts": _gpu("{} on two hosts", merged(_TWO_HOSTS, settings(CALLS = 200, PLANS = 5)), ["mps"]),
    "memcheck": _memcheck(),
    # Joining asks the driver for a context that need not be there, which the tool would report.
    "memcheck_processes": _memcheck(settings(PROCESSES = 4), ["--report-api-errors", "no"]),
}

# `./dev test --long` repeats a run of a C suite in the twin of its variant, if that has one.
AARCH64_TWINS = {
    name: "aarch64_" + name
    for name in ["cpu", "tcp", "plugin", "unordered", "net_v12", "processes", "processes_tcp", "portable", "neon"]
}

# The Python modules whose runs it repeats too. Python itself runs natively, so these only start the command.
MODULES_ON_AARCH64 = [
    "command",
    "diagnostics",
    "disassembly",
    "early_xml",
    "faults",
    "files",
    "format",
    "hosts",
    "json",
    "limits",
    "rails",
    "released",
    "run",
    "selection",
    "show",
    "simulate",
    "solver",
    "targets",
    "trace",
    "xml",
]

VARIANTS = merged(_NATIVE_VARIANTS, {twin: _on_aarch64(_NATIVE_VARIANTS[name]) for name, twin in AARCH64_TWINS.items()})

# The usual variants of a suite that runs on any back end.
SANITIZERS = ["asan", "tsan"]
VECTOR_PATHS = ["portable", "avx2", "avx512", "neon"]
EVERY_BACKEND = ["cpu", "simulated", "gpu"] + SANITIZERS
NET_PLUGINS = ["net_v8", "net_v9", "net_v10", "net_v11", "net_v12"]
IN_PROCESSES = ["processes", "asan_processes", "gpu_processes"]
ON_TWO_HOSTS = ["hosts", "simulated_hosts", "gpu_hosts"]
IN_PROCESSES_OVER_TCP = ["processes_tcp", "asan_processes_tcp", "gpu_processes_tcp"]
