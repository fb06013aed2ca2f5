"""Turns Bazel's account of its C and C++ compilations into compile_commands.json, for editors and clang's tools.

usage: bazel aquery --output=jsonproto 'mnemonic(CppCompile, //...)' | compile_commands.py EXECUTION_ROOT
"""

import json
import sys
from pathlib import Path
from typing import Any

# Only GCC knows these.
GCC_FLAGS = {"-fno-canonical-system-headers", "-Wno-free-nonheap-object", "-Wunused-but-set-parameter"}
# Each of these, and the word after it, names a file that the compiler would write.
OUTPUT_FLAGS = {"-MF", "-o"}


def outside_checkout(word: str, execution_root: Path) -> str:
    """Generated files and other repositories lie under Bazel's folders, which are not in the checkout."""
    flag = "-I" if word.startswith("-I") else ""
    path = word.removeprefix(flag)
    if path.startswith("bazel-out/"):
        return flag + str(execution_root / path)
    if path.startswith("external/"):
        # The execution root links only the repositories of the latest build, and this folder holds them all.
        return flag + str(execution_root.parents[1] / path)
    return word


def convert(actions: list[dict[str, Any]], checkout: Path, execution_root: Path) -> list[dict[str, Any]]:
    """One entry for each source file of the checkout. The public headers are found in place, before any build."""
    entries = {}
    for action in actions:
        words = action["arguments"]
        source = words[words.index("-c") + 1]
        if source.startswith(("bazel-out/", "external/")):
            continue

        kept = [
            outside_checkout(word, execution_root)
            for previous, word in zip(words, words[1:], strict=False)
            if word not in GCC_FLAGS | OUTPUT_FLAGS | {"-MD"} and previous not in OUTPUT_FLAGS
        ]
        arguments = [words[0], "-Iruntime/include", *kept]
        entries[source] = {"directory": str(checkout), "file": source, "arguments": arguments}
    return [entries[source] for source in sorted(entries)]


def main() -> None:
    entries = convert(json.load(sys.stdin)["actions"], Path.cwd(), Path(sys.argv[1]))
    Path("compile_commands.json").write_text(json.dumps(entries, indent=1) + "\n")


if __name__ == "__main__":
    main()
