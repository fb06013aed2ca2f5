"""MSCCL++ JSON: its text, its memory model, and each kind of fault."""

import json

from helpers import NOP, PULL_SUM, CommandTest, control, handshake, json_plan, move

GOOD = json_plan([PULL_SUM])


def semaphore(name):
    return {"name": f"sem_{name}", "semaphore_ids": [0]}


def pipeline(*ops, unit=1024):
    return {"name": "pipeline", "iter_context": {"unit_size": unit, "num_chunks": 1}, "ops": list(ops)}


def barrier(count):
    return {"name": "barrier", "barrier_id": 3, "num_threadblocks": count}


class Text(CommandTest):
    def test_a_file_reads_the_same_however_it_was_saved(self):
        tidy = json.dumps(json.loads(GOOD) | {"max_message_size": 2**64 - 1, "note": []}, indent="\t", sort_keys=True)
        for text in [
            tidy.replace("\n", "\r\n"),
            tidy.encode("utf-8-sig"),
            tidy.encode("utf-16"),
            tidy.replace("rre", "RRE"),
        ]:
            self.verdict(text, "valid")

    def test_malformed_json_gets_a_line_and_other_faults_a_pointer(self):
        self.assertEqual(self.verdict('{\n"name":\n}', "invalid:syntax", "malformed JSON")["line"], 3)
        found = self.verdict(json_plan([[NOP], [NOP, pipeline(NOP, move("copy", "i0", "o1"))]]), "invalid:bounds")
        self.assertEqual(found["pointer"], "/gpus/0/threadblocks/1/ops/1/ops/1/dst_buff/0")
        self.assertEqual([found[key] for key in ["rank", "lane", "step", "inner_step"]], [0, 1, 1, 1])

    def test_the_older_dialect_is_named(self):
        self.verdict(GOOD.replace("input_chunks", "inputChunks"), "invalid:syntax", "older dialect")

    def test_malformed_structure_is_syntax(self):
        for plan, says in [
            (GOOD.replace('"inplace": false', '"inplace": 0'), "true or false"),
            (GOOD.replace('"id": 1', '"id": 2'), "position 1"),
            (GOOD.replace('"size": 1', '"size": 1.5'), "integer"),
            (json_plan([[{"name": "glre"}]]), "no op named"),
            (json_plan([[7]]), "an object"),
            (json_plan([[move("pws", "i0", "O0")]]), "memory channel"),
            (json_plan([[move("copy", "i0 i0", "o0")]]), "takes 1"),
            (json_plan([[move("put", "i0 i0", "O0", "port")]]), "as many"),
            (json_plan([[move("cpkt", "i0", "o0")]]), "scratch"),
            (json_plan([[pipeline(pipeline())]]), "another"),
            (json_plan([PULL_SUM], sizes=(1, 2, 0)), "do not fit"),
        ]:
            self.verdict(plan, "invalid:syntax", says)

    def test_indices_out_of_range_are_bounds(self):
        for plan in [
            json_plan([[move("copy", "i0", "s0:2")]]),
            json_plan([[move("copy", "i0", "o0", group=(2, 2))]]),
            json_plan([[move("cpkt", "i0", "s1")]], protocol="Simple"),
            json_plan([[semaphore("release")]]),
            GOOD.replace('"connected_to": [1]', '"connected_to": [2]'),
            GOOD.replace('"access_channel_types": ["memory", "port"]', '"access_channel_types": ["port"]'),
        ]:
            self.verdict(plan, "invalid:bounds")

    def test_huge_declared_counts_are_refused_at_once(self):
        self.verdict(json_plan([[]], sizes=(2**31, 2**31, 0)), "invalid:limit")
        self.verdict(json_plan([[pipeline(NOP, unit=1), pipeline(NOP, unit=2**31)]]), "invalid:limit")


class Order(CommandTest):
    def test_counts_of_signals_and_barriers_must_match(self):
        self.verdict(json_plan([[*PULL_SUM, control("signal")]]), "invalid:unmatched", "3 signals but 2 waits")
        self.verdict(json_plan([[*PULL_SUM, barrier(2)]]), "invalid:unmatched", "1 use it")
        self.verdict(json_plan([[*PULL_SUM, barrier(2)], [barrier(2)] * 3]), "invalid:unmatched", "equally often")

    def test_waiting_first_or_polling_nothing_is_a_deadlock(self):
        self.verdict(json_plan([[control("wait"), control("signal")]]), "invalid:deadlock", "cycle")
        self.verdict(json_plan([[move("upkt", "s1", "o0")]]), "invalid:deadlock", "packet s[1], which nothing writes")

    def test_a_peers_buffer_needs_both_handshakes(self):
        self.runs(GOOD)
        self.verdict(json_plan([PULL_SUM[4:]]), "invalid:race", "start of rank")
        self.verdict(json_plan([PULL_SUM[:5]]), "invalid:race", "end of rank")
        self.verdict(json_plan([PULL_SUM[:3] + PULL_SUM[4:]]), "invalid:race")

    def test_ops_are_ordered_only_where_one_thread_does_both(self):
        def alone(*ops):
            return json_plan([list(ops)], "test", (2, 2, 4))

        self.runs(alone(move("copy", "i0:2", "s2:2"), move("copy", "s2", "o0")), "fragment", "states no result")
        self.verdict(alone(move("copy", "i0:2", "s2:2"), move("copy", "s3", "o0")), "fragment", "nothing orders")
        self.verdict(alone(move("copy", "i0", "o0"), move("cpkt", "o0", "s0")), "fragment", "nothing orders")
        self.weft("run", self.folder / "plan", status=1, says="cannot run")

    def test_plain_and_packet_scratch_may_not_overlap(self):
        self.verdict(
            json_plan([[*PULL_SUM, move("cpkt", "i0", "s0"), move("copy", "i0", "s1")]]), "invalid:race", "both ways"
        )

    def test_unwritten_and_wrong_data_are_found(self):
        self.verdict(json_plan([[move("re", "i0 s0", "o0")]]), "invalid:uninitialized")
        half = [*handshake(), move("rre", "i0 I0", "o0", group=(0, 2)), *handshake()]
        self.verdict(json_plan([half]), "invalid:postcondition", "holding nothing")

    def test_groups_pipelines_and_semaphores_run(self):
        fetch = pipeline(move("get", "I0", "s0"), NOP, semaphore("release"))
        add = pipeline(semaphore("acquire"), NOP, move("re", "i0 s0", "o0"))
        self.runs(json_plan([[*handshake(), fetch, *handshake()], [add]], semaphores=[0]))
        self.verdict(json_plan([[*handshake(), fetch, *handshake()], [add]], semaphores=[1]), "invalid:race")
        thirds = [[barrier(3), move("rre", "i0:2 I0:2", "o0:2", group=(t, 3)), barrier(3)] for t in range(3)]
        self.runs(json_plan([[*handshake(), *thirds[0], *handshake()], *thirds[1:]], sizes=(2, 2, 0)))

    def test_a_stated_operator_binds_the_call(self):
        largest = self.file(GOOD.replace('"name": "rre"', '"name": "rre", "reduce_op": "max"'), "max")
        self.weft("run", largest, says="f32 max")
        self.weft("run", largest, "--op", "sum", status=2, says="reduces by max")
        self.verdict(
            GOOD.replace('"name": "rre"', '"name": "rre", "reduce_op": "max"', 1),
            "invalid:postcondition",
            "one operator",
        )


class Debatable(CommandTest):
    """Each plan fails one strict rule, is accepted with a warning, and runs right."""

    def test_a_write_published_without_a_fence(self):
        self.runs(
            json_plan([[*handshake(), move("put", "i0", "O0"), *handshake("rlx")]], "sendrecv"),
            "debatable:race",
            "relaxed",
        )

    def test_a_port_that_is_never_flushed(self):
        ops = [*handshake(), move("pws", "i0", "O0", "port"), control("wait", "port")]
        self.runs(json_plan([ops], "sendrecv"), "debatable:race", "never flushed")
        self.runs(json_plan([[*ops, control("flush", "port")]], "sendrecv"))

    def test_scratch_that_the_next_call_overwrites(self):
        ops = [move("ppkt", "i0", "S0"), move("repkt", "i0 s0", "o0")]
        self.runs(json_plan([ops]), "debatable:race", "when calls follow each other")
        self.runs(json_plan([ops], use_double_scratch_buffer=True))

    def test_a_ring_of_scratch_that_wraps(self):
        fetch = pipeline(move("get", "I0", "s0"), NOP, semaphore("release"))
        add = pipeline(semaphore("acquire"), NOP, move("re", "i0 s0", "o0"))
        plan = json_plan([[*handshake(), fetch, *handshake()], [add]], semaphores=[0], reuse_resources=True)
        self.runs(plan, "debatable:race", "wraps")

    def test_slices_that_agree_only_when_even(self):
        halves = [move("rre", "i0 I0", "o0", group=(t, 2)) for t in range(2)]
        quarters = [move("rre", "i0 I0", "o0", group=(t, 4)) for t in (2, 3)]
        self.runs(
            json_plan([[*handshake(), halves[0], *quarters, *handshake()]]), "debatable:postcondition", "remainders"
        )

    def test_an_input_that_is_changed(self):
        self.runs(json_plan([[*PULL_SUM, move("copy", "o0", "i0")]]), "debatable:postcondition", "i[0]")

    def test_a_chunk_count_of_zero(self):
        ops = [*handshake(), move("get", "I0", "s0"), *handshake(), move("re", "i0 s0", "i0")]
        self.runs(json_plan([ops], sizes=(1, 0, 1), inplace=True), "debatable:syntax", "derived")

    def test_a_semaphore_that_several_blocks_release(self):
        late = [move("copy", "i0", "s1"), NOP, semaphore("release")]
        early = [semaphore("release")]
        take = [semaphore("acquire"), semaphore("acquire"), NOP, move("copy", "s1", "s0")]
        self.runs(json_plan([PULL_SUM, late, early, take], semaphores=[0]))
        first = [move("copy", "i0", "s1"), NOP, semaphore("release")]
        take = [semaphore("acquire"), NOP, move("copy", "s1", "s0"), semaphore("acquire")]
        self.runs(json_plan([[*PULL_SUM, *early], first, take], semaphores=[0]), "debatable:race", "shared counter")
