"""Starts the ranks of a job one by one, as a launcher would."""

import contextlib
import os
import subprocess

from helpers import ROOT, WEFT

COLLECTIVES = ["allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "gather", "scatter"]
SHIPPED = sorted(ROOT.glob("plans/*.*.*"))


@contextlib.contextmanager
def job(folder, arguments, settings, prefixes=None):
    """Yields a process for each rank's settings, and ends those that are left."""
    shared = {**os.environ, "WORLD_SIZE": str(len(settings)), "MASTER_PORT": "1", "TMPDIR": str(folder)}
    ranks = [
        subprocess.Popen(
            [*(prefixes[rank] if prefixes else []), WEFT, "run", *map(str, arguments)],
            env={**shared, **own, "RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, own in enumerate(settings)
    ]
    try:
        yield ranks
    finally:
        for process in ranks:
            process.kill()
            process.communicate()


def outcomes(ranks):
    return [(process.communicate(timeout=240)[0], process.returncode) for process in ranks]


def sample_calls():
    """The shipped plans, which cover both formats and every protocol and channel, and each built-in collective."""
    return [[plan] for plan in SHIPPED] + [["--collective", name, "--root", 2] for name in COLLECTIVES]
