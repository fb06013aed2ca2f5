"""The Python package, without PyTorch."""

import os
import sys
from array import array
from concurrent.futures import ThreadPoolExecutor

from helpers import PAIR_SUM, PROGRAMS, RING, ROOT, CommandTest

os.environ["WEFT_LIBRARY"] = str(PROGRAMS / "lib/libweft.so")
sys.path.insert(0, str(ROOT / "runtime/python"))
import weft  # noqa: E402
from weft import Chunk  # noqa: E402


class Python(CommandTest):
    def test_a_plan_is_checked_described_and_converted(self):
        plan = weft.Plan.load(RING)
        self.assertEqual((plan.name, plan.collective, plan.ranks, plan.root), ("allreduce_ring", "allreduce", 4, None))
        plan.save(self.folder / "ring.json")
        self.weft("run", self.folder / "ring.json", says=": ok")
        with self.assertRaisesRegex(weft.PlanError, r"mine\.xml:\d+: error: postcondition"):
            weft.Plan.parse(PAIR_SUM.replace("rrc", "r"), "mine.xml")
        with self.assertRaisesRegex(weft.Error, "cannot open"):
            weft.Plan.load(self.folder / "absent")

    def test_a_plan_is_built_from_moves(self):
        builder = weft.Builder("allreduce", 3, chunks=3, name="mine", in_place=True, max_bytes=4096)
        for index in range(3):
            with self.assertRaisesRegex(weft.PlanError, "error"):
                builder.finish()
            builder.move(
                [Chunk(r, "input", index) for r in range(3)], [Chunk(r, "output", index) for r in range(3)], on=index
            )
        builder.finish().save(self.folder / "mine.xml", "msccl-xml")
        self.weft("run", self.folder / "mine.xml", says="mine: allreduce on 3 ranks, in-place")
        for chunk in [Chunk(0, "inptu"), Chunk(2**32, "input")]:
            self.assertRaises(weft.Error, builder.move, [chunk], [chunk])

    def test_a_plan_is_synthesised(self):
        made = weft.synthesize("broadcast", topology="h100-2nic", ranks=16, size=1 << 30, root=3)
        self.assertEqual((made.plan.collective, made.plan.ranks, made.plan.root), ("broadcast", 16, 3))
        self.assertAlmostEqual(made.bound_microseconds, 2**30 / 100e3, 2)
        self.assertTrue(made.bound_microseconds <= made.microseconds <= made.built_in_microseconds)
        self.assertIn("nic", made.busiest_link)
        made.plan.save(self.folder / "made.json")
        self.weft("run", self.folder / "made.json", says=": ok")
        self.assertEqual(weft.synthesize("allgather", topology="h100", ranks=5, size=1 << 20).plan.ranks, 5)

        for wrong, says in [({"root": 16}, "root 16"), ({"ranks": 0}, "at least 1"), ({"topology": "h1"}, "preset")]:
            with self.assertRaisesRegex(weft.Error, says):
                weft.synthesize("reduce", **{"topology": "h100", "ranks": 16, "size": 1024} | wrong)

    def test_a_custom_plan_is_built_from_lanes(self):
        builder = weft.Builder("custom", 2, inputs=1, outputs=1)
        for rank in range(2):
            lane, message = builder.lane(rank), Chunk(1 - rank, "message")
            builder.step(lane, [Chunk(rank, "input")], [message])
            builder.step(lane, [message], [Chunk(rank, "output")])
            builder.result([Chunk(1 - rank, "input")], [Chunk(rank, "output")])
        self.assertEqual(builder.finish().collective, "custom")

    def test_rows_are_exchanged_without_pytorch(self):
        def play(rank):
            x, y = array("i", range(10 * rank, 10 * rank + 4)), array("i", [0] * 6)
            with weft.Communicator(name, rank, 2, backend="cpu") as comm:
                weft.Exchange(comm, [1, 0, 1], [1, rank, 1], 2).run(x.buffer_info()[0], y.buffer_info()[0], 2, "i32")
            return list(y)

        name = weft.unique_id()
        with ThreadPoolExecutor(2) as pool:
            self.assertEqual(list(pool.map(play, range(2))), [[12, 13, 0, 1, 12, 13], [12, 13, 2, 3, 12, 13]])
