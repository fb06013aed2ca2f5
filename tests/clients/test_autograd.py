"""The Python package with PyTorch."""

import os
import sys

from helpers import PROGRAMS, ROOT, CommandTest
from ranks import outcomes, started


class Autograd(CommandTest):
    def test_the_autograd_function_matches_plain_indexing_to_the_second_derivative(self):
        python = sys.executable if os.environ["WEFT_BACKEND"] == "cuda" else "/usr/bin/python3"
        environment = os.environ | {
            "PYTHONPATH": str(ROOT / "runtime/python"),
            "WEFT_LIBRARY": str(PROGRAMS / "lib/libweft.so"),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        script = [python, "-B", ROOT / "tests/clients/torch_exchange.py", self.folder / "store"]
        with started(([*script, rank, 3, os.environ["WEFT_BACKEND"]], environment) for rank in range(3)) as ranks:
            for said, status in outcomes(ranks):
                self.assertEqual((said[-3:], status), ("ok\n", 0), said)
