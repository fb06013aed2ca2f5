"""The library, its header and the command, used from a folder to which they were copied."""

import re
import shutil
import subprocess

from helpers import PROGRAMS, RING, ROOT, CommandTest


def output(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


class Library(CommandTest):
    def test_the_library_exports_the_header_and_nothing_else(self):
        symbols = output("nm", "-D", "--defined-only", PROGRAMS / "lib/libweft.so")
        exported = {line.split()[2] for line in symbols.splitlines() if line.split()[1] != "A"}
        declared = set(re.findall(r"\b(weft_\w+)\(", (PROGRAMS / "include/weft.h").read_text()))
        self.assertEqual({name.split("@@")[0] for name in exported}, declared)
        self.assertTrue(all("@@WEFT_0." in name for name in exported))

    def test_the_library_is_versioned_and_needs_no_cuda(self):
        section = output("readelf", "-d", PROGRAMS / "lib/libweft.so")
        self.assertIn("soname: [libweft.so.0]", section)
        self.assertNotRegex(section, r"libcuda|libstdc\+\+")

    def test_the_example_links_against_a_moved_out_folder(self):
        for part in ["bin", "lib", "include"]:
            shutil.copytree(PROGRAMS / part, self.folder / part)
        flags = [
            f"-I{self.folder}/include",
            f"-L{self.folder}/lib",
            f"-Wl,-rpath,{self.folder}/lib",
            "-lweft",
            "-pthread",
        ]
        for source, name in [("allreduce.c", "sum"), ("build_plan.c", "build")]:
            output(
                "gcc",
                "-std=c11",
                "-Wall",
                "-Wextra",
                "-Werror",
                ROOT / "examples" / source,
                *flags,
                "-o",
                self.folder / name,
            )
        output(self.folder / "build", 5, "msccl-xml", self.folder / "built.xml")
        self.weft("run", self.folder / "built.xml", says="allgather on 5 ranks")
        self.assertEqual(output(self.folder / "sum", RING), "allreduce_ring: the sum of 1 to 4 is 10\n")
        self.assertIn(": ok", output(self.folder / "bin/weft", "run", RING))
