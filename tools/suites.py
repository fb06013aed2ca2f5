"""Which test programs run, on which back end and with which settings."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import corpus

OUT = corpus.ROOT / "out"
TESTS = str(OUT / "tests" / "weft_tests")
DEVICE_SUITES = ["api", "operator", "failure", "endurance", "builtin", "member", "transfer", "optimiser"]
DEVICE_SUITES += ["exchange", "observer", "nccl_calls", "nccl_life"]
CLIENT_MODULES = ["nccl", "diagnose", "trace", "python"]
COMMAND_MODULES = ["xml", "json", "command", "run", "selection", "speed", "files", "limits", "released"]
WORKBENCH_MODULES = ["format", "diagnostics", "targets", "simulate", "show", "docs", "mutations"]
MPS_CONTROL = "nvidia-cuda-mps-control"


@dataclass
class Run:
    """One program, which prints a line in TAP's form for each test."""

    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    skipped_because: str = ""
    on_gpu: bool = False
    under_mps: bool = False


def missing(backend: str, cpu_path: str = "auto") -> str:
    """Why a back end cannot be used here, or nothing."""
    environment = {**os.environ, "WEFT_BACKEND": "cpu", "WEFT_CPU_PATH": cpu_path}
    facts = json.loads(subprocess.check_output([OUT / "bin" / "weft", "info", "--json"], env=environment))
    entry = facts["backends"][backend]
    return str(entry.get("error") or entry["devices"][0].get("error", ""))


def corpus_run(name: str, command: list[str], plans: list[corpus.Entry], folder: Path, **settings: str) -> Run:
    listing = folder / re.sub(r"\W", "_", name)
    listing.write_text("".join(f"{plan.verdict} {plan.path}\n" for plan in plans))
    reason = "" if plans else f"there is no corpus in {corpus.CORPUS}"
    return Run(name, [*command, "corpus"], {"WEFT_TEST_CORPUS": str(listing), **settings}, reason)


def command_line_run(name: str, weft: Path, *modules: str) -> Run:
    return Run(name, [sys.executable, "-B", "tests/cli/main.py", *modules], {"WEFT_TEST_COMMAND": str(weft)})


def vector_path_runs() -> Iterator[Run]:
    for path in ["portable", "avx2", "avx512"]:
        yield Run(f"cpu operator {path}", [TESTS, "operator"], {"WEFT_CPU_PATH": path}, missing("cpu", path))


def transport_runs() -> Iterator[Run]:
    for name, transport in [("tcp", "tcp"), ("plugin", str(OUT / "tests" / "transport_plugin.so"))]:
        for suite in [["transport"], ["operator", "a*"], ["transfer", "*" if name == "tcp" else "sends*"]]:
            settings = {"WEFT_TRANSPORT": transport, "WEFT_TEST_RANKS": "9"}
            yield Run(f"cpu {suite[0]} over {name}", [TESTS, *suite], settings)
    for sanitizer in ["asan", "tsan"]:
        program = str(OUT / "tests" / sanitizer / "weft_tests")
        settings = {"WEFT_TRANSPORT": "tcp", "WEFT_TEST_CALLS": "500", "WEFT_TEST_CYCLES": "20"}
        for suite in [["endurance", "a_random*"], ["member"], ["transfer", "sends*"]]:
            yield Run(f"{sanitizer} {suite[0]} over tcp", [program, *suite], settings)
    suites = f"{TESTS} transport && WEFT_IB_TIMEOUT=16 {TESTS} transfer 'sends*'"
    guest = (
        f"export WEFT_TRANSPORT=verbs WEFT_TEST_TIMEOUT=300; {suites} && /usr/bin/python3 -B tests/cli/main.py verbs"
    )
    yield Run("cpu verbs", ["tools/soft-roce-run", "sh", "-c", guest], {"SOFT_ROCE_TIMEOUT": "900"})


def process_runs(kind: str, program: str, plans: list[corpus.Entry], folder: Path) -> Iterator[Run]:
    """Suites in which every rank is a process, and the plans of each rank count in one job."""
    for suite in [
        ["buffer"],
        ["transfer"],
        ["failure", "ranks_that*"],
        ["endurance", "a_random*"],
        ["optimiser", "random*"],
        ["builtin", "large*"],
        ["builtin", "each*"],
        ["exchange"],
        ["nccl_calls"],
    ]:
        settings = {"WEFT_TEST_PROCESSES": "4", "WEFT_TEST_CALLS": "1000", "WEFT_TEST_PLANS": "10"}
        yield Run(f"{kind} {suite[0]} in processes", [program, *suite], settings)
    for suite in [
        ["failure", "ranks_that*"],
        ["endurance", "a_random*"],
        ["transfer", "a_*"],
        ["exchange"],
        ["optimiser", "random*"],
    ]:
        settings = {
            "WEFT_TEST_PROCESSES": "4",
            "WEFT_TEST_CALLS": "200",
            "WEFT_TEST_PLANS": "5",
            "WEFT_TRANSPORT": "tcp",
        }
        yield Run(f"{kind} {suite[0]} in processes over tcp", [program, *suite], settings)
    runnable = [plan for plan in plans if plan.ranks <= 8 and plan.verdict.startswith(("valid", "debatable"))]
    for ranks in sorted({plan.ranks for plan in runnable}):
        alike = [plan for plan in runnable if plan.ranks == ranks]
        name = f"{kind} corpus in one job of {ranks} processes"
        yield corpus_run(name, [program], alike, folder, WEFT_TEST_PROCESSES=str(ranks))


def cpu_runs(plans: list[corpus.Entry], folder: Path, long: bool) -> Iterator[Run]:
    for half in range(2):
        yield corpus_run(f"cpu corpus {half + 1}/2", [TESTS], plans[half::2], folder)
    runnable = [plan for plan in plans if plan.ranks <= 16 and plan.verdict.startswith(("valid", "debatable"))]
    for transport in ["memory", "tcp"]:
        command = [sys.executable, "-B", "tests/cli/corpus_processes.py"]
        yield corpus_run(
            f"cpu corpus in processes over {transport}", command, runnable, folder, WEFT_TRANSPORT=transport
        )
    yield command_line_run("cpu command line", OUT / "bin" / "weft", *COMMAND_MODULES, "library", "processes")
    if long:
        yield command_line_run("cpu packages", OUT / "bin" / "weft", "packages")
    yield command_line_run("cpu workbench", OUT / "bin" / "weft", *WORKBENCH_MODULES)
    yield command_line_run("cpu faults", OUT / "bin" / "weft", "faults", "hosts")
    yield from transport_runs()
    yield from process_runs("cpu", TESTS, plans, folder)
    yield from process_runs("asan", str(OUT / "tests" / "asan" / "weft_tests"), [], folder)
    yield command_line_run("cpu clients", OUT / "bin" / "weft", *CLIENT_MODULES)
    for suite in ["arithmetic", "fuzz", "lowering", "builder", *(name for name in DEVICE_SUITES if name != "operator")]:
        yield Run(f"cpu {suite}", [TESTS, suite])
    for sanitizer, stride in [("asan", 1 if long else 5), ("tsan", 3 if long else 9)]:
        program = str(OUT / "tests" / sanitizer / "weft_tests")
        sample = [plan for plan in plans if plan.ranks <= 16][::stride]
        yield corpus_run(f"{sanitizer} corpus", [program], sample, folder, WEFT_TEST_LARGE="0", WEFT_TEST_LONG="0")
        for suite in ["lowering", "builder", *(name for name in DEVICE_SUITES if name != "endurance")]:
            yield Run(
                f"{sanitizer} {suite}",
                [program, suite],
                {"WEFT_TEST_RANKS": "9", "WEFT_TEST_CYCLES": "50", "WEFT_TEST_PLANS": "20", "WEFT_TEST_STRIDE": "5"},
            )
        yield Run(f"{sanitizer} endurance", [program, "endurance", "a_random*"], {"WEFT_TEST_CALLS": "1000"})
    for suite in ["allocation", "fuzz"]:
        yield Run(f"asan {suite}", [str(OUT / "tests" / "asan" / "weft_tests"), suite])
    yield command_line_run("asan command line", OUT / "tests" / "asan" / "weft", *COMMAND_MODULES, "trace")
    run = command_line_run("asan workbench", OUT / "tests" / "asan" / "weft", *WORKBENCH_MODULES)
    yield replace(run, environment=run.environment | {"WEFT_TEST_SAMPLE": "1", "WEFT_TEST_LONG": "0"})


def simulated_runs(plans: list[corpus.Entry], folder: Path, long: bool) -> Iterator[Run]:
    """The CUDA back end and the device code, on tests/simulated_gpu."""
    runs = [Run(suite, [TESTS, suite]) for suite in DEVICE_SUITES if suite not in ["endurance", "transfer", "failure"]]
    slow = [["transfer", "*" if long else "uneven*"], ["failure", "*" if long else "ranks_that*"]]
    runs += [Run(suite[0], [TESTS, *suite]) for suite in [*slow, ["endurance", "a_random*"]]]
    for suite in ["buffer", "exchange", "nccl_calls"]:
        runs.append(Run(f"{suite} in processes", [TESTS, suite], {"WEFT_TEST_PROCESSES": "4"}))
    for suite in ["exchange", "nccl_life", "buffer", *(["builtin"] if long else [])]:
        runs.append(Run(f"{suite} on several", [TESTS, suite], {"WEFT_TEST_GPUS": "4"}))
    runs.append(Run("exchange over tcp", [TESTS, "exchange"], {"WEFT_TRANSPORT": "tcp"}))
    runs.append(command_line_run("clients", OUT / "bin" / "weft", "trace", "diagnose"))
    runs.append(command_line_run("gpus", OUT / "bin" / "weft", "gpus"))
    sample = [plan for plan in plans if plan.ranks <= 8][:: 3 if long else 12]
    runs.append(corpus_run("corpus", [TESTS], sample, folder))
    settings = {"LD_LIBRARY_PATH": str(OUT / "tests" / "simulated"), "WEFT_BACKEND": "cuda", "WEFT_BLOCKS": "2"}
    sizes = {"CYCLES": "5", "PLANS": "5", "RANKS": "5", "CALLS": "100", "LARGE": "0", "LONG": "0"}
    settings |= {f"WEFT_TEST_{name}": value for name, value in sizes.items()}
    no_toolkit = "this build has no CUDA back end" if "without the CUDA toolkit" in missing("cuda") else ""
    for run in runs:
        yield Run(f"simulated {run.name}", run.command, settings | run.environment, no_toolkit or run.skipped_because)


def gpu_runs(plans: list[corpus.Entry], folder: Path) -> Iterator[Run]:
    runs = [
        Run(f"gpu {suite}", [TESTS, suite], {"WEFT_TEST_CYCLES": "20", "WEFT_TEST_PLANS": "50"})
        for suite in DEVICE_SUITES
    ]
    runs.append(command_line_run("gpu command line", OUT / "bin" / "weft", "run"))
    runs.append(command_line_run("gpu diagnose", OUT / "bin" / "weft", "diagnose"))
    for name, transport in [("tcp", "tcp"), ("gpu-direct", str(OUT / "tests" / "gpu_direct.so"))]:
        for suite in [["operator", "a*"], ["endurance", "a_random*"], ["transfer", "sends*"]]:
            settings = {"WEFT_TRANSPORT": transport, "WEFT_TEST_CALLS": "200"}
            runs.append(Run(f"gpu {suite[0]} over {name}", [TESTS, *suite], settings))
    no_mps = "" if shutil.which(MPS_CONTROL) else "MPS is not installed"
    jobs = [*process_runs("gpu", TESTS, plans, folder)]
    jobs.append(command_line_run("gpu trace", OUT / "bin" / "weft", "trace"))
    no_torch = "" if importlib.util.find_spec("torch") else "PyTorch is not installed"
    for module, group in [("torch", jobs), ("python", jobs), ("torch_faults", runs)]:
        run = command_line_run(f"gpu {module}", OUT / "bin" / "weft", module)
        group.append(
            replace(run, environment=run.environment | {"WEFT_TEST_PYTHON": sys.executable}, skipped_because=no_torch)
        )
    runs += [replace(run, under_mps=True, skipped_because=no_mps or run.skipped_because) for run in jobs]
    runs.append(command_line_run("gpu faults", OUT / "bin" / "weft", "faults"))
    runs.append(corpus_run("gpu corpus", [TESTS], plans, folder))
    tool = shutil.which("compute-sanitizer")
    memcheck = [tool or "", "--tool", "memcheck", "--error-exitcode", "1", TESTS]
    pairs = [plan for plan in plans if plan.ranks == 2 and not plan.verdict.startswith("invalid")][::3]
    checks = [
        corpus_run("gpu memcheck corpus", memcheck, pairs, folder, WEFT_TEST_LARGE="0", WEFT_TEST_LONG="0"),
        Run("gpu memcheck operator", [*memcheck, "operator", "a*"], {"WEFT_TEST_TIMEOUT": "20"}),
        # In processes, since planning among threads hangs under the tool. Joining asks the driver for a context that
        # need not be there.
        Run(
            "gpu memcheck exchange",
            [memcheck[0], "--report-api-errors", "no", *memcheck[1:], "exchange", "a_*"],
            {"WEFT_TEST_PROCESSES": "4"},
        ),
        Run("gpu memcheck transfer", [*memcheck, "transfer", "uneven*"], {"WEFT_TEST_RANKS": "2"}),
    ]
    for run in checks:
        run.skipped_because = run.skipped_because if tool else "compute-sanitizer is not installed"
    no_gpu = missing("cuda")
    for run in runs + checks:
        run.skipped_because = no_gpu or run.skipped_because
        run.on_gpu = True
        yield run
