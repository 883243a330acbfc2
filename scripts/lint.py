#!/usr/bin/env python3
"""Runs clang-format, clang-tidy, ruff and mypy on the given files or folders, or on the whole repository.

A clean clang-tidy result is remembered by content, in a cache that all of a user's checkouts share.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule-dev"
FORMATTED = {".cpp", ".hpp", ".c", ".h", ".cu", ".cuh"}
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def project_files(paths: Sequence[str]) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    listed = subprocess.check_output([*command, *(Path(path).resolve() for path in paths)], cwd=ROOT, text=True)
    return [Path(name) for name in sorted(set(listed.split("\0"))) if (ROOT / name).is_file()]


def passes(command: Sequence[str | Path], files: Sequence[Path]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT, check=False).returncode == 0


@functools.cache
def read_source(path: Path) -> tuple[str, list[str]]:
    """The file's hash, and the names that it includes."""
    content = path.read_bytes()
    return hashlib.sha256(content).hexdigest(), [name.decode() for name in INCLUDE.findall(content)]


def source_hashes(source: Path, folders: Sequence[Path]) -> list[str]:
    """The hashes of a file and of all that it includes, short of the system's headers."""
    seen, pending = {source}, [source]
    while pending:
        path = pending.pop()
        for name in read_source(path)[1]:
            found = next((folder / name for folder in (path.parent, *folders) if (folder / name).is_file()), None)
            if found and found.resolve() not in seen:
                seen.add(found.resolve())
                pending.append(found.resolve())
    return sorted(read_source(path)[0] for path in seen)


class Tidy:
    def __init__(self, build: Path) -> None:
        self.build = build.resolve()
        database = self.build / "compile_commands.json"
        if not database.is_file():
            sys.exit(f"{database} is missing; run make first")
        self.commands = {Path(entry["file"]).resolve(): entry["command"] for entry in json.loads(database.read_text())}
        version = subprocess.check_output(["clang-tidy-19", "--version"], text=True).splitlines()[0]
        self.settings = version + (ROOT / ".clang-tidy").read_text()
        (CACHE / "tidy").mkdir(parents=True, exist_ok=True)

    def check(self, name: Path) -> bool:
        source = ROOT / name
        if source not in self.commands:
            print(f"{name}: no target compiles this file, so clang-tidy cannot check it", flush=True)
            return False
        command = self.commands[source]
        folders = [Path(word[2:]) for word in shlex.split(command) if word.startswith("-I")]
        parts = [self.settings, command.replace(str(ROOT), ""), *source_hashes(source, folders)]
        mark = CACHE / "tidy" / hashlib.sha256("\n".join(parts).encode()).hexdigest()
        if mark.exists():
            return True
        tidy = ["clang-tidy-19", "--quiet", "-p", str(self.build), str(source)]
        done = subprocess.run(tidy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        if done.returncode == 0:
            mark.touch()
        else:
            print(done.stdout, flush=True)
        return done.returncode == 0


def passes_tidy(build: Path, files: Sequence[Path]) -> bool:
    if not files:
        return True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(Tidy(build).check, files)))


def passes_mypy(files: Iterable[Path]) -> bool:
    # Scripts in different folders may have one name, so each folder is a run of its own.
    folders: dict[Path, list[Path]] = {}
    for path in files:
        if path.parts[0] != "tests":
            folders.setdefault(path.parent, []).append(path)
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "--cache-dir", str(CACHE / "mypy")]
    return all([passes(command, paths) for paths in folders.values()])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="a configured build folder")
    options = parser.parse_args()

    files = project_files(options.paths)
    cpp = [path for path in files if path.suffix in FORMATTED]
    python = [path for path in files if path.suffix == ".py"]
    ruff = [sys.executable, "-m", "ruff", "--quiet"]
    results = {
        "clang-format": passes(["clang-format-19", "--dry-run", "--Werror"], cpp),
        "clang-tidy": passes_tidy(options.build, [path for path in cpp if path.suffix == ".cpp"]),
        "ruff check": passes([*ruff, "check", "--no-cache"], python),
        "ruff format": passes([*ruff, "format", "--no-cache", "--diff"], python),
        "mypy": passes_mypy(python),
    }
    failed = [name for name, passed in results.items() if not passed]
    verdict = f"failed {', '.join(failed)}" if failed else "clean"
    print(f"lint: {len(cpp)} C++ and {len(python)} Python files: {verdict}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
