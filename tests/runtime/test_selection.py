"""Which plan a call gets, and the reasons that `weft explain` gives."""

from helpers import PAIR_SUM, ROOT, CommandTest

PLANS = str(ROOT / "plans")


def ranged(name, least, most):
    return PAIR_SUM.replace('name="test"', f'name="{name}" minBytes="{least}" maxBytes="{most}"')


class Selection(CommandTest):
    def explain(self, *flags, ranks=2, collective="allreduce", placement="in-place", **settings):
        lines = self.weft(
            "explain", "--collective", collective, "--ranks", ranks, "--placement", placement, *flags, **settings
        )
        return [line.replace(f"{self.folder}/", "").replace(f"{PLANS}/", "").strip() for line in lines.splitlines()]

    def test_both_ends_of_a_range_are_inside_it_and_zero_is_no_end(self):
        plans = self.file(ranged("small", 64, 128), "a.xml") + ":" + self.file(ranged("large", 130, 0), "b.xml")
        for size, chosen, reason in [
            (63, "built-in", "not a.xml: it is for at least 64 bytes"),
            (64, "a.xml", "not b.xml: it is for at least 130 bytes"),
            (128, "a.xml", "not b.xml: it is for at least 130 bytes"),
            (129, "built-in", "not a.xml: it is for at most 128 bytes"),
            (130, "b.xml", "not a.xml: it is for at most 128 bytes"),
            (2**40, "b.xml", "not a.xml: it is for at most 128 bytes"),
        ]:
            lines = self.explain("--size", size, "--dtype", "u8", WEFT_PLANS=plans)
            self.assertIn(f"{size} bytes on 2 ranks, in place: {chosen}", lines[0])
            self.assertEqual(lines[1], reason)

    def test_collective_ranks_placement_and_root_must_fit(self):
        chain = f"{PLANS}/broadcast_chain.4.xml"
        self.assertTrue(
            self.explain(chain, ranks=4, collective="broadcast")[0].endswith("root 0: broadcast_chain.4.xml")
        )
        for flags, call, reason in [
            ([], {"ranks": 4, "collective": "reduce"}, "its collective is broadcast"),
            ([], {"ranks": 5, "collective": "broadcast"}, "it is for 4 ranks"),
            ([], {"ranks": 4, "collective": "broadcast", "placement": "out-of-place"}, "it serves only in-place calls"),
            (["--root", 1], {"ranks": 4, "collective": "broadcast"}, "its root is rank 0"),
        ]:
            lines = self.explain(chain, *flags, **call)
            self.assertIn("built-in", lines[0])
            self.assertEqual(lines[1], f"not broadcast_chain.4.xml: {reason}")

    def test_batch_invariance_passes_over_a_plan_with_another_order_of_sums(self):
        plans = [f"{PLANS}/allreduce_ring.4.xml", f"{PLANS}/allreduce_switch.4.json"]
        self.assertTrue(self.explain(*plans, ranks=4)[0].endswith("allreduce_ring.4.xml"))
        chosen, passed_over = self.explain(*plans, ranks=4, WEFT_BATCH_INVARIANT="1")
        self.assertTrue(chosen.endswith("allreduce_switch.4.json"))
        self.assertIn("not allreduce_ring.4.xml: it does not add the ranks in their order", passed_over)
        self.weft("run", plans[0], status=2, says="not batch-invariant", WEFT_BATCH_INVARIANT="1")

    def test_the_size_of_an_allgather_is_its_output(self):
        self.assertIn("allgather of 160 bytes", self.explain("--count", 10, ranks=4, collective="allgather")[0])

    def test_settings_are_tried_in_order_and_folders_by_name(self):
        files = [self.file(ranged(name, 0, 0), f"{name}.xml") for name in "cba"]
        self.file("not a plan", "notes.txt")
        self.assertTrue(self.explain(MSCCL_ALGO_DIR=str(self.folder))[0].endswith("a.xml"))
        self.assertTrue(
            self.explain(MSCCL_ALGO_DIR=str(self.folder), MSCCL_XML_FILES=":".join(files))[0].endswith("c.xml")
        )
        lines = self.explain(WEFT_PLANS=files[1], MSCCL_XML_FILES=files[0])
        self.assertTrue(lines[0].endswith("b.xml"))
        self.assertEqual(lines[1], "not c.xml: it fits, but an earlier plan does too")

    def test_a_named_plan_that_does_not_load_is_an_error(self):
        call = ["run", "--collective", "allreduce", "--ranks", 2]
        self.weft(*call, status=2, says="holds no .xml or .json", MSCCL_ALGO_DIR=str(self.folder))
        self.weft(*call, status=2, says="WEFT_PLANS: cannot open absent.xml", WEFT_PLANS="absent.xml")
        self.weft(
            *call,
            status=1,
            says="plan:11: error: postcondition",
            MSCCL_XML_FILES=self.file(PAIR_SUM.replace("rrc", "r")),
        )

    def test_a_run_uses_the_choice_and_can_log_it_or_refuse_to_fall_back(self):
        call = ["run", "--collective", "allreduce", "--size", "1K", "--ranks"]
        self.weft(*call, 4, says="allreduce_packets: allreduce on 4 ranks, out-of-place", WEFT_PLANS=PLANS)
        self.weft(*call, 3, says="weft: allreduce of 1024 bytes on 3 ranks, in place: built-in", WEFT_LOG="selection")
        self.weft(*call, 3, status=1, says="strict selection forbids", WEFT_PLANS=PLANS, WEFT_STRICT="1")
        self.weft(*call, 6, "--algorithm", "two-level", says="two-level allreduce", WEFT_PLANS=PLANS)
        self.weft(*call, 6, "--algorithm", "pairwise", status=2, says="there is no pairwise allreduce")

    def test_hosts_change_the_choice(self):
        call = {"ranks": 24, "collective": "allgather"}
        self.assertNotIn("hierarchical", self.explain("--size", "64M", **call)[0])
        self.assertIn("built-in hierarchical", self.explain("--size", "64M", "--host-ranks", 8, **call)[0])
        [line] = self.explain("--size", "64M", "--host-ranks", 8, ranks=24, WEFT_BATCH_INVARIANT="1")
        self.assertIn("built-in two-shot", line)

    def test_a_first_call_can_be_compiled_without_a_job(self):
        call = ["explain", "--collective", "allreduce", "--size", "64M", "--compile", "--host-ranks", 4, "--ranks"]
        said = self.weft(*call, 11, says='bytecode of plan "hierarchical allreduce", out-of-place', WEFT_LOG="bytecode")
        self.assertRegex(said, r"\nfirst call, out-of-place: \d+\.\d\d s of processor time, \d+ MB of memory\n$")
        self.weft(*call, 11, status=1, says="strict selection forbids", WEFT_STRICT="1")
        self.weft(*call, 16385, status=2, says="--ranks")

    def test_a_first_call_compiles_for_more_ranks_than_a_job_can_have(self):
        call = ["explain", "--size", "1G", "--compile", "--host-ranks", 8, "--collective"]
        for collective in ["allreduce", "allgather", "reducescatter", "alltoall"]:
            said = self.weft(*call, collective, "--ranks", 16384, says="a job of 16384 ranks cannot run yet")
            self.assertRegex(said, r"built-in \w+, in offsets\n.*\nfirst call, out-of-place: ")
        self.weft(*call, "broadcast", "--ranks", 1032, says="first call, out-of-place")

        said = self.weft(
            *call, "allgather", "--ranks", 264, says="in offsets on a grid of 33 by 8", WEFT_LOG="bytecode"
        )
        self.assertNotIn("cannot run", said)
        self.weft("explain", "--collective", "allgather", "--ranks", 1025, status=2, says="give a --host-ranks")
