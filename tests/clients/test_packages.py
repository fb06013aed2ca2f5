"""The packages, used outside the checkout. Nothing is installed on the machine."""

import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import ROOT, CommandTest, links_in

SUM = "the sum of 1 to 4 is 10"


class Packages(CommandTest):
    @classmethod
    def setUpClass(cls):
        subprocess.run([ROOT / "dev", "package"], check=True, stdout=subprocess.DEVNULL)

    def shell(self, script, **variables):
        environment = os.environ | {"PACKAGES": str(ROOT / "out/packages"), **{k: str(v) for k, v in variables.items()}}
        done = subprocess.run(
            ["bash", "-ec", f"exec 2>&1\n{script}"], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stdout)
        return done.stdout

    def unpacked(self):
        self.shell('mkdir -p tar deb rpm; tar -xf "$PACKAGES"/*.tar.xz -C tar --strip-components 1')
        self.shell('dpkg-deb -x "$PACKAGES"/*.deb deb; rpm2archive - <"$PACKAGES"/*.rpm | tar -xz -C rpm')
        return [self.folder / "tar", self.folder / "deb/usr", self.folder / "rpm/usr"]

    def documented(self, language):
        return re.search(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs/install.md").read_text())[1]

    def test_each_package_runs_a_plan_and_stands_in_for_nccl(self):
        for prefix in self.unpacked():
            self.assertIn(": ok", self.shell(f"{prefix}/bin/weft run {prefix}/share/weft/plans/allreduce_ring.4.xml"))
            self.assertIn(f"{prefix}/lib/weft/libnccl.so.2", self.shell(f"{prefix}/bin/weft exec cat /proc/self/maps"))
        self.assertIn("libjansson4, libxml2", self.shell('dpkg-deb -f "$PACKAGES"/*.deb Depends'))
        self.assertNotIn("nccl", self.shell('rpm -qp --provides "$PACKAGES"/*.rpm'))

    def test_the_links_of_the_installed_docs_lead_to_files(self):
        for prefix in self.unpacked():
            for page in [*prefix.glob("share/doc/weft/*.md"), *prefix.glob("share/doc/weft/docs/*.md")]:
                for target, _ in links_in(page):
                    self.assertTrue(target.exists(), (page, target))

    def test_the_example_builds_by_pkg_config_and_by_cmake(self):
        for prefix in self.unpacked():
            self.shell(f"cp {prefix}/share/weft/examples/allreduce.c {prefix}/share/weft/plans/allreduce_ring.4.xml .")
            build = re.search(r"cc allreduce\.c .*", (ROOT / "docs/install.md").read_text())[0]
            run = "./allreduce allreduce_ring.4.xml"
            self.assertIn(SUM, self.shell(f"{build}; {run}", PKG_CONFIG_PATH=next(prefix.glob("lib*/pkgconfig"))))
            self.file(
                "cmake_minimum_required(VERSION 3.16)\nproject(example C)\n" + self.documented("cmake"),
                "CMakeLists.txt",
            )
            build = f"rm -rf b; cmake -B b -Dweft_DIR={next(prefix.glob('lib*/cmake/weft'))}; cmake --build b"
            self.assertIn(SUM, self.shell(f"{build}; b/{run}"))

    def test_the_example_builds_by_bazel_from_a_git_url(self):
        with tempfile.TemporaryDirectory() as outside:
            copy = (
                f"git -C {ROOT} ls-files -zco --exclude-standard | tar -C {ROOT} --null -T - -c | tar -x -C {outside}"
            )
            self.shell(
                f"{copy}; cd {outside}; git init -qb main; git add .; git -c user.name=t -c user.email= commit -qm t"
            )
            workspace, build = self.documented("python").split("# BUILD")
            self.file(workspace.replace("file:///path/to/weft", f"file://{outside}"), "WORKSPACE")
            self.file("# BUILD" + build, "BUILD")
            shutil.copy(ROOT / "examples/allreduce.c", self.folder)
            bazel = f"bazel --batch --output_base={outside}/.base run //:allreduce -- {ROOT}/plans/allreduce_ring.4.xml"
            self.assertIn(SUM, self.shell(f"{bazel}; chmod -R u+w {outside}", WEFT_CUDA=0))

    def test_the_man_page_and_the_completion_know_the_commands(self):
        prefix = self.unpacked()[0]
        page = self.shell(f"zcat {prefix}/share/man/man1/weft.1.gz")
        for words in [
            "weft diagnose",
            r"\-\-ranks\-as R",
            "WEFT_TIMEOUT\n\\&seconds that one wait may last (default 600)",
        ]:
            self.assertIn(words, page)
        for words, choices in [("d", "diagnose"), ("run --ra", "--ranks --ranks-as")]:
            script = f". {prefix}/share/bash-completion/completions/weft; COMP_WORDS=(weft {words})"
            script += f"; COMP_CWORD={len(words.split())}; _weft {prefix}/bin/weft; echo ${{COMPREPLY[*]}}"
            self.assertEqual(self.shell(script), choices + "\n")

    def test_the_wheel_installs_with_its_library_and_types(self):
        self.shell(f'{ROOT}/.cache/python/bin/pip install -q --no-index --target site "$PACKAGES"/*.whl')
        program = f"import weft; print(weft.Plan.load('{ROOT}/plans/allreduce_ring.4.xml').ranks)"
        self.assertEqual(self.shell(f'{sys.executable} -c "{program}"', PYTHONPATH="site", WEFT_LIBRARY=""), "4\n")
        self.assertTrue((self.folder / "site/weft/py.typed").exists())

    def test_the_programs_hold_machine_code_for_each_kind_of_gpu_and_ptx(self):
        if "without the CUDA toolkit" in self.weft("info"):
            self.skipTest("this build has no CUDA back end")
        prefix = self.unpacked()[0]
        for name in ["bin/weft", "lib/libweft.so.0", "lib/weft/libnccl.so.2"]:
            self.assertEqual(
                sorted(device_code(prefix / name)), [(1, 80), (1, 90), (2, 80), (2, 90), (2, 100), (2, 120)]
            )


def device_code(path: Path):
    """The kind (1 for PTX, 2 for machine code) and the architecture of each entry in a program's fatbin."""
    raw = path.read_bytes()
    start = raw.index(bytes.fromhex("50ed55ba01001000")) + 16
    at, end = start, start + int.from_bytes(raw[start - 8 : start], "little")
    while at < end:
        kind, _, header, size, *_, architecture = struct.unpack_from("<HHIQIIII", raw, at)
        yield kind, architecture
        at += header + size
