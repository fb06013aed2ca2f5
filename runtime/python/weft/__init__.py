"""Build, check, synthesise and run weft's plans. `weft.torch` adds a back end and an indexed exchange for PyTorch."""

from weft._library import Error, PlanError, version
from weft.communicator import Communicator, Exchange, unique_id
from weft.experts import Experts
from weft.plans import Builder, Chunk, Plan
from weft.synthesis import Synthesis, synthesize

__all__ = [
    "Builder",
    "Chunk",
    "Communicator",
    "Error",
    "Exchange",
    "Experts",
    "Plan",
    "PlanError",
    "Synthesis",
    "synthesize",
    "unique_id",
    "version",
]
