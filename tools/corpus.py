"""Finds and unpacks the corpus of plans, which lies outside the project."""

import csv
import lzma
import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("WEFT_CORPUS", ROOT.parent / "shared" / "corpus")).resolve()


@dataclass(frozen=True)
class Entry:
    path: Path
    verdict: str
    ranks: int


def unpacked(path: Path, folder: Path) -> Path:
    if path.suffix != ".xz":
        return path
    target = folder / path.relative_to(CORPUS).with_suffix("")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(lzma.decompress(path.read_bytes()))
    return target


def entries(folder: Path) -> list[Entry]:
    """Every plan of the manifests, with the packed ones unpacked into `folder`. Empty where there is no corpus."""
    found = []
    for manifest in sorted(CORPUS.glob("*/MANIFEST.tsv")):
        with manifest.open(newline="") as rows:
            for row in csv.DictReader(rows, delimiter="\t"):
                ranks = int(row["ranks"]) if row["ranks"].isdigit() else 0
                found.append(Entry(unpacked(manifest.parent / row["file"], folder), row["verdict"], ranks))
    return found
