"""Finds, samples and unpacks the corpus of plans, which lies outside the project."""

import argparse
import csv
import lzma
import os
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("WEFT_CORPUS", ROOT.parent / "shared" / "corpus")).resolve()


@dataclass(frozen=True)
class Entry:
    path: Path
    verdict: str
    ranks: int


def listed() -> list[Entry]:
    """Every plan of the manifests, some of them still packed. Empty where there is no corpus."""
    found = []
    for manifest in sorted(CORPUS.glob("*/MANIFEST.tsv")):
        with manifest.open(newline="") as rows:
            for row in csv.DictReader(rows, delimiter="\t"):
                ranks = int(row["ranks"]) if row["ranks"].isdigit() else 0
                found.append(Entry(manifest.parent / row["file"], row["verdict"], ranks))
    return found


def unpacked(entry: Entry, folder: Path) -> Entry:
    if entry.path.suffix != ".xz":
        return entry
    target = folder / entry.path.relative_to(CORPUS).with_suffix("")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(lzma.decompress(entry.path.read_bytes()))
    return replace(entry, path=target)


def entries(folder: Path) -> list[Entry]:
    """Every plan of the manifests, with the packed ones unpacked into `folder`."""
    return [unpacked(entry, folder) for entry in listed()]


def parse_sample(flags: str) -> argparse.Namespace:
    """Reads the flags with which a BUILD file describes a test's sample of the corpus."""
    parser = argparse.ArgumentParser(prog="corpus")
    parser.add_argument("--ranks", type=int, help="only plans for this many ranks")
    parser.add_argument("--max-ranks", type=int, help="only plans for at most this many ranks")
    parser.add_argument("--runnable", action="store_true", help="only plans that are valid or debatable")
    parser.add_argument("--not-invalid", action="store_true", help="only plans whose verdict is not invalid")
    parser.add_argument("--stride", type=int, default=1, help="of those, one in this many")
    parser.add_argument("--first", type=int, default=0, help="starting with this one")
    parser.add_argument("--job-for-each-rank-count", action="store_true", help="with a process for each rank")
    return parser.parse_args(flags.split())


def sample(options: argparse.Namespace) -> list[Entry]:
    plans = listed()
    if options.ranks:
        plans = [plan for plan in plans if plan.ranks == options.ranks]
    if options.max_ranks:
        plans = [plan for plan in plans if plan.ranks <= options.max_ranks]
    if options.runnable:
        plans = [plan for plan in plans if plan.verdict.startswith(("valid", "debatable"))]
    if options.not_invalid:
        plans = [plan for plan in plans if not plan.verdict.startswith("invalid")]
    return plans[options.first :: options.stride]
