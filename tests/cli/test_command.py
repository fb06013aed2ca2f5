"""Usage, exit statuses and output of the command."""

import json

from helpers import PAIR_SUM, RING, ROOT, CommandTest


class Usage(CommandTest):
    def test_wrong_usage_is_status_2_and_names_the_cause(self):
        for arguments, says in [
            ([], "usage"),
            (["chek"], "no command"),
            (["check"], "at least one plan"),
            (["check", "--size", "1", RING], "does not take --size"),
            (["check", "absent.xml"], "cannot open absent.xml"),
            (["run", "absent.xml"], "cannot open absent.xml"),
            (["run", RING, "--size"], "needs a value"),
            (["run", RING, "--size", "1X"], "whole number"),
            (["run", RING, "--size", "3"], "too small"),
            (["run", RING, "--count", "-1"], "whole number"),
            (["run", RING, "--count", "9000000000000000000"], "too large"),
            (["run", RING, "--size", "1K", "--count", "1"], "not both"),
            (["run", RING, "--dtype", "f128"], "e4m3 or e5m2"),
            (["run", RING, "--blocks", "0"], "from 1"),
            (["run", RING, "--timeout", "nan"], "seconds"),
            (["run", RING, "--input", "x.npy"], "go together"),
            (["bench", RING, "--sizes", "1K,,2K"], "--sizes"),
        ]:
            self.weft(*arguments, status=2, says=says)
        self.weft("run", RING, status=2, says="WEFT_BLOCKS", WEFT_BLOCKS="many")

    def test_help_and_version_succeed(self):
        self.weft("--help", says="bench")
        self.weft("run", "--help", says="--dtype")
        self.assertRegex(self.weft("--version"), r"^weft \d+\.\d+\.\d+\n$")

    def test_a_missing_back_end_is_an_error_and_the_default_is_the_cpu(self):
        hidden = {"CUDA_VISIBLE_DEVICES": "", "WEFT_BACKEND": "auto"}
        self.weft("run", RING, "--backend", "cuda", status=1, says="cuda back end is missing", **hidden)
        self.weft("run", RING, says="on CPU", **hidden)
        listed = self.weft("info", status=1, says="cuda back end is missing", **hidden | {"WEFT_BACKEND": "cuda"})
        self.assertIn("default back end: none", listed)

    def test_two_levels_follow_the_ranks_of_a_host(self):
        flags = ["--collective", "allreduce", "--algorithm", "two-level", "--ranks", 6, "--count", 60]
        self.weft("run", *flags, "--host-ranks", 2, says=": ok")
        self.weft("run", *flags, "--host-ranks", 7, status=2, says="--host-ranks")

    def test_printing_the_passes_keeps_the_other_logs(self):
        flags = ["--collective", "allreduce", "--ranks", 2, "--count", 8, "--print-ir"]
        for says in ["after reading:", "weft: allreduce of 32 bytes"]:
            self.weft("run", *flags, says=says, WEFT_LOG="selection")

    def test_a_fault_in_a_topology_names_its_file_and_keeps_its_lines(self):
        link = {"from": 0, "to": 7, "us": 1, "gb_per_s": 1}
        topology = json.dumps({"weft_topology": 1, "name": "box", "ranks": 2, "links": [link]})
        for text, says in [(topology, "t.json:1:/links/0/to"), (topology, "\n     1 | "), ("[1]", "the file must be")]:
            self.weft("simulate", RING, "--topology", self.file(text, "t.json"), status=None, says=says)

    def test_messages_name_what_is_there(self):
        by_cell = [{"from": "i[0]", "to": "s[0]", "by": "cell"}, {"from": "s[0]", "to": "o[0]", "by": "cell"}]

        def lanes(*steps):
            listed = [{"rank": 0, "steps": each} for each in steps]
            return self.file(json.dumps({"weft": 1, "collective": "allreduce", "ranks": 1, "lanes": listed}))

        self.weft("check", lanes(by_cell[:1], by_cell[1:]), status=1, says="help: put an empty step")
        self.weft("check", lanes([by_cell[0], {}], [{"after": [[0, 1]]}, by_cell[1]]), says="valid")
        self.weft("check", lanes([{"after": [[0, "x"]]}]), status=1, says='element 1 of element 0 of "after"')
        self.weft("check", self.file(bytes(100)), status=1, says="neither MSCCL XML")
        said = self.weft("check", "--json", ROOT / "plans/allreduce_direct.4.json", status=1, WEFT_MAX_RANKS="1")
        self.assertIsNone(json.loads(said)["diagnostics"][0].get("rank"))

    def test_check_goes_on_after_a_bad_file_and_gives_the_worst_status(self):
        wrong = self.file(PAIR_SUM.replace("rrc", "r"))
        reports = self.weft("check", "--json", wrong, RING, status=1).splitlines()
        self.assertEqual([json.loads(line)["valid"] for line in reports], [False, True])
        self.weft("check", "absent.xml", wrong, RING, status=2, says="valid: allreduce on 4 ranks")
        self.weft("run", wrong, status=1, says="error: postcondition")

    def test_a_plans_text_cannot_control_the_terminal(self):
        plan = (ROOT / "plans/allreduce_direct.4.json").read_text().replace("allreduce_direct", "a\\u001b[2Jb")
        self.assertIn("a?[2Jb", self.weft("run", self.file(plan)))

    def test_a_file_name_that_is_not_utf8_still_gives_json(self):
        self.assertTrue(json.loads(self.weft("check", "--json", self.file(PAIR_SUM, "é\udcff")))["file"].endswith("é?"))

    def test_info_lists_the_cpu_and_the_docs_hold_every_setting(self):
        facts = json.loads(self.weft("info", "--json", WEFT_CPU_PATH="portable"))
        self.assertIn("portable", facts["backends"]["cpu"]["devices"][0]["name"])
        for name in facts["settings"]:
            self.weft("info", says=name)
            page = "plans" if name.startswith("WEFT_MAX_") else "settings"
            self.assertTrue(f"`{name}`" in (ROOT / f"docs/{page}.md").read_text(), name)

    def test_every_shipped_plan_is_valid_and_listed(self):
        for plan in [*ROOT.glob("plans/*.*.*"), *ROOT.glob("plans/moves/*"), *ROOT.glob("plans/lanes/*")]:
            self.verdict(plan.read_text(), "valid")
            self.assertIn(plan.name, (ROOT / "plans/README.md").read_text())
