"""Diagnostics that teach: what they point at, how they fold, and the warnings about plans that are right."""

import json
import re

from helpers import (
    PAIR_SUM,
    PULL_SUM,
    RING,
    RING_TEXT,
    ROOT,
    CommandTest,
    handshake,
    json_plan,
    move,
    pair,
    step,
    weft_plan,
    xml_plan,
)


def edit(text, line, old, new):
    lines = text.split("\n")
    lines[line - 1] = re.sub(old, new, lines[line - 1])
    return "\n".join(lines)


class Diagnostics(CommandTest):
    def all(self, plan, status=1):
        return json.loads(self.weft("check", "--json", self.file(plan), status=status))["diagnostics"]

    def places(self, plan, status=1):
        return [(each["kind"], each["line"]) for each in self.all(plan, status)]

    def test_following_the_help_mends_a_race_whichever_lane_comes_first(self):
        for order in [1, -1]:
            plan = xml_plan(
                [
                    [(1 - r, 1 - r, [step("s"), step("r", target="s0")]), (-1, -1, [step("re", "s0", "i0")])][::order]
                    for r in range(2)
                ]
            )
            for _ in range(4):
                races = [each for each in self.all(plan, None) if each["kind"] == "race" and "s[0]" in each["message"]]
                for found in races[:1]:
                    later, waits, earlier = re.match(r"give line (\d+) (.*), and line (\d+)", found["help"]).groups()
                    plan = edit(plan, int(later), 'depid="-1" deps="-1"', waits)
                    plan = edit(plan, int(earlier), 'hasdep="0"', 'hasdep="1"')
            self.runs(plan)

    def test_each_format_has_its_own_mend(self):
        ops = [move("copy", "i0", "s0"), move("cpkt", "s0", "s1")]
        self.assertIn("put a nop between rank 0 tb 0 op 0 and", self.all(json_plan([ops]))[0]["help"])
        self.assertIn("sem_release after rank 0 tb 0", self.all(json_plan([ops[:1], ops[1:]]))[0]["help"])
        plan = (ROOT / "plans/lanes/allreduce_pair.2.json").read_text().replace(', "after": [[0, 0]]', "")
        self.assertEqual(self.all(plan)[0]["help"], 'add "after": [[0, 0]] to line 6')

    def test_a_deadlock_goes_round_its_cycle(self):
        plan = xml_plan([[((r + 1) % 3, (r - 1) % 3, [step("rrc"), step("s")])] for r in range(3)])
        [found] = self.all(plan)
        waits = [part["message"] for part in found["related"]]
        self.assertEqual([part["rank"] for part in found["related"]], [0, 2, 1])
        self.assertIn("waits for the message of rank 2 tb 0 step 1, which stands behind rank 2 tb 0 step 0", waits[0])

    def test_a_wrong_result_names_the_step_where_it_went_wrong(self):
        ring = RING_TEXT
        line = next(number for number, text in enumerate(ring.split("\n"), 1) if 'type="rrs"' in text)
        [found] = self.all(edit(ring, line, r'srcoff="(\d)"', lambda m: f'srcoff="{(int(m[1]) + 1) % 4}"'))[:1]
        self.assertEqual((found["line"], found["more_chunks"]), (line, 3))
        self.assertIn("does not belong in this sum", found["related"][0]["message"])
        total = {"from": ["0:i[0]", "1:i[0]"], "to": "0:s[0]"}
        onward = [{"from": "0:s[0]", "to": "1:s[0]"}, {"from": "1:s[0]", "to": ["0:o[0]", "1:o[0]"]}]
        for moves, line, says in [
            ([total, {"from": ["0:s[0]", "1:i[0]"], "to": "0:s[0]"}, *onward], 3, "adds i[0] of rank 1 a second time"),
            ([total | {"from": "0:i[0]"}, onward[0], total, onward[1]], 2, "the whole one is made by rank 0 move 2"),
            ([total | {"from": "0:i[0]"}, {"from": "1:i[0]", "to": "0:s[1]"}, *onward], 3, "never joins this sum"),
        ]:
            [found] = self.all(weft_plan(moves=moves))
            self.assertEqual(found["line"], line)
            self.assertIn(says, found["related"][0]["message"])

    def test_independent_faults_are_all_reported_and_their_consequences_are_not(self):
        def four(first, second):
            """Ranks 0 and 1 have nothing to do with 2 and 3."""
            ranks = [[(r ^ 1, r ^ 1, steps) for steps in [first, second][r // 2][:1]] for r in range(4)]
            for r in range(4):
                ranks[r] += [(-1, -1, steps) for steps in [first, second][r // 2][1:]]
            return xml_plan(ranks, "custom")

        cycle, extra = [[step("rrc"), step("s")]], [[step("s"), step("s"), step("rrc")]]
        race, fresh = [[step("s"), step("rrc")], [step("cpy", "i0", "s0")]], [[step("s"), step("rrc", "s1")]]
        for first, second, kinds in [
            (cycle, cycle, ["deadlock"]),
            (race, extra, ["unmatched", "race"]),
            (cycle, fresh, ["deadlock", "uninitialized"]),
            (fresh, race, ["race", "uninitialized"]),
        ]:
            found = self.all(four(first, second))
            self.assertEqual([each["kind"] for each in found], kinds)
        self.assertEqual([each["rank"] for each in self.all(four(cycle, cycle))[0]["also"]], [2])
        moves = [{"from": [f"0:i[{c}]", f"1:i[{c}]"], "to": [f"0:o[{c}]", f"1:o[{c}]"]} for c in range(3)]
        moves[0]["from"][1], moves[2]["from"][1] = "1:s[0]", "1:i[1]"
        self.assertEqual(self.places(weft_plan(moves=moves, chunks=3)), [("uninitialized", 2), ("postcondition", 4)])
        both = edit(edit(PAIR_SUM, 4, 'cnt="1"', 'cnt="x"'), 11, 'dstoff="0"', 'dstoff="5"')
        self.assertEqual(self.places(both), [("syntax", 4), ("bounds", 11)])
        self.assertEqual(self.places(PAIR_SUM[: PAIR_SUM.index(" cnt")]), [("syntax", 4)])

    def test_the_same_fault_on_many_ranks_is_one_diagnostic(self):
        plan = xml_plan([[((r + 1) % 12, (r - 1) % 12, [step("s"), step("rrc", "s0")])] for r in range(12)])
        [found] = self.all(plan)
        self.assertEqual([each["rank"] for each in found["also"]], list(range(1, 12)))
        self.weft("check", self.folder / "plan", status=1, says="the same on 11 more ranks: 1 (line 11), 2 (line 17)")

    def test_a_misspelt_name_gets_a_suggestion(self):
        plan = json_plan([PULL_SUM], use_double_scratch_buffer=True)
        for text, old, new, meant in [
            (PAIR_SUM, '"rrc"', '"copy"', "cpy"),
            (PAIR_SUM, "allreduce", "all_reduce", "allreduce"),
            (PAIR_SUM, "srcoff", "srcof", "srcoff"),
            (PAIR_SUM, "inplace", 'maxbytes="1" inplace', "maxBytes"),
            (PAIR_SUM, "<step", "<stepp", "<step>"),
            (plan, "rlxwait", "rlx_wait", "rlxwait"),
            (plan, '"nop"', '"sync"', "nop"),
            (plan, "src_buff", "src_buf", '"src_buff"'),
            (plan, "allreduce", "alreduce", "allreduce"),
            (plan, "scratch_buffer", "scratch_bufer", '"use_double_scratch_buffer"'),
        ]:
            said = [each["message"] for each in self.all(text.replace(old, new, 1), None)]
            self.assertIn(f"(did you mean {meant}?)", "\n".join(said))
        self.assertNotIn("did you mean", self.all(PAIR_SUM.replace(' i_chunks="1"', ""))[0]["message"])
        self.weft("run", RING, "--dtype", "bf61", status=2, says="did you mean bf16?")

    def test_json_faults_have_the_line_of_their_value_or_op(self):
        for ops, mark, kind in [
            ([move("copy", "i0", "o0") | {"reduce_op": 7}], '"reduce_op": 7', "syntax"),
            ([move("copy", "s1", "o0")], '{\n       "name": "copy"', "uninitialized"),
        ]:
            for ending in ["\n", "\r\n"]:
                text = json.dumps(json.loads(json_plan([ops])), indent=1)
                found = self.all(text.replace("\n", ending))[0]
                self.assertEqual((found["kind"], found["line"]), (kind, text[: text.index(mark)].count("\n") + 1))
                self.assertIn("/gpus/0/threadblocks/0/ops/0", found["pointer"])

    def test_unused_work_needless_waits_and_differing_sums_are_warnings(self):
        self.assertEqual(self.all(RING_TEXT, 0), [])
        self.assertEqual(self.all(json_plan([PULL_SUM]), 0), [])
        self.assertEqual(self.places(pair(step("cpy", "i0", "s0"), step("s"), step("rrc")), 0), [("unused", 4)])
        implied = pair(step("s", publishes=1), step("rrc", after=(0, 0)))
        self.assertEqual(self.places(implied, 0), [("needless-wait", 5)])
        self.assertEqual(
            [each["kind"] for each in self.all(json_plan([[*PULL_SUM, *handshake()]]), 0)], ["needless-wait"]
        )
        for turn, kinds in [(0, []), (1, ["rounding"])]:
            moves = [{"from": [f"{(k + r * turn) % 3}:i[0]" for k in range(3)], "to": f"{r}:o[0]"} for r in range(3)]
            self.assertEqual([each["kind"] for each in self.all(weft_plan(moves=moves, ranks=3), 0)], kinds)
        self.verdict(implied, "valid")
