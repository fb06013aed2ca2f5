"""Each limit, as it stands and as it is set. The times are printed, and not judged."""

import json
import os
import resource
import subprocess
import time

from helpers import NOP, PAIR_SUM, RING, ROOT, SANITIZED, WEFT, CommandTest, json_plan, weft_plan

HUGE = 2**31
COPY = {"from": "0:i[0]", "to": "0:o[0]"}


def cap_memory():
    """A sanitizer reserves far more than that."""
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))


def pipeline(units):
    return {"name": "pipeline", "iter_context": {"unit_size": 1, "num_chunks": units}, "ops": [NOP]}


class Limits(CommandTest):
    def refused(self, path, words="limit", **settings):
        start = time.monotonic()
        done = subprocess.run(
            [WEFT, "check", "--json", path], capture_output=True, env=os.environ | settings, preexec_fn=cap_memory
        )
        report = json.loads(done.stdout)
        self.assertEqual((done.returncode, report.get("verdict")), (1, "invalid:limit"), report)
        self.assertIn(words, report["diagnostics"][0]["message"])
        return time.monotonic() - start

    def test_a_tiny_file_that_declares_too_much_is_refused_under_a_cap_on_memory(self):
        texts = [
            PAIR_SUM.replace(f'{name}="', f'{name}="{HUGE}', 1) for name in ["ngpus", "nchunksperloop", "s_chunks"]
        ]
        texts += [PAIR_SUM.replace('s_chunks="4"', 's_chunks="16000000"')]
        texts += [json_plan([[]], sizes=sizes) for sizes in [(HUGE, HUGE, 0), (1, 1, HUGE), (2**23, 2**23, 0)]]
        texts += [json_plan([[pipeline(units)]]) for units in [HUGE, 2**23]]
        texts += [
            weft_plan(moves=[COPY], **keys)
            for keys in [{"ranks": HUGE}, {"chunks": HUGE}, {"ranks": 2**16, "chunks": 2**20}]
        ]
        texts += [weft_plan(moves=[COPY], collective="alltoall", ranks=2**16)]
        texts += [weft_plan(moves=[COPY | more]) for more in [{"count": HUGE}, {"to": f"0:s[{HUGE}]"}]]
        texts += [weft_plan(moves=[COPY | {"count": 2**21}] * 40, chunks=2**21)]
        times = []
        for number, text in enumerate(texts):
            with self.subTest(number=number):
                times.append(self.refused(self.file(text)))
        print(f"# {len(times)} tiny files were each refused within {max(times):.2f} s")

    def test_a_file_or_stream_that_is_too_large_is_refused_under_that_cap(self):
        path = self.file(PAIR_SUM)
        os.truncate(path, 2**30 + 1)
        times = [self.refused(each, "larger than the limit") for each in [path, "/dev/zero"]]
        print(f"# a large file was refused in {times[0]:.2f} s, and an endless one in {times[1]:.2f} s")

    def test_deep_nesting_is_refused(self):
        self.refused(self.file('{"weft": 1, "name": ' + "[" * 100000), "64 levels of nesting")
        self.refused(self.file(PAIR_SUM.replace("<gpu ", "<a>" * 100000 + "<gpu ", 1)), "64 levels of nesting")
        self.weft("simulate", RING, "--topology", self.file("{" * 99), status=1, says="levels of nesting")

    def test_each_limit_is_set_and_holds_at_its_value(self):
        for name, value in [("FILE_BYTES", os.path.getsize(RING)), ("NESTING", 4), ("RANKS", 4), ("STEPS", 28)]:
            self.weft("run", RING, says=": ok", **{f"WEFT_MAX_{name}": str(value)})
            self.refused(RING, f"limit of {value - 1} ", **{f"WEFT_MAX_{name}": str(value - 1)})
        for path in [RING, ROOT / "plans/allreduce_direct.4.json", ROOT / "plans/moves/allreduce_two_shot.8.json"]:
            for name in ["FILE_BYTES", "NESTING", "RANKS", "CHUNKS", "STEPS", "WORK"]:
                self.refused(path, **{f"WEFT_MAX_{name}": "2"})

    def test_a_sum_whose_terms_double_with_each_move_is_checked_under_a_cap_on_memory(self):
        outputs = ["0:o[0]", "1:o[0]"]
        moves = [{"from": ["0:i[0]", "1:i[0]"], "to": outputs}] + [{"from": outputs, "to": outputs}] * 70
        for collective, verdict in [("custom", "valid"), ("allreduce", "invalid:postcondition")]:
            path = self.file(weft_plan(moves=moves, collective=collective))
            done = subprocess.run([WEFT, "check", "--json", path], capture_output=True, preexec_fn=cap_memory)
            self.assertEqual(json.loads(done.stdout)["verdict"], verdict)

    def test_a_limit_can_be_raised_but_not_to_nonsense(self):
        deep = self.file(PAIR_SUM.replace("<gpu ", "<a>" * 100 + "</a>" * 100 + "<gpu ", 1))
        self.weft("check", deep, says="valid", WEFT_MAX_NESTING="101")
        for value in ["0", "many", "4G"]:
            self.weft("check", RING, status=2, says="WEFT_MAX_STEPS is", WEFT_MAX_STEPS=value)

    def test_the_work_limit_stops_the_verifier_and_spares_built_in_plans(self):
        ring = self.weft("generate", "allreduce", "--algorithm", "ring", "--ranks", 64, "--to", "msccl-xml")
        self.refused(self.file(ring), "100000 units of work", WEFT_MAX_WORK="100000")
        self.weft("run", "--collective", "allreduce", "--ranks", 3, says=": ok", WEFT_MAX_WORK="1", WEFT_MAX_STEPS="1")
