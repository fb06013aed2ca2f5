"""Starts the ranks of a Python program on this host: python -m weft.launch -n RANKS SCRIPT [ARGUMENTS]."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time

# For which the other ranks may go on after one has failed, to say what they have seen.
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.02


def _await_ranks(processes: list[subprocess.Popen[bytes]]) -> int:
    """Returns 0 when all have succeeded, and otherwise the status of the first that has failed."""
    status, deadline = 0, float("inf")
    running = dict(enumerate(processes))
    while running and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        for rank in [rank for rank, process in running.items() if process.poll() is not None]:
            code = running.pop(rank).returncode
            if code and not status:
                cause = f"by signal {-code}" if code < 0 else f"with status {code}"
                print(f"weft.launch: rank {rank} ended {cause}", file=sys.stderr)
                status, deadline = max(code, 1), time.monotonic() + _GRACE_SECONDS
    return status


def _launch(command: list[str], ranks: int, port: int) -> int:
    """The ranks get the variables that torchrun sets, so they may also call init_process_group."""
    shared = {
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for rank in range(ranks):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            processes.append(subprocess.Popen(command, env={"OMP_NUM_THREADS": "1", **os.environ, **shared, **own}))
        return _await_ranks(processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m weft.launch", description="Starts a script's ranks on this host.")
    parser.add_argument("-n", "--ranks", type=int, required=True)
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if given.ranks < 1:
        parser.error(f"a job needs at least one rank, not {given.ranks}")

    # As an exception, the signal ends the ranks too.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))

    # While this socket is bound, a rank may listen at its port, but no other job gets it. So it also names the job.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return _launch([sys.executable, given.script, *given.arguments], given.ranks, holder.getsockname()[1])


if __name__ == "__main__":
    sys.exit(main())
