"""Plans: loading, checking, building and saving them."""

import json
import os
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import NamedTuple

from weft import _library as c

FilePath = str | os.PathLike[str]


class Plan:
    """A verified plan. Loading one that has a fault raises PlanError."""

    def __init__(self, handle: c_void_p) -> None:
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

    def save(self, path: FilePath, format: str = "weft") -> None:
        """Writes the plan to a file. The format is weft, msccl-xml, mscclpp-json or listing."""
        c.call("plan_save", self._handle, format.encode(), os.fsencode(path))


class Chunk(NamedTuple):
    """A chunk of one rank's buffer. The buffer is input, output, scratch, packets or message."""

    rank: int
    buffer: str
    number: int = 0
    cell: int = 0


def _chunk_array(chunks: Sequence[Chunk]) -> object:
    """The chunks as a C array of weft_chunk, or None if there are none."""
    all_fields = [(rank, c.choice(buffer, c.BUFFERS), number, cell) for rank, buffer, number, cell in chunks]
    raw_chunks = [c.RawChunk(*map(c.integer, fields)) for fields in all_fields]
    return (c.RawChunk * len(raw_chunks))(*raw_chunks) if raw_chunks else None


def _move(sources: Sequence[Chunk], destinations: Sequence[Chunk], count: int, more: Mapping[str, object]) -> c.Move:
    return c.Move(
        sources=_chunk_array(sources),
        destinations=_chunk_array(destinations),
        source_count=len(sources),
        destination_count=len(destinations),
        count=c.integer(count),
        more=json.dumps(more).encode() if more else None,
    )


class Builder:
    """Collects a plan in weft's format, as moves or as lanes. Further keywords are further keys of that format."""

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
            header=json.dumps(header).encode(),
        )

        self._handle = c_void_p()
        self._lanes = 0
        c.call("builder_create", byref(options), byref(self._handle))
        weakref.finalize(self, c.library().weft_builder_free, self._handle)

    def move(self, sources: Sequence[Chunk], destinations: Sequence[Chunk], count: int = 1, **more: object) -> None:
        """Writes the sum of the sources to each destination."""
        c.call("builder_move", self._handle, byref(_move(sources, destinations, count, more)))

    def result(self, sources: Sequence[Chunk], destinations: Sequence[Chunk], count: int = 1) -> None:
        """States what some outputs of a custom plan must end up holding."""
        c.call("builder_result", self._handle, byref(_move(sources, destinations, count, {})))

    def lane(self, rank: int) -> int:
        """Adds a lane to a rank, and returns its number for `step`."""
        c.call("builder_lane", self._handle, c.integer(rank))
        self._lanes += 1
        return self._lanes - 1

    def step(
        self,
        lane: int,
        sources: Sequence[Chunk] = (),
        destinations: Sequence[Chunk] = (),
        count: int = 1,
        **more: object,
    ) -> None:
        """Appends a step to a lane."""
        c.call("builder_step", self._handle, c.integer(lane), byref(_move(sources, destinations, count, more)))

    def finish(self) -> Plan:
        """Verifies what has been added so far, and returns it as a plan. The builder can still be added to."""
        handle = c_void_p()
        c.call("builder_finish", self._handle, byref(handle))
        return Plan(handle)
