"""weft for PyTorch: a communicator for a group of torch.distributed, and the indexed exchange."""

from weft.torch.communicator import Communicator
from weft.torch.exchange import IndexedExchange

__all__ = ["Communicator", "IndexedExchange"]
