"""The page that weft show writes, in a real browser."""

import contextlib
import json

from browser import CHROMIUM, browser
from helpers import MARKUP, RING_TEXT, ROOT, CommandTest, corpus_plans, pair, step, unpacked

COUNT_PIXELS = """((id, rgb) => {
  const canvas = document.getElementById(id);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((_, at) => at % 4 == 0 && rgb.every((part, k) => data[at + k] == part)).length;
})"""
COPY, CRITICAL, FAULT, TRACED = [0x6F, 0x9F, 0xD8], [0xF0, 0x8C, 0], [0xE0, 0x24, 0x24], [0x0B, 0x57, 0xC2]


class Page(CommandTest):
    @classmethod
    def setUpClass(cls):
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        cls.browser = CHROMIUM and stack.enter_context(browser())

    def open(self, plan, status=0):
        if not self.browser:
            self.skipTest("Chromium is not installed")
        self.weft("show", self.file(plan), "-o", self.folder / "page.html", status=status)
        self.browser.open(self.folder / "page.html")
        return self.browser

    def tearDown(self):
        if self.browser:
            self.assertEqual(self.browser.heard("Runtime.exceptionThrown"), [])
            self.assertNotIn("error", [each["entry"]["level"] for each in self.browser.heard("Log.entryAdded")])
            self.assertLessEqual(len(self.browser.heard("Network.requestWillBeSent")), 1)

    def pixels(self, colour):
        return self.browser.value(f"{COUNT_PIXELS}('timeline', {colour})")

    def test_a_name_with_markup_stays_text(self):
        plan = json.loads(self.weft("convert", ROOT / "plans/allreduce_direct.4.json", "--to", "weft"))
        plan["name"] = plan["counters"][0]["name"] = MARKUP
        plan["lanes"][0]["steps"].append({"wait": 0})
        page = self.open(json.dumps(plan), status=1)
        self.assertEqual(page.value("document.getElementById('name').textContent"), MARKUP)
        self.assertIn(MARKUP[:40], page.text("#diagnostics"))
        self.assertEqual(page.value("[window.hit, document.images.length, document.scripts.length]"), [None, 0, 2])

    def test_a_click_on_a_chunk_traces_its_data(self):
        page = self.open(RING_TEXT)
        self.assertTrue(self.pixels(CRITICAL) and self.pixels(COPY) and not self.pixels(TRACED))
        page.click("#outputs", 0.6, 0.3)
        inputs = ", ".join(f"i[2] of rank {rank}" for rank in range(4))
        self.assertIn(f"Trace of o[2] of rank 1\n\nIt comes from {inputs}.", page.text("#trace"))
        self.assertTrue(self.pixels(TRACED))
        page.click("#trace button")
        self.assertRegex(page.text("#step"), r"tb 0 step 0, line \d+(.|\n)*reads i\[2\](.|\n)*writes message to rank")
        page.click("#step button")
        self.assertRegex(page.text("#trace"), r"It comes from i\[2\] of rank \d\.")

    def test_a_click_on_the_timeline_shows_its_step_and_the_matrix_its_bytes(self):
        page = self.open(RING_TEXT)
        page.click("#timeline", 0.19, 0.63)
        self.assertIn("rank 2 tb 0 step 0", page.text("#step"))
        for across, says in [(0.4, "From rank 0 to rank 1: 1.5 MiB"), (0.6, "From rank 0 to rank 2: 0 B")]:
            page.mouse("#traffic", across, 0.1, "mouseMoved")
            self.assertEqual(page.text("#traffic-note"), says)

    def test_faults_are_highlighted_and_lead_to_their_steps(self):
        page = self.open(pair(step("rrc"), step("s")), status=1)
        self.assertTrue(self.pixels(FAULT))
        self.assertIn("4 can never run", page.text("#summary"))
        page.click("#diagnostics p:nth-of-type(3) button", 0.1, 0.1)
        self.assertIn("rank 1 tb 0 step 0, line 10\n\ncan never run", page.text("#step"))

    def test_the_largest_plans_can_be_zoomed_and_traced(self):
        plans = [self.weft("generate", "allreduce", "--algorithm", "two-shot", "--ranks", 64, "--lanes", 12)]
        plans += [unpacked(path) for path, row in corpus_plans("SLOTS.tsv") if int(row["steps"]) > 90000]
        for plan in plans:
            page = self.open(plan)
            self.assertRegex(page.text("#summary"), r"9\d,\d\d\d steps")
            self.assertIn("Zoom in", page.text("#hint"))
            for modifiers in [0, 8]:
                page.mouse("#timeline", 0.1, 0.5, "mouseWheel", deltaX=0, deltaY=-1400, modifiers=modifiers)
            self.assertIn("Arrows are messages", page.text("#hint"))
            page.click("#outputs")
            self.assertRegex(page.text("#trace"), r"of rank 31")
