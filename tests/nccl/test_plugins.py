"""How NCCL's tuner, env and profiler plugins are found and used, and what is said of those that cannot be."""

import os
import subprocess

from helpers import PROGRAMS, RING, WEFT, CommandTest
from ranks import clients, outcomes

FOLDER = PROGRAMS / "tests/plugins"
SETTINGS = {"LD_LIBRARY_PATH": str(FOLDER), "WEFT_TEST_TUNER": "1 2 0"}
ALLREDUCE = ["--collective", "allreduce", "--ranks", "4", "--count", "64"]
# Each kind's newest version, the name of its table, its versions, and what the tests' plugin says when it has run.
KINDS = {
    "tuner": (6, "ncclTunerPlugin", "2 to 6", "Stubborn ends"),
    "profiler": (6, "ncclProfiler", "4 to 6", "Diarist has seen"),
    "env": (2, "ncclEnvPlugin", "1 to 2", "Vault ends"),
}


def variable(kind):
    return f"NCCL_{kind.upper()}_PLUGIN"


class PluginTest(CommandTest):
    def run_weft(self, *arguments, **settings):
        """What a run through weft.h says. It must give right results."""
        environment = os.environ | SETTINGS | {"WEFT_LOG": "errors,transport,selection"} | settings
        done = subprocess.run([WEFT, "run", *(arguments or ALLREDUCE)], env=environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(": ok", done.stdout)
        return done.stderr

    def run_clients(self, *own_settings, steps="allreduce:64", **settings):
        """What each process of a program says in NCCL's place."""
        with clients(
            self.folder, [steps] * len(own_settings), own_settings=own_settings, **SETTINGS | settings
        ) as ranks:
            return [said for said, _ in outcomes(ranks)]


class Finding(PluginTest):
    def test_a_plugin_is_found_by_its_suffix_or_as_the_default_file_unless_it_is_turned_off(self):
        for kind, (newest, _, _, has_run) in KINDS.items():
            self.assertIn(has_run, self.run_weft(**{variable(kind): f"v{newest}"}))
            (self.folder / f"libnccl-{kind}.so").symlink_to(FOLDER / f"libnccl-{kind}-v{newest}.so")
            self.assertIn(has_run, self.run_weft(LD_LIBRARY_PATH=str(self.folder)))
            self.assertNotIn(has_run, self.run_weft(LD_LIBRARY_PATH=str(self.folder), **{variable(kind): "none"}))

    def test_nothing_is_said_where_no_plugin_is_named_or_installed(self):
        self.assertNotIn("plugin", self.run_weft())

    def test_a_plugin_that_is_missing_too_old_or_fails_to_start_is_logged_once_with_its_cause(self):
        for kind, (newest, table, versions, has_run) in KINDS.items():
            too_old = f"v{int(versions[0]) - 1}"
            causes = {
                "absent": f"libnccl-{kind}-absent.so: cannot open",
                too_old: f"{too_old} has no {table} of versions {versions}",
                f"v{newest}": "the plugin .* fails to start, with a system error",
            }
            for value, cause in causes.items():
                said = self.run_weft(
                    WEFT_LOG="errors,transport", WEFT_TEST_PLUGIN_FAULT=kind, **{variable(kind): value}
                )
                self.assertRegex(said, f"the {kind} plugin is passed over: {cause}")
                self.assertEqual(said.count("passed over"), 1)
                self.assertNotIn(has_run, said)

    def test_a_default_file_that_does_not_load_is_logged(self):
        self.file("This is no library. " * 100, "libnccl-tuner.so")
        self.assertRegex(
            self.run_weft(LD_LIBRARY_PATH=str(self.folder)), "passed over: .*libnccl-tuner.so: invalid ELF"
        )

    def test_the_file_of_the_net_plugin_serves_where_no_other_opens(self):
        for kind in ["tuner", "profiler"]:
            files = f"absent,libnccl-{kind}-v6.so"
            self.assertIn(KINDS[kind][3], self.run_weft(NCCL_NET_PLUGIN=files))
            self.assertNotIn(KINDS[kind][3], self.run_weft(NCCL_NET_PLUGIN=files, **{variable(kind): "none"}))
        self.assertIn("the net plugin has no ncclProfiler", self.run_weft(NCCL_NET_PLUGIN="libnccl-profiler-v3.so"))
        self.assertNotIn("passed over", self.run_weft(NCCL_NET_PLUGIN=str(PROGRAMS / "tests/net/libnccl-net-v12.so")))


class Tuners(PluginTest):
    def tuned(self, wishes, *arguments, **settings):
        return self.run_weft(*arguments, **{"NCCL_TUNER_PLUGIN": "v6", "WEFT_TEST_TUNER": wishes} | settings)

    def test_each_version_chooses_the_algorithm_the_protocol_and_the_blocks(self):
        for version in range(2, 7):
            said = self.tuned("0 0 1", *ALLREDUCE, "--blocks", "2", NCCL_TUNER_PLUGIN=f"v{version}")
            self.assertIn("Stubborn starts for 4 ranks on 1 hosts", said)
            self.assertIn("built-in tree, packets, on at most 1 of the blocks, by the tuner plugin", said)
            self.assertEqual(said.count("Stubborn is asked about collective 4 of 256 bytes"), 1)

    def test_a_tuner_hears_of_the_collectives_and_sizes_as_nccl_counts_them(self):
        for number, (name, size) in enumerate({"broadcast": 256, "reduce": 256, "allgather": 1024}.items()):
            said = self.tuned("1 2 0", *ALLREDUCE[2:], "--collective", name)
            self.assertRegex(said, f"(?s)collective {number} of {size} bytes.*built-in ring, bulk, by the tuner plugin")
        self.assertNotIn("is asked", self.tuned("1 2 0", *ALLREDUCE[2:], "--collective", "alltoall"))

    def test_weft_keeps_its_choice_unless_a_cell_that_it_has_offered_changes(self):
        usual = self.run_weft(WEFT_LOG="selection")
        for wishes in ["-1 -1 0", "1 1 0", "4 2 -5"]:
            self.assertEqual(self.tuned(wishes, WEFT_LOG="selection"), usual)
        self.assertEqual(self.tuned("1 2 0", WEFT_LOG="selection", WEFT_TEST_PLUGIN_FAULT="advice"), usual)
        self.assertIn(
            "Stubborn answers a call with a system error", self.tuned("1 2 0", WEFT_TEST_PLUGIN_FAULT="advice")
        )

    def test_the_users_plans_protocol_and_guarantees_outrank_a_tuner(self):
        self.assertNotIn("by the tuner", self.tuned("0 2 0", *ALLREDUCE, "--placement", "in-place", WEFT_PLANS=RING))
        self.assertNotIn("by the tuner", self.tuned("1 2 0", WEFT_BATCH_INVARIANT="1"))
        self.assertIn("built-in ring, packets, by the tuner", self.tuned("1 0 0", WEFT_PROTOCOL="packets"))
        self.assertNotIn("by the tuner", self.tuned("1 2 0", WEFT_PROTOCOL="packets"))

    def test_explain_shows_the_advice(self):
        self.weft("explain", *ALLREDUCE[:4], says="ring, bulk, by the tuner plugin", NCCL_TUNER_PLUGIN="v6", **SETTINGS)

    def test_a_tuner_serves_processes_on_several_hosts(self):
        hosts = [{"NCCL_HOSTID": name} for name in "aab"]
        said = self.run_clients(*hosts, NCCL_TUNER_PLUGIN="v5", NCCL_DEBUG="INFO", NCCL_NET="Socket")[0]
        self.assertRegex(said, '(?s)3 ranks on 2 hosts.*runs plan "ring allreduce".*allreduce 6')

    def test_no_rank_takes_advice_unless_all_have_the_tuner(self):
        first, second = self.run_clients({}, {"WEFT_TEST_PLUGIN_FAULT": "tuner"}, NCCL_TUNER_PLUGIN="v6")
        self.assertRegex(first, "(?s)passed over: all ranks must choose alike, and rank 1 has none.*allreduce 3")
        self.assertNotIn("ring allreduce", first)
        self.assertRegex(second, "(?s)fails to start.*allreduce 3")

    def test_ranks_whose_tuners_give_different_advice_get_an_error(self):
        for other in ["1 0 0", "1 2 1"]:
            for said in self.run_clients({}, {"WEFT_TEST_TUNER": other}, NCCL_TUNER_PLUGIN="v6", WEFT_BLOCKS="2"):
                self.assertRegex(said, "allreduce failed 5 .*disagree")


class Variables(PluginTest):
    def test_each_version_of_an_env_plugin_gives_the_variables_in_place_of_the_environment(self):
        given = {"WEFT_TEST_ENV_NCCL_DEBUG": "INFO", "WEFT_TEST_ENV_NCCL_IB_TC": "5", "NCCL_IB_SL": "3"}
        given |= {"WEFT_TEST_ENV_NCCL_SOCKET_IFNAME": "lo", "WEFT_TEST_ENV_NCCL_HOSTID": "first"}
        for version in [1, 2]:
            said = self.run_clients(given, NCCL_ENV_PLUGIN=f"v{version}")[0]
            self.assertRegex(said, "(?s)^Vault starts for 2.30.3\n.*allreduce 1.*Vault ends\n$")
            for taken in ["WEFT_IB_TRAFFIC_CLASS=5", "WEFT_HOST_ID=first"]:
                self.assertIn(f"is taken as {taken}\n", said)
            self.assertNotIn("WEFT_IB_SERVICE_LEVEL", said)

    def test_an_env_plugin_names_the_other_plugins(self):
        said = self.run_weft(NCCL_ENV_PLUGIN="v2", WEFT_TEST_ENV_NCCL_TUNER_PLUGIN="v4", NCCL_PROFILER_PLUGIN="v6")
        self.assertIn("the tuner plugin Stubborn, of version 4, has started", said)
        self.assertNotIn("Diarist", said)

    def test_the_environment_counts_if_the_env_plugin_fails(self):
        said = self.run_clients({"NCCL_DEBUG": "INFO"}, NCCL_ENV_PLUGIN="v2", WEFT_TEST_PLUGIN_FAULT="env")[0]
        self.assertRegex(said, "(?s)the env plugin is passed over.*NCCL_SOCKET_IFNAME is taken as.*allreduce 1")

    def test_a_configuration_file_may_name_plugins(self):
        path = self.file("NCCL_TUNER_PLUGIN=v3\nNCCL_DEBUG=INFO\nNCCL_TUNER_CONFIG_FILE=mine\n", "nccl.conf")
        said = self.run_clients({"NCCL_CONF_FILE": path})[0]
        self.assertIn("Stubborn, of version 3, has started", said)
        self.assertIn("NCCL_TUNER_CONFIG_FILE=mine has no effect, unless a plugin reads it", said)
        self.assertNotIn("NCCL_TUNER_PLUGIN", said)

    def test_exec_leaves_the_configuration_file_to_the_library(self):
        """A pipe can be read only once."""
        self.weft("exec", "--", "cat", stdin="NCCL_DEBUG=WARN\n", says="NCCL_DEBUG=WARN", NCCL_CONF_FILE="/dev/stdin")

    def test_a_program_that_uses_weft_directly_logs_its_calls_under_exec(self):
        self.weft("exec", "--", WEFT, "run", *ALLREDUCE, says="allreduce of 64 elements runs plan")


class Profilers(PluginTest):
    def test_a_profiler_sees_the_calls_of_a_program_in_nccls_place(self):
        hosts = [{"NCCL_HOSTID": name} for name in "ab"]
        said = self.run_clients(*hosts, NCCL_PROFILER_PLUGIN="v4", NCCL_DEBUG="INFO", NCCL_NET="Socket")[1]
        self.assertRegex(said, "(?s)Diarist starts for rank 1 of 2 on 2 hosts.*Diarist has seen 3 events of rank 1")

    def test_a_trace_leaves_a_profiler_only_the_calls(self):
        said = self.run_weft(*ALLREDUCE, "--trace", str(self.folder / "trace.json"), NCCL_PROFILER_PLUGIN="v4")
        self.assertEqual(said.count("gets no kernel or proxy events, since WEFT_TRACE is set"), 1)
        self.assertRegex(said, "Diarist has seen [24] events of rank 0")
        self.assertIn('"cat": "step"', (self.folder / "trace.json").read_text())
