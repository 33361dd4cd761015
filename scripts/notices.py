#!/usr/bin/env python3
"""Print the licence texts of every crate that the binary is built from on this platform.

usage: scripts/notices.py
"""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

NAMES = re.compile(r"(licen[cs]e|copying|notice|unlicense)", re.IGNORECASE)


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=Path(__file__).parent.parent, text=True)


def main() -> None:
    tree = cargo("tree", "--package", "cinnabar", "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    users: dict[str, list[str]] = defaultdict(list)
    for package in json.loads(cargo("metadata", "--format-version", "1"))["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in linked:
            folder = Path(package["manifest_path"]).parent
            # A crate that wraps a C library has that one's licence a level down.
            files = [path for pattern in ("*", "*/*") for path in sorted(folder.glob(pattern))]
            texts = [path.read_text(errors="replace") for path in files if path.is_file() and NAMES.match(path.name)]
            for text in dict.fromkeys(texts) or [f"Under {package['license']}. See {package['repository']}."]:
                users[text.strip()].append(f"{package['name']} {package['version']}")
    for text, names in users.items():
        print("-" * 80, ", ".join(names), "", text, "", sep="\n")


if __name__ == "__main__":
    main()
