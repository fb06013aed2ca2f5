"""Build and check weft's plans, and exchange rows by index. `weft.torch` offers the exchange to PyTorch."""

from weft._library import Error, PlanError, version
from weft.communicator import Communicator, Exchange, unique_id
from weft.plans import Builder, Chunk, Plan

__all__ = ["Builder", "Chunk", "Communicator", "Error", "Exchange", "Plan", "PlanError", "unique_id", "version"]
