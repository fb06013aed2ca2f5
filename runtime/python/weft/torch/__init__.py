"""weft for PyTorch. Importing it registers the back end "weft" with torch.distributed."""

from weft.torch import process_group
from weft.torch.communicator import Communicator
from weft.torch.exchange import IndexedExchange
from weft.torch.experts import ExpertExchange
from weft.torch.process_group import ProcessGroup

__all__ = ["Communicator", "ExpertExchange", "IndexedExchange", "ProcessGroup"]

process_group.register()
