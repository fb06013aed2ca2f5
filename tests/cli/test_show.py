"""The picture and the summary that weft show writes. test_page.py tests the page."""

import json
from xml.etree import ElementTree

from helpers import MARKUP, RING, CommandTest


class Pictures(CommandTest):
    def test_the_svg_is_well_formed_whatever_the_name(self):
        plan = json.loads(self.weft("convert", RING, "--to", "weft")) | {"name": MARKUP + "\x01\uffff"}
        self.weft("show", self.file(json.dumps(plan)), "-o", self.folder / "plan.SVG")
        picture = ElementTree.parse(self.folder / "plan.SVG").getroot()
        self.assertIn(MARKUP + "????", [element.text for element in picture])
        self.assertEqual({element.tag.split("}")[1] for element in picture}, {"rect", "path", "text"})
        bars = {path.get("fill"): path.get("d").count("z") for path in picture if path.get("d")}
        self.assertEqual((sum(bars.values()), bars["#f08c00"]), (28, 7))

    def test_without_a_file_it_prints_a_summary(self):
        self.assertRegex(self.weft("show", RING, "--size", "4M"), r"steps: 28(.|\n)*24 MiB cross between 4 pairs")

    def test_a_plan_with_a_fault_in_its_text_is_not_drawn(self):
        self.weft("show", self.file("<algo"), "-o", self.folder / "page.html", status=1, says="cannot be drawn")
        self.assertFalse((self.folder / "page.html").exists())
