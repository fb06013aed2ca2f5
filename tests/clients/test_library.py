"""The library, its header and the command, used from a folder to which they were copied."""

import re
import shutil
import subprocess

from helpers import PROGRAMS, RING, ROOT, CommandTest

# The loader, and the libraries that come with libc.
OF_LIBC = r"(ld-linux.*|linux-vdso|lib(c|m|dl|pthread|rt))\.so"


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

    def test_the_library_and_the_stand_in_bring_only_libc_into_a_program(self):
        for library in ["lib/libweft.so", "lib/weft/libnccl.so.2"]:
            names = [line.split()[0].rpartition("/")[2] for line in output("ldd", PROGRAMS / library).splitlines()]
            self.assertIn("libc.so.6", names)
            self.assertEqual([name for name in names if not re.match(OF_LIBC, name)], [], library)

    def test_a_missing_parser_is_named_and_fails_only_what_needs_it(self):
        def without(*files):
            """The loader finds an empty file first, and cannot load it."""
            folder = self.folder / files[0]
            folder.mkdir()
            for name in files:
                (folder / name).touch()
            return {"LD_LIBRARY_PATH": str(folder)}

        no_xml, no_json = without("libxml2.so.2", "libxml2.so.16"), without("libjansson.so.4")
        json_plan = ROOT / "plans/allreduce_direct.4.json"
        self.weft("run", json_plan, says=": ok", **no_xml)
        self.weft("run", RING, says=": ok", **no_json)

        self.weft("check", RING, status=1, says="XML needs the library libxml2.so", **no_xml)
        for command, settings in [
            (["check", json_plan], {}),
            (["check", "--json", RING], {}),
            (["info", "--json"], {}),
            (["convert", RING, "--to", "weft"], {}),
            (["run", RING], {"WEFT_TRACE": str(self.folder / "trace.json")}),
            (["run", RING], {"WEFT_TUNING": self.file("{}")}),
        ]:
            self.weft(*command, status=1, says="JSON needs the library libjansson.so.4", **no_json, **settings)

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
