"""Runs the test programs in out/ on each back end and under each sanitizer, and adds up their results."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import corpus
from suites import MPS_CONTROL, Run, cpu_runs, gpu_runs, simulated_runs, vector_path_runs

RUN_SECONDS = int(os.environ.get("WEFT_TEST_RUN_SECONDS", "3600"))
GUEST_UNAVAILABLE = 125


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
        runs += [] if options.gpu else simulated_runs(plans, folder, options.long)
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
