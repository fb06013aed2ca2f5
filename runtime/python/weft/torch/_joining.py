"""Makes communicators through the store that torch.distributed gives a back end."""

import time
from collections.abc import Callable
from typing import Any

import weft
from weft import _library as c

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.0005, 0.05

# Ends a wait by raising an exception.
Check = Callable[[], None]


class MeetingPlace:
    """A process group's part of the store. All of the group's ranks make one."""

    def __init__(self, store: Any, rank: int, timeout: float) -> None:
        self._store, self._rank, self._timeout = store, rank, timeout
        # A store can outlast its group, and a later group may get the same name.
        self._prefix = f"weft/{store.add(f'weft/groups/{rank}', 1)}"

    def _has(self, key: str) -> bool:
        """A `get` would wait, and keep the other threads from the store meanwhile."""
        return bool(self._store.add(key, 0))

    def join(self, purpose: str, members: list[int], check: Check, **options: Any) -> weft.Communicator:
        """The members, which are ranks of the group, form a communicator in this order.

        Only the timeout ends the library's own wait for a late rank. So the first member makes the id only once all
        have come, and until then `check` can end the wait.
        """
        key = f"{self._prefix}/{purpose}"
        deadline = time.monotonic() + self._timeout

        def await_key(name: str) -> None:
            pause = _FIRST_PAUSE_SECONDS
            while not self._has(f"{key}/{name}"):
                check()
                if time.monotonic() > deadline:
                    late = next((member for member in members if not self._has(f"{key}/{member}")), members[0])
                    message = f"set-up of {purpose} timed out after {self._timeout:g} s: rank {late} has not joined"
                    raise weft.Error(message, c.ERROR_TIMEOUT)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

        self._store.add(f"{key}/{self._rank}", 1)
        if self._rank == members[0]:
            for member in members:
                await_key(str(member))
            self._store.set(f"{key}/id", weft.unique_id())
            self._store.add(f"{key}/has_id", 1)

        await_key("has_id")
        unique_id = bytes(self._store.get(f"{key}/id"))
        return weft.Communicator(unique_id, members.index(self._rank), len(members), timeout=self._timeout, **options)
