"""Runs the test programs in out/ on each back end and under each sanitizer, and adds up their results."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import corpus

OUT = corpus.ROOT / "out"
TESTS = str(OUT / "tests" / "weft_tests")
DEVICE_SUITES = ["api", "operator", "failure", "endurance", "builtin", "member", "transfer", "optimiser"]
COMMAND_MODULES = ["xml", "json", "command", "run", "selection", "speed"]
WORKBENCH_MODULES = ["format", "diagnostics", "targets", "simulate", "show", "docs", "mutations"]
RUN_SECONDS = int(os.environ.get("WEFT_TEST_RUN_SECONDS", "3600"))
GUEST_UNAVAILABLE = 125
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
    ]:
        settings = {"WEFT_TEST_PROCESSES": "4", "WEFT_TEST_CALLS": "1000", "WEFT_TEST_PLANS": "10"}
        yield Run(f"{kind} {suite[0]} in processes", [program, *suite], settings)
    for suite in [
        ["failure", "ranks_that*"],
        ["endurance", "a_random*"],
        ["transfer", "a_*"],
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
    yield command_line_run("cpu workbench", OUT / "bin" / "weft", *WORKBENCH_MODULES)
    yield command_line_run("cpu faults", OUT / "bin" / "weft", "faults", "hosts")
    yield from transport_runs()
    yield from process_runs("cpu", TESTS, plans, folder)
    yield from process_runs("asan", str(OUT / "tests" / "asan" / "weft_tests"), [], folder)
    for suite in [
        "arithmetic",
        "lowering",
        "api",
        "builder",
        "failure",
        "endurance",
        "builtin",
        "member",
        "transfer",
        "optimiser",
    ]:
        yield Run(f"cpu {suite}", [TESTS, suite])
    for sanitizer, stride in [("asan", 1 if long else 5), ("tsan", 3 if long else 9)]:
        program = str(OUT / "tests" / sanitizer / "weft_tests")
        sample = [plan for plan in plans if plan.ranks <= 16][::stride]
        yield corpus_run(f"{sanitizer} corpus", [program], sample, folder, WEFT_TEST_LARGE="0", WEFT_TEST_LONG="0")
        for suite in [
            "lowering",
            "api",
            "builder",
            "operator",
            "failure",
            "builtin",
            "member",
            "transfer",
            "optimiser",
        ]:
            yield Run(
                f"{sanitizer} {suite}",
                [program, suite],
                {"WEFT_TEST_RANKS": "9", "WEFT_TEST_CYCLES": "50", "WEFT_TEST_PLANS": "20"},
            )
        yield Run(f"{sanitizer} endurance", [program, "endurance", "a_random*"], {"WEFT_TEST_CALLS": "1000"})
    yield command_line_run("asan command line", OUT / "tests" / "asan" / "weft", *COMMAND_MODULES)
    run = command_line_run("asan workbench", OUT / "tests" / "asan" / "weft", *WORKBENCH_MODULES)
    yield replace(run, environment=run.environment | {"WEFT_TEST_SAMPLE": "1", "WEFT_TEST_LONG": "0"})


def gpu_runs(plans: list[corpus.Entry], folder: Path) -> Iterator[Run]:
    runs = [
        Run(f"gpu {suite}", [TESTS, suite], {"WEFT_TEST_CYCLES": "20", "WEFT_TEST_PLANS": "50"})
        for suite in DEVICE_SUITES
    ]
    runs.append(command_line_run("gpu command line", OUT / "bin" / "weft", "run"))
    for name, transport in [("tcp", "tcp"), ("gpu-direct", str(OUT / "tests" / "gpu_direct.so"))]:
        for suite in [["operator", "a*"], ["endurance", "a_random*"], ["transfer", "sends*"]]:
            settings = {"WEFT_TRANSPORT": transport, "WEFT_TEST_CALLS": "200"}
            runs.append(Run(f"gpu {suite[0]} over {name}", [TESTS, *suite], settings))
    no_mps = "" if shutil.which(MPS_CONTROL) else "MPS is not installed"
    runs += [replace(run, under_mps=True, skipped_because=no_mps) for run in process_runs("gpu", TESTS, plans, folder)]
    runs.append(command_line_run("gpu faults", OUT / "bin" / "weft", "faults"))
    runs.append(corpus_run("gpu corpus", [TESTS], plans, folder))
    tool = shutil.which("compute-sanitizer")
    memcheck = [tool or "", "--tool", "memcheck", "--error-exitcode", "1", TESTS]
    pairs = [plan for plan in plans if plan.ranks == 2 and not plan.verdict.startswith("invalid")][::3]
    checks = [
        corpus_run("gpu memcheck corpus", memcheck, pairs, folder, WEFT_TEST_LARGE="0", WEFT_TEST_LONG="0"),
        Run("gpu memcheck operator", [*memcheck, "operator", "a*"], {"WEFT_TEST_TIMEOUT": "20"}),
        Run("gpu memcheck transfer", [*memcheck, "transfer", "uneven*"], {"WEFT_TEST_RANKS": "2"}),
    ]
    for run in checks:
        run.skipped_because = run.skipped_because if tool else "compute-sanitizer is not installed"
    no_gpu = missing("cuda")
    for run in runs + checks:
        run.skipped_because = no_gpu or run.skipped_because
        run.on_gpu = True
        yield run


def execute(run: Run, long: bool) -> Counter[str]:
    if run.skipped_because:
        print(f"{run.name}: skipped, since {run.skipped_because}", flush=True)
        return Counter(skipped=1)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WEFT_")}
    environment |= {
        "CMOCKA_MESSAGE_OUTPUT": "TAP",
        "WEFT_BACKEND": "cuda" if run.on_gpu else "cpu",
        "WEFT_CORPUS": str(corpus.CORPUS),
        "WEFT_TEST_LONG": str(int(long)),
        "ASAN_OPTIONS": "allocator_may_return_null=1",
        **run.environment,
    }
    started = time.monotonic()
    # Without address randomisation, since older sanitizers cannot start under the range that new kernels use.
    fixed = ["setarch", "-R"] if "san " in run.name and can_fix_addresses() else []
    command = ["timeout", str(RUN_SECONDS), *fixed, *run.command]
    done = subprocess.run(command, env=environment, cwd=corpus.ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = done.stdout.decode(errors="replace").splitlines()
    counts: Counter[str] = Counter()
    for line in lines:
        if re.match(r"(not )?ok \d", line):
            counts["skipped" if "# SKIP" in line else "passed" if line.startswith("ok") else "failed"] += 1
    if done.returncode == GUEST_UNAVAILABLE and run.command[0].endswith("soft-roce-run"):
        return execute(replace(run, skipped_because=" ".join(lines[-2:])), long)
    if (done.returncode or not counts) and not counts["failed"]:
        counts["failed"] = 1
    notes = [line for line in lines if re.match(r"# (?!ok )", line)]
    details = [line for line in lines if not line.startswith("ok ")] if counts["failed"] else notes
    print("\n".join([*details, f"{run.name}: {summary(counts)} in {time.monotonic() - started:.0f} s"]), flush=True)
    return counts


def execute_under_mps(runs: list[Run], long: bool, folder: Path) -> list[Counter[str]]:
    """With a server of its own, without which processes would take turns on the GPU."""
    if all(run.skipped_because for run in runs):
        return [execute(run, long) for run in runs]
    server = {"CUDA_MPS_PIPE_DIRECTORY": str(folder), "CUDA_MPS_LOG_DIRECTORY": str(folder)}
    subprocess.run([MPS_CONTROL, "-d"], env=os.environ | server, check=True)
    try:
        return [execute(replace(run, environment=run.environment | server), long) for run in runs]
    finally:
        subprocess.run([MPS_CONTROL], input=b"quit\n", env=os.environ | server)


def can_fix_addresses() -> bool:
    return (
        bool(shutil.which("setarch")) and not subprocess.run(["setarch", "-R", "true"], capture_output=True).returncode
    )


def summary(counts: Counter[str]) -> str:
    return f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev test", description=__doc__)
    parser.add_argument("--long", action="store_true", help="the full trials")
    parser.add_argument("--gpu", action="store_true", help="only the GPU tests, and the CPU's vector paths")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the runs whose name holds the pattern")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plans = corpus.entries(folder)
        runs = [*([] if options.gpu else cpu_runs(plans, folder, options.long)), *vector_path_runs()]
        runs = [run for run in [*runs, *gpu_runs(plans, folder)] if re.search(options.only, run.name)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda run: execute(run, options.long), [run for run in runs if not run.on_gpu]))
        results += [execute(run, options.long) for run in runs if run.on_gpu and not run.under_mps]
        results += execute_under_mps([run for run in runs if run.under_mps], options.long, folder)
    total = sum(results, Counter[str]())
    print(summary(total))
    return 1 if total["failed"] or not results else 0


if __name__ == "__main__":
    sys.exit(main())
