"""Files as people save them give what clean ones do, and outputs are written whole or not at all."""

import json
import os
import re
import resource
import subprocess
from pathlib import Path

from helpers import RING, RING_TEXT, ROOT, WEFT, CommandTest, npy, weft_plan

COMMON = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "tabs": lambda text: re.sub(r"(?m)^ +", "\t", text),
    "single quotes": lambda text: text.replace('"', "'"),
    "blank lines around": lambda text: f"\n \n{text}\n\n",
    "no last newline": str.rstrip,
}
XML = COMMON | {
    "a declaration": lambda text: f'<?xml version="1.0" encoding="utf-8"?>\n{text}',
    "a declaration in UTF-16": lambda text: f'<?xml version="1.0" encoding="UTF-16"?>{text}'.encode("utf-16"),
    "comments": lambda text: "<!-- café -->" + text.replace("<tb ", "<!-- <tb/> --><tb "),
    "attributes reversed": lambda text: re.sub(
        r'( \w+="[^"]*")+', lambda m: "".join(re.findall(r' \w+="[^"]*"', m[0])[::-1]), text
    ),
    "blanks around numbers": lambda text: re.sub(r'"(-?\d+)"', r'" \1\t"', text),
    "upper case": lambda text: re.sub(r'(type|coll|proto|...buf)="(\w+)"', lambda m: f'{m[1]}="{m[2].upper()}"', text),
}
JSON = COMMON | {
    "comments": lambda text: '// it\'s "mine"\n' + text.replace(",\n", ", /* a [ */ // b }\n") + "/* end\n*/",
    "keys sorted": lambda text: json.dumps(json.loads(text), sort_keys=True),
    "keys reversed": lambda text: json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1]))),
    "printed by Python": lambda text: repr(json.loads(text)),
    "blanks around numbers": lambda text: re.sub(r"(?<=: )([\d.]+)", r"\t \1 ", text),
    "upper case": lambda text: re.sub(
        r'("(?:collective|protocol|placement|type|channel_type)": )("\w+")', lambda m: m[1] + m[2].upper(), text
    ),
}


class Files(CommandTest):
    def alike(self, path, forms, *command):
        """Lines may move. The file comes last in the command."""

        def result(content):
            return re.sub(r"# line \d+", "", self.weft(*command, self.file(content, "plán №1")))

        text = Path(path).read_text()
        clean = result(text)
        for name, change in forms.items():
            with self.subTest(path=path, form=name):
                self.assertEqual(result(change(text)), clean)

    def test_xml_plans(self):
        self.alike(RING, XML, "convert", "--to", "listing")

    def test_json_plans(self):
        for name in ["allreduce_packets.4.json", "moves/halo_exchange.4.json", "lanes/allreduce_pair.2.json"]:
            self.alike(ROOT / "plans" / name, JSON, "convert", "--to", "listing")

    def test_topologies(self):
        self.alike(ROOT / "plans/topologies/pcie_pairs.json", JSON, "simulate", "--json", RING, "--topology")

    def test_standard_input(self):
        listing = self.weft("convert", RING, "--to", "listing")
        self.assertEqual(self.weft("convert", "-", "--to", "listing", stdin=RING_TEXT), listing)
        path = ROOT / "plans/topologies/pcie_pairs.json"
        predicted = self.weft("simulate", RING, "--topology", path)
        self.assertEqual(self.weft("simulate", RING, "--topology", "-", stdin=path.read_text()), predicted)

    def test_names_keep_their_quotes_slashes_and_accents(self):
        for written in ['"é \\"a\\" \'b\' // c /* True"', "'é \"a\" \\'b\\' // c /* True'"]:
            plan = self.file(
                weft_plan(name="NAME", ranks=1, moves=[{"from": "0:i[0]", "to": "0:o[0]"}]).replace('"NAME"', written)
            )
            self.assertEqual(json.loads(self.weft("convert", plan, "--to", "weft"))["name"], "é \"a\" 'b' // c /* True")

    def test_a_fault_keeps_its_line_after_comments_and_in_any_line_ending(self):
        for ending in ["\n", "\r\n", "\r"]:
            text = ending.join(
                ["/* one", "two */ {'weft': 1, 'collective': 'gather', 'moves': [], // x", "'ranks': 0}"]
            )
            self.weft("check", self.file(text), status=1, says='3 | "ranks": 0')

    def test_what_is_ambiguous_is_named(self):
        self.verdict(RING_TEXT.replace('cnt="1"', 'cnt="01"'), "invalid:syntax", "octal")
        self.verdict('{"weft": 1, "ranks": 2, "ranks": 3}', "invalid:syntax", "duplicate")
        self.verdict('{"weft": 1 /* never closed }', "invalid:syntax", "malformed JSON")
        self.weft("run", RING, "--size", "1,024", status=2, says="use a whole number")

    def test_loose_json_does_not_fit_a_runtime_that_would_refuse_it(self):
        text = (ROOT / "plans/allreduce_direct.4.json").read_text()
        self.weft("check", "--target", "mscclpp", self.file(f"// mine\n{text}"), status=1, says="reads no comments")

    def test_sizes(self):
        self.assertEqual(
            len({self.weft("run", RING, "--size", size) for size in ["1M", "1MiB", "1m", " 1024 kb", "1048576"]}), 1
        )

    def test_arrays(self):
        rows = [[rank * 100 + i for i in range(7)] for rank in range(4)]
        for form in [{"fortran": True}, {"descr": ">i4"}, {"descr": ">i4", "fortran": True}]:
            self.assertEqual(self.output_of(RING, npy(rows, **form)), [[600 + 4 * i for i in range(7)]] * 4)

    def test_an_output_that_does_not_fit_leaves_the_old_file_and_no_other(self):
        array, old = self.file(npy([[1] * 99] * 4), "x.npy"), self.file("old", "result")
        commands = [["convert", RING, "--to", "weft"], ["show", RING], ["run", RING, "--input", array]]
        commands.append(["generate", "allreduce", "--algorithm", "ring", "--ranks", "4"])
        for command in commands:
            done = subprocess.run(
                [WEFT, *command, "-o", old],
                capture_output=True,
                text=True,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
            )
            self.assertEqual((done.returncode, Path(old).read_text()), (2, "old"), command)
            self.assertIn("File too large", done.stderr)
            self.assertEqual(sorted(os.listdir(self.folder)), ["result", "x.npy"])

    def test_a_replaced_file_keeps_its_mode(self):
        old = Path(self.file("old", "result"))
        old.chmod(0o666)
        self.weft("convert", RING, "--to", "weft", "-o", old)
        self.assertEqual(old.stat().st_mode & 0o777, 0o666)

    def test_standard_output_is_added_to_and_gets_only_the_result(self):
        array, log = self.file(npy([[1] * 9] * 4), "x.npy"), self.folder / "log"
        self.weft("run", RING, "--input", array, "-o", self.folder / "y.npy")
        for name in ["/dev/stdout", "-"]:
            log.write_bytes(b"earlier")
            with log.open("ab") as output:
                subprocess.run([WEFT, "run", RING, "--input", array, "-o", name], stdout=output, check=True)
            self.assertEqual(log.read_bytes(), b"earlier" + (self.folder / "y.npy").read_bytes())
