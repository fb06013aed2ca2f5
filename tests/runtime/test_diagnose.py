"""Jobs that hang or fail, their dumps, and what weft diagnose makes of them."""

import json
import shutil

from helpers import RING, ROOT, CommandTest
from ranks import clients, outcomes, until

WARM = "allreduce:8 broadcast:8:1 "
# The majority is among the ranks that have made the call when it fails.
LAST = WARM + "pause "


class Diagnose(CommandTest):
    def findings(self, *flags):
        return [
            json.loads(line) for line in self.weft("diagnose", "--json", *flags, self.folder / "dumps").splitlines()
        ]

    def dumps(self):
        return list(self.folder.glob("dumps/*.json"))

    def diagnose(self, steps, dumps=4, **settings):
        """Every rank stays until the end, so that none is taken for dead."""
        settings = {"WEFT_DUMP_DIR": str(self.folder / "dumps"), "WEFT_TIMEOUT": "4", **settings}
        with clients(self.folder, [f"{own} await:99" for own in steps], **settings):
            until(lambda: len(self.dumps()) >= dumps)
            return self.findings()

    def expect(self, steps, cause, rank, message, **settings):
        [found] = self.diagnose(steps, **settings)
        self.assertEqual((found["cause"], found["rank"]), (cause, rank), found)
        self.assertIn(message, found["message"])
        self.weft("diagnose", self.folder / "dumps", says=message)
        return found

    def test_a_missing_call_is_named_with_the_step_of_each_lane(self):
        steps = [WARM + "allreduce:4000"] * 3 + [WARM]
        found = self.expect(
            steps,
            "missing",
            3,
            "rank 3 never entered allreduce 3",
            WEFT_PLANS=RING,
            WEFT_PROTOCOL="as-written",
            WEFT_RECORDER="2",
        )
        self.assertRegex(
            found["lanes"][0], r'rank 0 tb 0 step \d \(line \d+\) was waiting for rank 3 in plan "allreduce_ring"'
        )
        self.assertEqual(len(found["lanes"]), 3)

    def test_another_count_is_named_also_on_rank_0(self):
        self.expect(
            [LAST + "allreduce:100"] + [WARM + "allreduce:200"] * 3,
            "count",
            0,
            "rank 0 passed another count to allreduce 3: 100, where",
        )

    def test_another_operator_is_named(self):
        self.expect(["allreduce:8"] * 3 + ["allreduce:8:2"], "argument", 3, "rank 3 passed another operator")

    def test_another_order_of_calls_is_named(self):
        steps = [WARM + "allreduce:8 broadcast:8:1"] * 4
        steps[2] = LAST + "broadcast:8:1 allreduce:8"
        self.expect(steps, "order", 2, "rank 2 made its calls in another order: its call 3 is broadcast")

    def test_another_order_within_a_group_is_no_other_count(self):
        steps = ["group allreduce:8 allreduce:9 end"] * 3 + ["group allreduce:9 allreduce:8 end"]
        self.expect(steps, "order", 3, "another order")

    def test_another_order_of_communicators_is_named(self):
        found = self.diagnose(["second allreduce:8", "second switch allreduce:8"])
        self.assertEqual(sorted((each["cause"], each["rank"]) for each in found), [("order", 0), ("order", 1)])

    def test_a_dead_rank_is_named(self):
        steps = [WARM + f"mark:{rank} allreduce:8" for rank in range(4)]
        steps[1] = WARM + "await:0 await:2 await:3 signal:9"
        self.expect(steps, "dead", 1, "rank 1 died", dumps=3)

    def test_killing_a_job_that_hangs_does_not_hide_the_cause(self):
        for victim in [0, 2]:
            shutil.rmtree(self.folder / "dumps", ignore_errors=True)
            steps = [WARM + "allreduce:8 await:9"] * 2 + [WARM + "await:9"]
            with clients(self.folder, steps, WEFT_DUMP_DIR=str(self.folder / "dumps"), WEFT_TIMEOUT="4") as ranks:
                until(lambda: len(self.dumps()) == 3 and sum('"stall"' in p.read_text() for p in self.dumps()) == 2)
                ranks[victim].kill()
                until(lambda: sum('"death"' in path.read_text() for path in self.dumps()) == 2)
                self.assertEqual(self.findings()[0]["message"], "rank 2 never entered allreduce 3")

    def test_a_stopped_rank_is_named(self):
        self.expect([WARM + "allreduce:8", WARM + "signal:19"], "stopped", 1, "rank 1 stopped responding", dumps=1)

    def test_a_missing_send_is_named_and_not_the_rank_that_waits_for_it(self):
        steps = ["receive:8:1", "receive:8:2 send:8:0", ""]
        self.expect(steps, "missing", 2, "rank 2 never entered its send 1 to rank 1", dumps=3)

    def test_another_count_in_a_receive_is_named(self):
        self.expect(["send:8:1", "receive:9:0"], "count", 1, "another count to its receive 1 from rank 0", dumps=2)

    def test_a_running_job_dumps_when_asked(self):
        with clients(self.folder, [WARM + "mark:1 await:2"] * 2, WEFT_DUMP_DIR=str(self.folder / "dumps")):
            until(lambda: list(self.folder.glob("*/mark1")))
            self.weft("diagnose", "--ask", self.folder / "dumps", status=None)
            until(lambda: len(self.dumps()) == 2)
            self.assertEqual([(each["cause"], each["dumps"]) for each in self.findings()], [("none", 2)])

    def test_asking_in_a_mistyped_folder_is_refused_and_leaves_nothing(self):
        mistyped = self.folder / "dmups"
        self.weft("diagnose", "--ask", mistyped, status=2, says=f"there is no folder {mistyped}")
        self.weft("diagnose", "--ask", status=2, says=f"there is no folder {mistyped}", WEFT_DUMP_DIR=str(mistyped))
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_an_abort_dumps_where_a_folder_is_named(self):
        self.expect([WARM + "await:1 abort", WARM + "mark:1"], "aborted", 0, "rank 0 aborted", dumps=2)

    def test_a_timeout_dumps_all_ranks(self):
        settings = {"WEFT_DUMP_DIR": str(self.folder / "dumps"), "WEFT_TIMEOUT": "3", "WEFT_DEADLINE": "fail"}
        with clients(self.folder, ["allreduce:8", "await:1"], **settings) as ranks:
            self.assertIn("allreduce failed 6", outcomes(ranks[:1])[0][0])
            until(lambda: len(self.dumps()) == 2)
        self.assertEqual(self.findings()[0]["message"], "rank 1 never entered allreduce 1")


class Dumps(CommandTest):
    def setUp(self):
        super().setUp()
        self.samples = {path.name: path.read_text() for path in ROOT.glob("tests/compat/dumps/*.json")}

    def diagnose(self, change, **expected):
        for name, text in self.samples.items():
            self.file(change(text), name)
        return self.weft("diagnose", self.folder, **expected)

    def test_dumps_read_alike_however_they_were_saved(self):
        clean = self.diagnose(str, says="rank 1 never entered allreduce 3")
        self.file('{"format": "another"}', "other.json")
        for encoding in ["utf-8-sig", "utf-16"]:
            changed = self.diagnose(
                lambda text, e=encoding: json.dumps(json.loads(text), indent="\t", sort_keys=True)
                .replace("\n", "\r\n")
                .encode(e)
            )
            self.assertEqual(changed, clean)

    def test_a_bad_dump_is_refused_with_its_cause(self):
        for old, new, words in [
            ('"version": 1', '"version": 2', "of version 2"),
            ('"ranks": 2', '"ranks": 9999', "cannot have 9999"),
            ('"i32"', '"i33"', "a type"),
            ("}\n", "", "line "),
        ]:
            self.diagnose(lambda text, old=old, new=new: text.replace(old, new), status=2, says=words)

    def test_a_name_stays_text(self):
        self.assertNotIn("\x1b", self.diagnose(lambda text: text.replace('"name": ""', '"name": "\\u001b[2J"')))

    def test_a_folder_without_dumps_is_an_error(self):
        self.weft("diagnose", self.folder, status=2, says="holds no dump")
        self.weft("diagnose", self.folder / "absent", status=2, says="cannot open")
