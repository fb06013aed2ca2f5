"""Starts the ranks of a job one by one, as a launcher would."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time

from helpers import PROGRAMS, ROOT, WEFT

COLLECTIVES = ["allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "gather", "scatter"]
SHIPPED = sorted(ROOT.glob("plans/*.*.*"))

# Starts two ranks, which talk only through shared memory and the loopback.
MPIRUN_PAIR = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
MPIRUN_PAIR += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]


@contextlib.contextmanager
def started(commands):
    """Yields a process for each command and environment, and ends those that are left."""
    ranks = [
        subprocess.Popen(
            list(map(str, command)), env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for command, environment in commands
    ]
    try:
        yield ranks
    finally:
        for process in ranks:
            process.kill()
            process.communicate()


def job(folder, arguments, settings, prefixes=None):
    """A process of weft run for each rank's settings."""
    shared = {**os.environ, "WORLD_SIZE": str(len(settings)), "MASTER_PORT": "1", "TMPDIR": str(folder)}
    return started(
        ([*(prefixes[rank] if prefixes else []), WEFT, "run", *arguments], {**shared, **own, "RANK": str(rank)})
        for rank, own in enumerate(settings)
    )


def outcomes(ranks):
    return [(process.communicate(timeout=240)[0], process.returncode) for process in ranks]


def sample_calls():
    """The shipped plans, which cover both formats and every protocol and channel, and each built-in collective."""
    return [[plan] for plan in SHIPPED] + [["--collective", name, "--root", 2] for name in COLLECTIVES]


def mark(folder, number):
    """Ends the step await:NUMBER of the clients that run in the folder."""
    for first_id in until(lambda: list(folder.glob("*/first"))):
        first_id.with_name(f"mark{number}").touch()


@contextlib.contextmanager
def clients(folder, steps, *flags, own_settings=None, **settings):
    """Yields a process of nccl_client.py under weft exec for each rank's steps, and ends those that are left."""
    client = [sys.executable, "-B", ROOT / "tests/support/nccl_client.py", tempfile.mkdtemp(dir=folder)]
    environment = {**os.environ, "NCCL_SOCKET_IFNAME": "lo", "TMPDIR": str(folder), **settings}
    commands = [
        [PROGRAMS / "bin/weft", "exec", *flags, "--", *client, rank, len(steps), *own.split()]
        for rank, own in enumerate(steps)
    ]
    environments = [environment | own for own in own_settings or [{}] * len(steps)]
    with started(zip(commands, environments, strict=True)) as ranks:
        yield ranks


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@contextlib.contextmanager
def reserved_port():
    """Yields a port of the loopback at which a server may listen, but which the kernel gives to no other socket."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def torch_job(folder, ranks, flags, *arguments):
    """What each rank of tests/clients/torch_job.py says under weft exec, and its status."""
    shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": str(ranks)}
    shared |= {"NCCL_SOCKET_IFNAME": "lo", "TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
    command = [WEFT, "exec", *flags, "--", sys.executable, "-B", ROOT / "tests/clients/torch_job.py", *arguments]
    with reserved_port() as port:
        own = [{"MASTER_PORT": str(port), "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
        with started((command, shared | settings) for settings in own) as each:
            return outcomes(each)
