"""Builds small plans and arrays, and runs the weft command on them."""

import ast
import csv
import json
import lzma
import os
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

# Tests run from the root of the checkout, or from Bazel's copy of the files that they declare.
ROOT = Path.cwd()
# The command, the libraries and the tests' plugins, laid out as in out/.
PROGRAMS = Path(os.environ["WEFT_TEST_PROGRAMS"])
WEFT = str(PROGRAMS / "bin/weft")
SANITIZED = json.loads((PROGRAMS / "tests/build.json").read_text())["sanitized"]
# Under a sanitizer, the largest cases are left out.
SAMPLE = os.environ.get("WEFT_TEST_SAMPLE") == "1"
RING = str(ROOT / "plans/allreduce_ring.4.xml")
RING_TEXT = Path(RING).read_text()
# A name that would break out of a page or a picture unless it is escaped.
MARKUP = """</script><img src=x onerror="window.hit=1"><script>window.hit=1</script><!-- ' \\ &amp; é \u2028"""


def step(kind, source="i0", target="o0", cnt=1, after=(-1, -1), publishes=0):
    return (
        f'type="{kind}" srcbuf="{source[0]}" srcoff="{source[1:]}" dstbuf="{target[0]}" dstoff="{target[1:]}" '
        f'cnt="{cnt}" depid="{after[0]}" deps="{after[1]}" hasdep="{publishes}"'
    )


def xml_plan(ranks, coll="allreduce", chunks=1, sizes=None, proto="Simple", inplace=1):
    """Each rank is a list of (send, recv, steps). Every element has a line of its own."""
    lines = [
        f'<algo name="test" coll="{coll}" ngpus="{len(ranks)}" nchunksperloop="{chunks}" nchannels="1" '
        f'proto="{proto}" inplace="{inplace}">'
    ]
    for rank, blocks in enumerate(ranks):
        i, o, s = sizes or (chunks, chunks, 4)
        lines.append(f'<gpu id="{rank}" i_chunks="{i}" o_chunks="{o}" s_chunks="{s}">')
        for number, (send, recv, steps) in enumerate(blocks):
            lines.append(f'<tb id="{number}" send="{send}" recv="{recv}" chan="0">')
            lines += [f'<step s="{position}" {text}/>' for position, text in enumerate(steps)]
            lines.append("</tb>")
        lines.append("</gpu>")
    return "\n".join([*lines, "</algo>\n"])


def pair(*steps, **header):
    """Two ranks that run the same steps with each other."""
    return xml_plan([[(1 - rank, 1 - rank, steps)] for rank in range(2)], **header)


PAIR_SUM = pair(step("s"), step("rrc"))

NOP = {"name": "nop"}


def operand(text):
    """ "i0", "s2:2" (two chunks), or in capitals the same on the peer."""
    index, _, size = text[1:].partition(":")
    where = {"buffer_id": "IOS".index(text[0])} if text[0].isupper() else {"type": text[0]}
    return {**where, "index": int(index), "size": int(size or 1)}


def move(name, sources, targets, channel="memory", group=None, **fields):
    op = {"name": name, "channel_type": channel, "channel_ids": [0], **fields}
    op |= {"src_buff": list(map(operand, sources.split())), "dst_buff": list(map(operand, targets.split()))}
    return op | ({"tbg_info": {"tb_id": group[0], "tbg_size": group[1]}} if group else {})


def control(name, channel="memory"):
    return {"name": name, "channel_type": channel, "channel_ids": [0]}


def handshake(prefix=""):
    return [NOP, control(prefix + "signal"), control(prefix + "wait"), NOP]


def json_plan(blocks, collective="allreduce", sizes=(1, 1, 2), semaphores=(), **header):
    """Two ranks. `blocks` is a list of op lists, or a function from the rank to one."""
    kinds = ["memory", "port"]
    gpus = [
        {
            "id": rank,
            **dict(zip(["input_chunks", "output_chunks", "scratch_chunks"], sizes, strict=True)),
            "channels": [{"channel_type": kind, "connected_to": [1 - rank]} for kind in kinds],
            "remote_buffers": [{"rank": 1 - rank, "type": name, "access_channel_types": kinds} for name in "ios"],
            "semaphores": [{"init_value": value} for value in semaphores],
            "threadblocks": [
                {
                    "id": number,
                    "ops": ops,
                    "channels": [{"channel_type": kind, "channel_ids": [0]} for kind in kinds],
                    "remote_buffer_refs": [
                        {"access_channel_type": kind, "remote_buffer_ids": [0, 1, 2]} for kind in kinds
                    ],
                }
                for number, ops in enumerate(blocks(rank) if callable(blocks) else blocks)
            ],
        }
        for rank in range(2)
    ]
    return json.dumps(
        {"name": "test", "collective": collective, "protocol": "LL", "inplace": False, "gpus": gpus, **header}
    )


PULL_SUM = [*handshake("rlx"), move("rre", "i0 I0", "o0"), *handshake()]


def weft_plan(**keys):
    """By default an allreduce on two ranks. Each move or lane has a line of its own, from the second on."""
    body = "moves" if "moves" in keys else "lanes"
    entries = ",\n".join(map(json.dumps, keys.pop(body)))
    return json.dumps({"weft": 1, "collective": "allreduce", "ranks": 2} | keys)[:-1] + f', "{body}": [\n{entries}\n]}}'


def corpus_plans(table="MANIFEST.tsv"):
    """Each plan's path and its row of a table; none where there is no corpus."""
    for path in sorted(Path(os.environ.get("WEFT_CORPUS", ROOT / "absent")).glob(f"*/{table}")):
        with path.open(newline="") as rows:
            yield from [(path.parent / row["file"], row) for row in csv.DictReader(rows, delimiter="\t")]


def unpacked(path):
    return (lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()).decode()


def links_in(page):
    """The file and the heading of each link in a page of Markdown. Listings and other sites are left out."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    return [(page.parent / name, heading) for name, heading in re.findall(r"\]\(([^)#:]+)(?:#([^)]*))?\)", prose)]


CODES = {"i1": "b", "u1": "B", "u2": "H", "i4": "i", "i8": "q", "f2": "e", "f4": "f", "f8": "d"}


def npy(rows, descr="<i4", fortran=False, shape=None):
    header = (
        repr({"descr": descr, "fortran_order": fortran, "shape": shape or (len(rows), len(rows[0]))}).ljust(117) + "\n"
    )
    values = [value for line in (zip(*rows, strict=True) if fortran else rows) for value in line]
    data = struct.pack(f"{descr[0].replace('|', '<')}{len(values)}{CODES[descr[1:]]}", *values)
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def read_npy(path):
    raw = Path(path).read_bytes()
    start = 10 + struct.unpack_from("<H", raw, 8)[0]
    assert start % 64 == 0
    header = ast.literal_eval(raw[10:start].decode())
    rows, columns = header["shape"]
    values = struct.unpack(f"<{rows * columns}{CODES[header['descr'][1:]]}", raw[start:])
    return [list(values[row * columns : (row + 1) * columns]) for row in range(rows)]


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def file(self, content, name="plan"):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(self.folder / name)

    def weft(self, *arguments, status=0, says="", stdin="", **settings):
        environment = {"WEFT_TIMEOUT": "60", **os.environ, **settings}
        done = subprocess.run(
            [WEFT, *map(str, arguments)], input=stdin, capture_output=True, text=True, errors="replace", env=environment
        )
        self.assertNotIn("Sanitizer", done.stderr)
        self.assertNotIn("runtime error", done.stderr)
        self.assertIn(done.returncode, [0, 1] if status is None else [status], done.stdout + done.stderr)
        self.assertIn(says, done.stdout + done.stderr)
        return done.stdout

    def verdict(self, plan, expected, says=""):
        """Checks a plan's verdict, and returns its first diagnostic."""
        invalid = expected.startswith("invalid")
        report = json.loads(self.weft("check", "--json", self.file(plan), status=int(invalid)))
        self.assertEqual((report["verdict"], report["valid"]), (expected, not invalid), report)
        first = (report["diagnostics"] or [{"message": ""}])[0]
        self.assertIn(says, first["message"])
        return first

    def runs(self, plan, expected="valid", says=""):
        self.verdict(plan, expected, says)
        self.weft("run", self.file(plan), "--count", 1, "--dtype", "u8", says=": ok")
        self.weft(
            "run", self.file(plan), "--count", 1031, "--blocks", 3, "--repeat", 3, says=": ok", WEFT_SLICE_BYTES="512"
        )

    def output_of(self, plan, array, *flags, **settings):
        self.weft(
            "run", plan, "--input", self.file(array, "x.npy"), "--output", self.folder / "y.npy", *flags, **settings
        )
        return read_npy(self.folder / "y.npy")
