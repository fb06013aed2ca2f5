"""Starts Python programs that use the checkout's package."""

import os
import re
import subprocess
import sys

from helpers import PROGRAMS, ROOT
from ranks import reserved_port

ON_GPU = os.environ["WEFT_BACKEND"] == "cuda"
HAS_CURRENT_TORCH = "current-torch" in os.environ.get("WEFT_TEST_NEEDS", "").split()
DEBIAN_PYTHON = "/usr/bin/python3"
PACKAGE = {
    "PYTHONPATH": os.pathsep.join(str(ROOT / folder) for folder in ["runtime/python", "tests/support"]),
    "PYTHONDONTWRITEBYTECODE": "1",
    "WEFT_LIBRARY": str(PROGRAMS / "lib/libweft.so"),
    "GLOO_SOCKET_IFNAME": "lo",
    # On Python 3.11, the torchrun of PyTorch 1.13 cannot parse its own default for these. 1 is standard output.
    "PET_REDIRECTS": "1",
    "PET_TEE": "1",
}
# The pages whose blocks of Python are whole programs.
PAGES = ["python.md", "pytorch.md", "inference.md"]


def torch_python():
    """The Python whose PyTorch the run uses: the machine's own on a GPU, and else Debian's or a current release."""
    if HAS_CURRENT_TORCH:
        return str(ROOT / ".cache/torch/bin/python")
    return sys.executable if ON_GPU else DEBIAN_PYTHON


def finished(command, folder, **settings):
    """Runs a command in the folder, and gives its standard error within its output."""
    environment = (
        os.environ | PACKAGE | {"TMPDIR": str(folder)} | {name: str(value) for name, value in settings.items()}
    )
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(list(map(str, command)), cwd=folder, env=environment, **output)


def launched(python, ranks, arguments, folder, **settings):
    return finished([python, "-m", "weft.launch", "-n", ranks, *arguments], folder, **settings)


def run_documented_examples(test, commands, **settings):
    """Runs each by the command in its first line, if it has one. `commands` is the folder of python and torchrun."""
    programs = [
        block for page in PAGES for block in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / page).read_text())
    ]
    test.assertGreaterEqual(len(programs), 5)
    for program in programs:
        named = re.match(r"# (.*\.py)\n", program)
        command = (named[1] if named else "python example.py").split()
        test.file(program, command[-1])
        with reserved_port() as port:
            done = finished([commands / command[0], *command[1:]], test.folder, PET_MASTER_PORT=port, **settings)
        test.assertEqual(done.returncode, 0, program + done.stdout)
    test.weft("run", test.folder / "two_shot.xml", says="allreduce on 4 ranks")
