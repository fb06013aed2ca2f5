"""Runs each plan that WEFT_TEST_CORPUS lists with a process for each rank, and prints a line in TAP's form for it."""

import os
import subprocess
from pathlib import Path

from helpers import WEFT

CALLS = [
    (["--count", "1009", "--dtype", "i8"], {}),
    (["--count", "20011", "--blocks", "2", "--buffers", "registered"], {"WEFT_SLICE_BYTES": "1K"}),
]

for number, line in enumerate(Path(os.environ["WEFT_TEST_CORPUS"]).read_text().splitlines(), 1):
    path = line.split(" ", 1)[1]
    command = [WEFT, "run", path, "--ranks-as", "processes", "--timeout", "60"]
    runs = [
        subprocess.run([*command, *flags], env=os.environ | settings, capture_output=True, text=True)
        for flags, settings in CALLS
    ]
    failures = [run.stderr for run in runs if run.returncode or ": ok" not in run.stdout]
    print(f"{'not ok' if failures else 'ok'} {number} - {Path(path).name}", *failures, sep="\n", flush=True)
