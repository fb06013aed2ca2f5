"""Writes weft's man page from the command's own help, so that the two cannot differ."""

import json
import re
import subprocess
from pathlib import Path


def escaped(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("`", "")


def man_page(weft: Path, version: str, summary: str) -> str:
    def said(*arguments: str) -> str:
        return subprocess.check_output([weft, *arguments], text=True, env={})

    overview = said("--help")
    lines = [f'.TH WEFT 1 "" "weft {version}"', ".SH NAME", f"weft \\- {summary}", ".SH SYNOPSIS"]
    lines += [
        ".B weft",
        ".I COMMAND",
        "[ARGUMENTS]",
        ".SH DESCRIPTION",
        escaped(" ".join(overview.split("\n\n")[-1].split())),
    ]
    lines.append(".SH COMMANDS")
    for command in re.findall(r"^  (\w+) ", overview, re.M):
        usage, meaning, *flags = said(command, "--help").splitlines()
        lines += [".SS " + escaped(usage.removeprefix("usage: ")), escaped(meaning)]
        for flag, text in re.findall(r"^  (--\S+(?: [A-Z][\w.,]*)?) +(.*)", "\n".join(flags), re.M):
            lines += [".TP", ".B " + escaped(flag), escaped(text)]
    lines.append(".SH ENVIRONMENT")
    table = said("info").split("\n\n")[-1].splitlines()
    for (name, default), row in zip(json.loads(said("info", "--json"))["settings"].items(), table, strict=True):
        text = row.removeprefix(name).strip().removeprefix(default).strip()
        lines += [".TP", ".B " + name, escaped(text + (f" (default {default})" if default else ""))]
    lines += [
        ".SH FILES",
        ".TP",
        ".I /usr/share/weft/plans",
        "plans to start from",
        ".TP",
        ".I /usr/share/doc/weft",
        "the manual",
    ]
    return "\n".join(lines) + "\n"
