"""WEFT_LOG=bytecode prints each program when it is compiled."""

import os
import re
import subprocess

from helpers import ROOT, WEFT, CommandTest

DIRECT = str(ROOT / "plans/allreduce_direct.4.json")


class Disassembly(CommandTest):
    def log_of(self, topics, *flags):
        command = [WEFT, "run", DIRECT, "--count", "4096", "--blocks", "1", "--repeat", "3", *flags]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"WEFT_LOG": topics})
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("credit", done.stdout)
        return done.stderr

    def test_a_program_is_printed_once_for_all_ranks_and_calls(self):
        log = self.log_of("bytecode", "--protocol", "bulk")
        self.assertEqual(
            re.findall(r"(?m)^bytecode.*", log),
            ['bytecode of plan "allreduce_direct", in-place, in bulk, for shared buffers:'],
        )
        self.assertEqual(re.findall(r"(?m)^rank (\d).*, unordered_direct$", log), ["0", "1", "2", "3"])
        self.assertEqual(re.findall(r"(?m)^ +\d+  (\w+)", log), ["credit", "move", "signal", "wait", "end"] * 4)

    def test_ranks_in_processes_print_it_once_too(self):
        log = self.log_of("bytecode", "--ranks-as", "processes", "--transport", "tcp")
        self.assertEqual(log.count("bytecode of plan"), 1)
        self.assertIn("  send r0.scratch[", log)
        self.assertNotIn("no_proxy", log)

    def test_it_is_a_topic_of_its_own(self):
        self.assertNotIn("bytecode of plan", self.log_of("compiler"))
        self.assertNotIn("after reading", self.log_of("bytecode"))
        both = self.log_of("compiler,bytecode")
        self.assertLess(both.index("after add_credits"), both.index("bytecode of plan"))
