"""The picture and the summary that weft show writes. test_page.py tests the page."""

import json
from xml.etree import ElementTree

from helpers import MARKUP, RING, ROOT, CommandTest

RACKS = ROOT / "plans/topologies/two_racks.json"
RED, GREY = "#e02424", "#c3c8d0"


def star(switch, **keys):
    link = {"from": "*", "to": switch, "us": 1, "gb_per_s": 1}
    return json.dumps({"weft_topology": 1, "ranks": 5, "links": [link]} | keys)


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


class Topologies(CommandTest):
    def picture(self, *arguments):
        self.weft("show", *arguments, "-o", self.folder / "picture.svg")
        return ElementTree.parse(self.folder / "picture.svg").getroot()

    def links(self, picture):
        return {path[0].text: path.get("stroke") for path in picture.findall(".//{*}path") if len(path)}

    def test_a_topology_is_drawn_without_a_plan(self):
        links = self.links(self.picture(RACKS))
        self.assertEqual(len(links), 33)
        self.assertIn("leaf of rack 0 to nic of host 1: 6.25 GB/s, 1.5 us", links)
        self.assertEqual(self.weft("show", "--topology", RACKS), self.weft("show", "-", stdin=RACKS.read_text()))
        self.weft("show", "--topology", "h100", "--ranks", 16, says="16 ranks on 2 hosts, 19 switches and 48 links")
        self.weft("show", status=2, says="name one plan, a topology")
        self.weft("show", RACKS, "--topology", "h100", status=2, says="is a topology too")

    def test_each_link_shows_the_load_of_a_plan(self):
        topology = json.loads(star("switch"))
        topology["links"].append({"from": "switch", "to": "storage", "us": 1, "gb_per_s": 1})
        links = self.links(self.picture(RING, "--size", "64M", "--topology", self.file(json.dumps(topology))))
        self.assertEqual(links["rank 0 to switch: 1 GB/s, 1 us; carries 96 MiB, and 96 MiB back, in 100663.30 us"], RED)
        self.assertEqual(links["switch to storage: 1 GB/s, 1 us; carries 0 B, and 0 B back, in 0.00 us"], GREY)
        self.assertEqual(len(links), 5)
        self.weft("show", RING, "--size", "64M", "--topology", "a100", says="300 GB/s, 0.5 us; carries 96 MiB")
        self.assertIn("nvswitch: 450 GB/s, 0.5 us; carries 96 MiB", self.weft("show", RING, "--size", "64M", "-o", "-"))

    def test_the_names_in_a_topology_stay_text(self):
        name = "</title><script>hit()</script>&\x1b[2J"
        topology = self.file(star(name, name=MARKUP))
        for subject in [[topology], [RING, "--topology", topology]]:
            picture = self.picture(*subject)
            self.assertLessEqual({MARKUP, name.replace("\x1b", "?")}, {element.text for element in picture.iter()})
            self.assertEqual(picture.findall(".//{*}script"), [])
            self.assertNotRegex(self.weft("show", *subject, "-o", "-"), "<script>hit|<img")
            self.assertNotIn("\x1b", self.weft("show", *subject))
