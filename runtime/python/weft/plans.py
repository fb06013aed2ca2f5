"""Plans: loading, checking, building and saving them."""

import json
import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import NamedTuple

from weft import _library as c
from weft._call_sites import CallSite, point_at_calls

FilePath = str | os.PathLike[str]


class Plan:
    """A verified plan. Loading one that has a fault raises PlanError."""

    def __init__(self, handle: c_void_p) -> None:
        self._address = handle.value or 0
        self._handle = handle
        weakref.finalize(self, c.library().weft_plan_free, handle)

        info = c.PlanInfo()
        c.call("plan_describe", handle, byref(info))
        self.name = c.text(info.name)
        self.format = c.text(info.format)
        self.warnings = c.text(info.warnings)
        self.collective: str = c.COLLECTIVES[info.collective]
        self.ranks: int = info.ranks
        self.root: int | None = None if info.root < 0 else info.root
        self.in_place = bool(info.in_place)
        self.out_of_place = bool(info.out_of_place)

    @classmethod
    def load(cls, path: FilePath) -> "Plan":
        """Reads weft's format, MSCCL XML or MSCCL++ JSON."""
        handle = c_void_p()
        c.call("plan_load", os.fsencode(path), byref(handle))
        return cls(handle)

    @classmethod
    def parse(cls, text: str | bytes, name: str = "plan") -> "Plan":
        """Like `load`, but from the text of a file. Diagnostics call it `name`."""
        raw = text.encode() if isinstance(text, str) else text
        handle = c_void_p()
        c.call("plan_load_memory", raw, c_size_t(len(raw)), name.encode(), byref(handle))
        return cls(handle)

    def buffer_counts(self, rank: int, count: int) -> tuple[int, int]:
        """The elements of a rank's input and output in a call with this count."""
        if not 0 <= count < 2**63:
            raise c.Error(f"a count of {count} is out of range")
        input, output = c_size_t(), c_size_t()
        c.call("plan_buffer_counts", self._handle, c.integer(rank), c_size_t(count), byref(input), byref(output))
        return input.value, output.value

    def save(self, path: FilePath, format: str = "weft") -> None:
        """Writes the plan to a file. The format is weft, msccl-xml, mscclpp-json or listing."""
        c.call("plan_save", self._handle, format.encode(), os.fsencode(path))


class Chunk(NamedTuple):
    """A chunk of one rank's buffer. The buffer is input, output, scratch, packets or message."""

    rank: int
    buffer: str
    number: int = 0
    cell: int = 0


Chunks = Chunk | Sequence[Chunk]


def _listed(chunks: Chunks) -> Sequence[Chunk]:
    return [chunks] if isinstance(chunks, Chunk) else chunks


def _keys_text(keys: Mapping[str, object]) -> bytes:
    """Keywords as JSON. An integer of NumPy or PyTorch counts as a number."""
    return json.dumps(keys, default=operator.index).encode()


def _chunk_array(chunks: Sequence[Chunk]) -> object:
    """The chunks as a C array of weft_chunk, or None if there are none."""
    all_fields = [(rank, c.choice(buffer, c.BUFFERS), number, cell) for rank, buffer, number, cell in chunks]
    raw_chunks = [c.RawChunk(*map(c.integer, fields)) for fields in all_fields]
    return (c.RawChunk * len(raw_chunks))(*raw_chunks) if raw_chunks else None


def _move(sources: Chunks, destinations: Chunks, count: int, more: Mapping[str, object]) -> c.Move:
    sources, destinations = _listed(sources), _listed(destinations)

    # A count makes a step a move, so the usual one is left unsaid. To the library, a count of 0 is unsaid too.
    more = {"count": 0, **more} if count == 0 else more
    return c.Move(
        sources=_chunk_array(sources),
        destinations=_chunk_array(destinations),
        source_count=len(sources),
        destination_count=len(destinations),
        count=0 if count == 1 else c.integer(count),
        more=_keys_text(more) if more else None,
    )


def _entries(owner: object, key: str) -> Sequence[object]:
    """The list that a JSON object has under a key, if any."""
    entries = owner.get(key) if isinstance(owner, dict) else None
    return entries if isinstance(entries, list | tuple) else ()


class Builder:
    """Collects a plan in weft's format, as moves or as lanes. Further keywords are further keys of that format.

    Wherever it takes a list of chunks, it also takes one. Diagnostics name the line of Python that added a move.
    """

    def __init__(
        self,
        collective: str,
        ranks: int,
        *,
        chunks: int = 1,
        name: str | None = None,
        in_place: bool = False,
        out_of_place: bool = True,
        **header: object,
    ) -> None:
        options = c.BuilderOptions(
            name=name.encode() if name else None,
            collective=c.choice(collective, c.COLLECTIVES),
            ranks=c.integer(ranks),
            chunks=c.integer(chunks),
            in_place=in_place,
            out_of_place=out_of_place,
            header=_keys_text(header),
        )

        self._handle = c_void_p()
        c.call("builder_create", byref(options), byref(self._handle))
        weakref.finalize(self, c.library().weft_builder_free, self._handle)

        # Where each part was added. A lane's list starts with the lane itself, and then has its steps.
        self._header = CallSite.of_caller()
        self._results = [self._header for _ in _entries(header, "result")]
        self._moves = [self._header for _ in _entries(header, "moves")]
        self._lanes = [[self._header] * (1 + len(_entries(lane, "steps"))) for lane in _entries(header, "lanes")]

    def move(self, sources: Chunks, destinations: Chunks, count: int = 1, **more: object) -> None:
        """Writes the sum of the sources to each destination."""
        c.call("builder_move", self._handle, byref(_move(sources, destinations, count, more)))
        self._moves.append(CallSite.of_caller())

    def result(self, sources: Chunks, destinations: Chunks, count: int = 1) -> None:
        """States what some outputs of a custom plan must end up holding."""
        c.call("builder_result", self._handle, byref(_move(sources, destinations, count, {})))
        self._results.append(CallSite.of_caller())

    def lane(self, rank: int) -> int:
        """Adds a lane to a rank, and returns its number for `step`."""
        c.call("builder_lane", self._handle, c.integer(rank))
        self._lanes.append([CallSite.of_caller()])
        return len(self._lanes) - 1

    def step(
        self, lane: int, sources: Chunks = (), destinations: Chunks = (), count: int = 1, **more: object
    ) -> tuple[int, int]:
        """Appends a step to a lane, and returns the pair by which `after` names it."""
        c.call("builder_step", self._handle, c.integer(lane), byref(_move(sources, destinations, count, more)))
        number = len(self._lanes[lane]) - 1
        self._lanes[lane].append(CallSite.of_caller())
        return lane, number

    def finish(self) -> Plan:
        """Verifies what has been added so far, and returns it as a plan. The builder can still be added to."""
        # These are in the order of the lines that weft_builder_finish reports.
        sites = [self._header, *self._results, *self._moves, *(site for lane in self._lanes for site in lane)]
        handle = c_void_p()
        try:
            c.call("builder_finish", self._handle, byref(handle))
        except c.PlanError as error:
            raise c.PlanError(point_at_calls(str(error), sites), error.status) from None

        plan = Plan(handle)
        plan.warnings = point_at_calls(plan.warnings, sites)
        return plan
