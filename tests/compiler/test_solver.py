"""The JSON that the solvers of msccl-tools and TACCL save."""

import json

from helpers import CommandTest, npy

EVERYONE = [0, 1, 2]


def solver_plan(chunks, steps, parts=1, key="msccl_type"):
    """A chunk is (address, the rank that has it, those that need it), before it is cut into parts."""
    inputs, outputs = {}, {}
    for address, owner, receivers in chunks:
        pieces = range(address * parts, (address + 1) * parts)
        inputs.setdefault(str(owner), set()).update(pieces)
        for receiver in receivers:
            outputs.setdefault(str(receiver), set()).update(pieces)
    plan = {
        key: "algorithm",
        "name": "test",
        "instance": {"chunks": parts},
        "input_map": inputs,
        "output_map": outputs,
        "steps": [{"rounds": 1, "sends": sends} for sends in steps],
        "collective": {"nodes": 3, "chunks": [{"addr": a, "pre": [pre], "post": post} for a, pre, post in chunks]},
    }
    return json.dumps(plan, default=list, indent=1)


GATHERED = [(rank, rank, EVERYONE) for rank in EVERYONE]
SUMMED = [(0, rank, EVERYONE) for rank in EVERYONE]
RING = [[[rank, (rank + hop) % 3, (rank + hop + 1) % 3] for rank in EVERYONE] for hop in range(2)]
ALLGATHER = solver_plan(GATHERED, RING)


class Solver(CommandTest):
    def computes(self, plan, collective, inputs, outputs):
        self.runs(plan)
        self.assertEqual(json.loads(self.weft("convert", self.file(plan), "--to", "weft"))["collective"], collective)
        self.assertEqual(self.output_of(self.file(plan), npy(inputs)), outputs)

    def test_both_markers_are_read_and_further_fields_of_a_send_are_left_out(self):
        timed = [[[*send, 0.5, 1] for send in sends] for sends in RING]
        for plan in [ALLGATHER, solver_plan(GATHERED, timed, key="sccl_type")]:
            self.computes(plan, "allgather", [[1], [2], [3]], [[1, 2, 3]] * 3)

    def test_chunks_may_be_saved_before_or_after_they_are_cut_into_parts(self):
        halves = [[[2 * a + part, *ends] for a, *ends in sends for part in range(2)] for sends in RING]
        after = json.loads(solver_plan([(a, a // 2, EVERYONE) for a in range(6)], halves)) | {"instance": {"chunks": 2}}
        for plan in [solver_plan(GATHERED, halves, parts=2), json.dumps(after)]:
            self.computes(plan, "allgather", [[1, 2], [3, 4], [5, 6]], [[1, 2, 3, 4, 5, 6]] * 3)

    def test_a_partial_sum_is_added_and_a_whole_one_replaces(self):
        there_and_back = [[[0, 0, 1]], [[0, 1, 2]], [[0, 2, 1]], [[0, 1, 0]]]
        self.computes(solver_plan(SUMMED, there_and_back), "allreduce", [[1], [20], [300]], [[321]] * 3)

    def test_the_sends_of_a_step_see_only_what_earlier_steps_have_left(self):
        all_pairs = [[[0, a, b] for a in EVERYONE for b in EVERYONE if a != b]]
        self.assertEqual(self.output_of(self.file(solver_plan(SUMMED, all_pairs)), npy([[1], [2], [4]])), [[7]] * 3)
        self.verdict(solver_plan(GATHERED, [RING[0] + RING[1]]), "invalid:uninitialized")

    def test_a_chunk_passes_through_a_rank_that_does_not_need_it(self):
        self.runs(
            solver_plan([(0, 0, [2]), (1, 2, [0]), (2, 1, [1])], [[[0, 0, 1], [1, 2, 1]], [[0, 1, 2], [1, 1, 0]]])
        )

    def test_a_missing_or_doubled_term_is_a_wrong_result(self):
        self.verdict(solver_plan(GATHERED, RING[:1]), "invalid:postcondition")
        twice = [[[0, 0, 1], [0, 0, 2]], [[0, 1, 2]], [[0, 2, 0], [0, 2, 1]]]
        self.verdict(solver_plan(SUMMED, twice), "invalid:postcondition")

    def test_a_faulty_send_is_named_by_its_pointer(self):
        for send, verdict in [([3, 0, 1], "bounds"), ([0, 0, 3], "bounds"), ([0, 1, 1], "bounds"), ([0, 1], "syntax")]:
            found = self.verdict(solver_plan(GATHERED, [RING[0], [RING[1][0], send]]), f"invalid:{verdict}")
            self.assertTrue(found["pointer"].startswith("/steps/1/sends/1"), found)

    def test_what_is_no_algorithm_is_refused(self):
        self.verdict(ALLGATHER.replace('"algorithm"', '"topology"'), "invalid:syntax", "topology")
        self.verdict(json.dumps(json.loads(ALLGATHER) | {"input_map": {"7": [0]}}), "invalid:bounds", "input_map")
        self.verdict(json.dumps(json.loads(ALLGATHER) | {"instance": {"chunks": 0}}), "invalid:bounds")
