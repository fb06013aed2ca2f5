"""Makes the .deb, the tarball, the rpm and the wheel in out/packages, from the programs in the named folder."""

import gzip
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from corpus import ROOT
from man_page import man_page

SUMMARY = "verifies and runs collective communication plans"
BUILT = Path(sys.argv[1])
WEFT, LIBRARY, STAND_IN = BUILT / "cli/weft", BUILT / "runtime/libweft.so.0", BUILT / "runtime/nccl/libnccl.so.2"


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


FACTS = json.loads(output(WEFT, "info", "--json"))
VERSION = FACTS["version"]


def least_glibc() -> str:
    needed = re.findall(r"GLIBC_2\.(\d+)", output("readelf", "-V", WEFT, LIBRARY, STAND_IN))
    return f"2.{max(map(int, needed))}"


def put(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


def template(name: str, **values: str) -> bytes:
    values |= {"VERSION": VERSION, "SUMMARY": SUMMARY, "GLIBC": least_glibc()}
    return re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], (ROOT / "tools/packaging" / name).read_text()).encode()


def stage(prefix: Path, libraries: str = "lib") -> None:
    """The stand-in stays out of the loader's path, and beside the command, which looks for it there."""
    for source, place in [(WEFT, "bin"), (LIBRARY, libraries), (STAND_IN, "lib/weft")]:
        put(prefix / place / source.name, source.read_bytes(), 0o755)
    (prefix / libraries / "libweft.so").symlink_to(LIBRARY.name)
    (prefix / "lib/weft/libnccl.so").symlink_to(STAND_IN.name)
    for header in ROOT.glob("runtime/include/*.h"):
        put(prefix / "include" / header.name, header.read_bytes())
    for pattern, place in [
        ("plans/**/*.*", "weft"),
        ("examples/*.c", "weft"),
        ("examples/*.py", "weft"),
        ("docs/*", "doc/weft"),
        ("README.md", "doc/weft"),
        ("CONTRIBUTING.md", "doc/weft"),
        ("LICENSE", "doc/weft"),
    ]:
        for path in ROOT.glob(pattern):
            put(prefix / "share" / place / path.relative_to(ROOT), path.read_bytes())
    (prefix / "share/doc/weft/runtime").mkdir()
    for linked, target in [("plans", "../../weft/plans"), ("examples", "../../weft/examples")]:
        (prefix / "share/doc/weft" / linked).symlink_to(target)
    (prefix / "share/doc/weft/runtime/include").symlink_to("../../../../include")
    put(prefix / libraries / "pkgconfig/weft.pc", template("weft.pc"))
    for name in ["weft-config.cmake", "weft-config-version.cmake"]:
        put(prefix / libraries / "cmake/weft" / name, template(name))
    put(prefix / "share/bash-completion/completions/weft", template("weft.bash"))
    put(prefix / "share/man/man1/weft.1.gz", gzip.compress(man_page(WEFT, VERSION, SUMMARY).encode(), mtime=0))


def make_tarball(work: Path, made: Path) -> None:
    name = f"weft-{VERSION}-linux-{platform.machine()}"
    stage(work / name)
    output("tar", "-C", work, "--owner=0", "--group=0", "--sort=name", "-cJf", made / f"{name}.tar.xz", name)


def make_deb(work: Path, made: Path) -> None:
    stage(work / "usr")
    size, architecture = output("du", "-sk", work).split()[0], output("dpkg", "--print-architecture")
    put(work / "DEBIAN/control", template("control", KILOBYTES=size, ARCHITECTURE=architecture))
    put(work / "DEBIAN/triggers", b"activate-noawait ldconfig\n")
    output("dpkg-deb", "--root-owner-group", "--build", work, made)


def make_rpm(work: Path, made: Path) -> None:
    stage(work / "usr", "lib64")
    put(work / "weft.spec", template("weft.spec"))
    macros = {"_topdir": work / "rpm", "_rpmdir": made, "staged": work, "_buildhost": "localhost"}
    flags = [f"--define={name} {value}" for name, value in macros.items()]
    output("rpmbuild", "-bb", "--quiet", *flags, "--define=_rpmfilename %%{NVRA}.rpm", work / "weft.spec")


def make_wheel(work: Path, made: Path) -> None:
    os.environ["WEFT_LIBRARY"] = str(LIBRARY)
    output(sys.executable, "-m", "pip", "wheel", "-q", "--disable-pip-version-check", "--no-deps", "-w", made, ROOT)


def main() -> None:
    os.umask(0o022)
    if "without the CUDA toolkit" in FACTS["backends"]["cuda"].get("error", ""):
        print("warning: there is no CUDA toolkit here, so these packages will run only on the CPU", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=ROOT / "out") as name:
        made, packages = Path(name) / "packages", ROOT / "out/packages"
        made.mkdir()
        for make in [make_tarball, make_deb, make_rpm, make_wheel]:
            make(Path(name) / make.__name__, made)
        shutil.rmtree(packages, ignore_errors=True)
        made.rename(packages)
    print(*sorted(path.relative_to(ROOT) for path in packages.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
