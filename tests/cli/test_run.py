"""Results of `weft run` on plans and data that are made here, on the back end that WEFT_BACKEND names."""

import json
import random

from helpers import RING, ROOT, CommandTest, npy, pair, read_npy, step, xml_plan

ROWS = [[10 * rank + column for column in range(8)] for rank in range(4)]
SUMS = [[60 + 4 * column for column in range(8)]] * 4


def shipped(name):
    return next(ROOT.glob(f"plans/{name}.*"))


class Arrays(CommandTest):
    def test_each_row_is_a_ranks_whole_buffer(self):
        self.assertEqual(self.output_of(RING, npy(ROWS)), SUMS)
        self.assertEqual(
            self.output_of(shipped("reducescatter_direct"), npy(ROWS)), [SUMS[0][2 * r : 2 * r + 2] for r in range(4)]
        )
        self.assertEqual(self.output_of(shipped("allgather_port"), npy(ROWS)), [sum(ROWS, [])] * 4)
        self.assertEqual(self.output_of(shipped("broadcast_chain"), npy(ROWS)), [ROWS[0]] * 4)
        self.assertEqual(self.output_of(shipped("alltoall_direct"), npy(ROWS))[1], [2, 3, 12, 13, 22, 23, 32, 33])
        self.assertEqual(self.output_of(RING, npy([[]] * 4)), [[]] * 4)

    def test_any_order_and_type_of_array_is_read(self):
        for descr, fortran in [(">i4", False), ("<f8", True), (">f2", True), ("|u1", False)]:
            self.assertEqual(self.output_of(RING, npy(ROWS, descr, fortran)), SUMS)
        self.assertEqual(self.output_of(RING, npy([[0x3F80]] * 4, "<u2"), "--dtype", "bf16"), [[0x4080]] * 4)
        self.assertEqual(self.output_of(RING, npy(ROWS), "--op", "max"), [ROWS[3]] * 4)

    def test_the_order_of_a_reduction_is_the_plans(self):
        rows = [[2.0**24], [1.0], [1.0], [-(2.0**24)]]
        self.assertEqual(self.output_of(shipped("allreduce_switch"), npy(rows, "<f4")), [[0.0]] * 4)
        self.assertEqual(
            self.output_of(shipped("allreduce_switch"), npy([rows[i] for i in (1, 2, 0, 3)], "<f4")), [[2.0]] * 4
        )

    def test_an_array_that_does_not_fit_is_refused_and_the_output_is_kept(self):
        output = self.file(npy([[7]]), "y.npy")
        for array, flags, says in [
            (npy(ROWS[:3]), [], "3 rows"),
            (npy([row[:7] for row in ROWS]), [], "7 columns"),
            (npy(ROWS, shape=(32,)), [], "1 dimensions"),
            (npy(ROWS, shape=(2**62, 4)), [], "bytes of data"),
            (npy(ROWS)[:-1], [], "bytes of data"),
            (npy(ROWS)[:20], [], "cut off"),
            (npy(ROWS, "<u2"), [], "--dtype"),
            (npy(ROWS), ["--dtype", "f32"], "holds i32"),
            (b"1,2,3\n4,5,6\n7,8,9\n", [], "not a .npy file"),
        ]:
            source = self.file(array, "x.npy")
            self.weft(
                "run", shipped("alltoall_direct"), "--input", source, "--output", output, *flags, status=2, says=says
            )
        self.assertEqual(read_npy(output), [[7]])
        source = self.file(npy(ROWS), "x.npy")
        self.weft("run", RING, "--input", source, "--output", self.folder / "no/y.npy", status=2, says="cannot write")


class Shapes(CommandTest):
    def test_a_short_chunk_may_hold_a_longer_one_for_a_while(self):
        detour = [
            step("cpy", "i0", "o2"),
            step("s", "o2"),
            step("rrc", "o2", "o0"),
            step("s", "i1", cnt=2),
            step("rrc", "i1", "o1", 2),
        ]
        for proto in ["Simple", "LL"]:
            self.runs(pair(*detour, chunks=3, inplace=0, proto=proto))

    def test_an_input_that_is_borrowed_and_restored_is_scaled_once(self):
        steps = [
            step("cpy", "i0", "s0"),
            step("s"),
            step("r", target="i0"),
            step("cpy"),
            step("re", "s0"),
            step("cpy", "s0", "i0"),
        ]
        self.weft("run", self.file(pair(*steps, inplace=0)), "--op", "premul", "--count", 77, says=": ok")

    def test_one_step_may_mix_raw_and_summed_chunks(self):
        first = [step("rrc"), step("s", cnt=2), step("r", target="o1")]
        second = [step("s"), step("r", target="s0", cnt=2), step("cpy", "s0"), step("re", "s1", "i1"), step("s", "i1")]
        plan = self.file(xml_plan([[(1, 1, first)], [(0, 0, second)]], chunks=2))
        for op in ["premul", "avg"]:
            self.weft("run", plan, "--op", op, "--dtype", "i32", "--count", 1001, says=": ok")

    def test_steps_and_lanes_have_no_small_cap(self):
        lanes = [[(1 - r, 1 - r, [step("s", cnt=300), step("r", target="s0", cnt=300, publishes=1)])] for r in range(2)]
        for blocks in lanes:
            blocks += [(-1, -1, [step("re", f"s{k}", f"i{k}", after=(0, 1))]) for k in range(300)]
        self.runs(xml_plan(lanes, chunks=300, sizes=(300, 300, 300)))

    def test_a_plan_too_large_for_the_scratch_says_so(self):
        plan = self.file(pair(step("s", cnt=9000), step("rrc", cnt=9000), chunks=9000))
        self.weft("run", plan, "--as-written", status=1, says="raise WEFT_SCRATCH_BYTES", WEFT_SCRATCH_BYTES="64K")
        self.weft("run", plan, says=": ok", WEFT_SCRATCH_BYTES="64K")

    def test_random_custom_plans_match_a_simulation(self):
        for seed in range(12):
            self.check_random_plan(random.Random(seed))

    def check_random_plan(self, rng):
        """Each rank's steps are chained by dependencies, in the order in which they are simulated here."""
        ranks, chunks, width = rng.randint(2, 4), 4, rng.choice([1, 5, 300])
        rows = [[rng.randrange(-99, 99) for _ in range(chunks * width)] for _ in range(ranks)]
        memory = [list(row) for row in rows]
        lanes = [[(p, p, []) if p != r else (-1, -1, []) for p in range(ranks)] for r in range(ranks)]
        latest = [(-1, -1)] * ranks

        def add(rank, peer, kind, chunk, count):
            lanes[rank][peer][2].append(step(kind, f"i{chunk}", f"i{chunk}", count, latest[rank], 1))
            latest[rank] = (peer, len(lanes[rank][peer][2]) - 1)

        for _ in range(25):
            (sender, receiver), count, kind = rng.sample(range(ranks), 2), rng.randint(1, 3), rng.choice(["r", "rrc"])
            source, target = (rng.randint(0, chunks - count) for _ in range(2))
            add(sender, receiver, "s", source, count)
            add(receiver, sender, kind, target, count)
            for k in range(count * width):
                kept = memory[receiver][target * width + k] if kind == "rrc" else 0
                memory[receiver][target * width + k] = kept + memory[sender][source * width + k]
        plan = self.file(xml_plan(lanes, "custom", chunks, proto=rng.choice(["Simple", "LL"])))
        self.assertEqual(
            self.output_of(plan, npy(rows, "<i8"), "--blocks", rng.randint(1, 4), WEFT_SLICE_BYTES="256"), memory
        )
        self.weft("run", plan, "--count", 50, "--dtype", "i64", says=": ok")


class Bench(CommandTest):
    def test_a_benchmark_prints_a_row_for_each_size(self):
        rows = [
            json.loads(line)
            for line in self.weft("bench", RING, "--sizes", "1K,8KiB", "--as-written", "--json").splitlines()
        ]
        self.assertEqual([row["bytes"] for row in rows], [1024, 8192])
        expected = {"library": "weft", "collective": "allreduce", "ranks": 4, "plan": "allreduce_ring", "blocks": 1}
        self.assertEqual({key: rows[0][key] for key in expected}, expected)
        self.assertTrue(rows[0]["us"] > 0 and rows[0]["device"])
        self.assertRegex(self.weft("bench", RING, "--sizes", "1k"), r"us +GB/s +blocks +plan\n +1K +\d")
