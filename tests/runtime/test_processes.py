"""Ranks as processes: started by the command, or by a launcher."""

import json
import os
import shutil
import subprocess

from helpers import PROGRAMS, RING, ROOT, WEFT, CommandTest, npy

PROCESSES = ["--ranks-as", "processes"]


class Processes(CommandTest):
    def test_each_shipped_plan_runs(self):
        for plan in ROOT.glob("plans/*.*.*"):
            self.weft("run", plan, *PROCESSES, "--transport", "memory", "--count", 70001, says=": ok")

    def test_arrays_and_timings_are_gathered_and_printed_once(self):
        rows = [[rank, 10 * rank] for rank in range(4)]
        self.assertEqual(self.output_of(RING, npy(rows), *PROCESSES), [[6, 60]] * 4)
        lines = self.weft(
            "bench", "--collective", "allgather", "--ranks", 3, "--sizes", 3072, "--json", *PROCESSES
        ).splitlines()
        self.assertEqual([json.loads(line)["plan"] for line in lines], ["one-shot allgather"])

    def test_an_error_of_the_ranks_is_the_commands(self):
        self.weft("run", RING, *PROCESSES, "--size", 1, status=2, says="too small")
        self.weft("run", RING, *PROCESSES, status=2, says="absent.xml", WEFT_PLANS="absent.xml")

    def test_a_usage_error_that_all_ranks_share_is_printed_once(self):
        done = subprocess.run([WEFT, "run", RING, *PROCESSES, "--size", "1"], capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stderr.count("too small")), (2, 1), done.stderr)

    def test_the_errors_of_several_ranks_are_whole_lines(self):
        command = [WEFT, "run", RING, *PROCESSES, "--input", "absent.npy", "--output", "y.npy"]
        for _ in range(10):
            lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
            self.assertEqual(set(lines), {"weft: cannot open absent.npy: No such file or directory"})

    def test_an_operator_that_the_plan_refuses_is_named_before_any_rank_starts(self):
        plan = self.file(
            '{"weft": 1, "collective": "custom", "ranks": 2, "moves": [{"from": ["0:i[0]", "1:i[0]"], "to": "0:o[0]"}]}'
        )
        self.assertEqual(self.weft("bench", plan, *PROCESSES, "--op", "avg", status=2, says="no meaning"), "")

    def test_a_low_limit_on_open_files_is_raised_or_named(self):
        command = f"{WEFT} run --collective alltoall --ranks 12 --count 4 --transport tcp"
        for limit, says in [("-Sn 140", ": ok"), ("-n 135", "raise ulimit -n"), ("-n 128", "raise ulimit -n")]:
            done = subprocess.run(["bash", "-c", f"ulimit {limit}; {command} 2>&1"], capture_output=True, text=True)
            self.assertIn(says, done.stdout)


class Launchers(CommandTest):
    def test_ranks_join_the_job_that_torchrun_or_srun_describes(self):
        for rank, ranks, job in [
            ("RANK", "WORLD_SIZE", "MASTER_PORT"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID"),
        ]:
            shared = {**os.environ, ranks: "4", job: "7", "TMPDIR": str(self.folder), "WEFT_TIMEOUT": "60"}
            started = [
                subprocess.Popen([WEFT, "run", RING], env={**shared, rank: str(r)}, stdout=subprocess.PIPE, text=True)
                for r in range(4)
            ]
            self.assertEqual(
                [(p.communicate()[0].count(": ok"), p.returncode) for p in started], [(2, 0), (0, 0), (0, 0), (0, 0)]
            )
            self.assertEqual(list(self.folder.iterdir()), [])
        self.weft("run", RING, status=2, says="the launcher started 3", RANK="0", WORLD_SIZE="3")

    def test_a_usage_error_of_a_later_rank_is_printed(self):
        self.weft("run", RING, "--dtype", "f33", status=2, says="f33", RANK="2", WORLD_SIZE="4")

    def test_mpirun_runs_the_command_and_the_example(self):
        if not shutil.which("mpicc"):
            self.skipTest("Open MPI is not installed")
        mpirun = [
            "mpirun",
            "--allow-run-as-root",
            "--oversubscribe",
            "--mca",
            "btl",
            "self,vader",
            "--mca",
            "plm",
            "isolated",
        ]
        mpirun += ["--mca", "oob_tcp_if_include", "lo", "-n", "4"]
        self.assertEqual(subprocess.check_output([*mpirun, WEFT, "run", RING], text=True).count(": ok"), 2)
        flags = [
            f"-I{PROGRAMS}/include",
            f"-L{PROGRAMS}/lib",
            f"-Wl,-rpath,{PROGRAMS}/lib",
            "-lweft",
            "-Wall",
            "-Wextra",
            "-Werror",
        ]
        subprocess.check_call(["mpicc", ROOT / "examples/mpi_allreduce.c", *flags, "-o", self.folder / "sum"])
        self.assertEqual(
            subprocess.check_output([*mpirun, self.folder / "sum"], text=True), "the sum of 1 to 4 is 10\n"
        )
