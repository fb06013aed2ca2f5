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
