#!/usr/bin/env python3
"""Runs each fuzzer for a time, then prints their executions and the lines of the importers that they reached.

What the fuzzers learn stays in build/fuzz/corpus. An input that finds a fault is left in build/fuzz/findings, and the
status is then 1.
"""

import argparse
import collections
import contextlib
import hashlib
import json
import math
import os
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/fuzz"
FUZZER = BUILD / "bin/fuzzer"
TARGETS = ["onnx", "prototxt", "caffemodel", "graphdef", "pbtxt", "uff", "npy", "request", "engine"]
SUFFIXES = {
    ".onnx": "onnx",
    ".prototxt": "prototxt",
    ".pb": "graphdef",
    ".pbtxt": "pbtxt",
    ".uff": "uff",
    ".npy": "npy",
}
# The post-processing of a detector is a large pattern of TensorFlow nodes.
LONGEST = dict.fromkeys(TARGETS, 16384) | {"graphdef": 72000, "uff": 48000}


def with_constant_inputs(path: Path) -> bytes:
    """One of ONNX's node tests, with its inputs after the first as weights, so that mutations reach their values."""
    import onnx
    from onnx_cases import read_tensors

    model = onnx.load(path)
    for name, array in list(read_tensors(path.with_name("inputs.0")).items())[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return bytes(model.SerializeToString())


def parts_of_graph(content: bytes) -> Iterator[tuple[str, bytes]]:
    """What each result of a GraphDef needs, in binary, as text and as UFF. A test has many operators in one graph."""
    from google.protobuf.message import DecodeError
    from tensorflow_graphs import v1
    from test_uff import write_uff

    try:
        graph = v1.GraphDef.FromString(content)
    except DecodeError:
        return
    for name in (node.name for node in graph.node if re.fullmatch(r"y\d+", node.name)):
        part = v1.graph_util.extract_sub_graph(graph, [name])
        yield "graphdef", part.SerializeToString()
        yield "pbtxt", re.sub(r"\n *", " ", str(part)).encode()
        # The tests' converter knows only some kinds of attribute.
        with contextlib.suppress(KeyError, IndexError):
            yield "uff", write_uff(BUILD / "seed.uff", part, [name], [-1, 6, 6, 3]).read_bytes()


def seeds_from(path: Path) -> Iterator[tuple[str, bytes]]:
    """The inputs that a file of the tests gives, each with its target."""
    target = SUFFIXES[path.suffix]
    content = (
        with_constant_inputs(path) if target == "onnx" and path.with_name("inputs.0").exists() else path.read_bytes()
    )
    yield target, content
    if target == "graphdef":
        yield from parts_of_graph(content)
    if target == "prototxt" and path.with_suffix(".caffemodel").exists():
        yield "caffemodel", content + b"\0" + path.with_suffix(".caffemodel").read_bytes()


def keep(target: str, content: bytes) -> None:
    if len(content) <= LONGEST[target]:
        (BUILD / "corpus" / target / hashlib.sha1(content).hexdigest()).write_bytes(content)


def add_seeds(samples: Path, program: Path) -> None:
    sys.path.append(str(ROOT / "tests/python"))
    keep("request", (ROOT / "tests/fuzz/request.json").read_bytes() + bytes(4))
    model, engine = BUILD / "seed", BUILD / "seed.engine"
    for path in sorted(samples.rglob("*")):
        if path.suffix not in SUFFIXES or not path.is_file() or path.stat().st_size > 2**18:
            continue
        for target, content in seeds_from(path):
            keep(target, content)
            if target not in ("onnx", "prototxt", "graphdef") or len(content) > LONGEST[target]:
                continue
            model.write_bytes(content)
            command = [program, "build", model, "-o", engine, "--random-weights", "--device", "cpu", "--effort", "0"]
            if subprocess.run([str(word) for word in command], capture_output=True, check=False).returncode == 0:
                keep("engine", engine.read_bytes())


def run_fuzzer(target: str, seconds: int) -> subprocess.CompletedProcess[str]:
    settings = {
        "FERRULE_FUZZ_TARGET": target,
        "FERRULE_CACHE": f"{BUILD}/cache",
        "LLVM_PROFILE_FILE": f"{BUILD}/{target}.profraw",
        "ASAN_OPTIONS": "malloc_context_size=4:quarantine_size_mb=32:handle_abort=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    command = [
        str(FUZZER),
        f"-max_total_time={seconds}",
        f"-max_len={LONGEST[target]}",
        f"-artifact_prefix={BUILD}/findings/{target}-",
        "-detect_leaks=0",  # They are still looked for at the end.
        "-entropic_scale_per_exec_time=1",
        "-print_funcs=0",
        "-print_final_stats=1",
        f"{BUILD}/corpus/{target}",
    ]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, errors="replace", check=False)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target: str, seconds: int) -> bool:
    """libFuzzer goes by the clock, so on a busy machine it is started again until it has had that much CPU time."""
    before, executions, is_clean = cpu_seconds(), 0, True
    while is_clean and (left := seconds - (cpu_seconds() - before)) > 0:
        done = run_fuzzer(target, math.ceil(left))
        executions += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", done.stderr)))
        is_clean = done.returncode == 0
        if not is_clean:
            print(done.stderr[-8000:], file=sys.stderr)
    verdict = "no finding" if is_clean else "a finding"
    print(
        f"{target}: {executions} executions in {(cpu_seconds() - before) / 60:.1f} CPU minutes, {verdict}", flush=True
    )
    return is_clean


def report_coverage() -> None:
    """Of the latest run of each fuzzer."""
    profiles = sorted(BUILD.glob("*.profraw"))
    merged = str(BUILD / "corpus.profdata")
    subprocess.run(["llvm-profdata-19", "merge", "-o", merged, *profiles], check=True)
    summary = subprocess.check_output(["llvm-cov-19", "export", "-summary-only", "-instr-profile", merged, FUZZER])
    lines: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for file in json.loads(summary)["data"][0]["files"]:
        if found := re.search(r"(src/import(/\w+)?)/\w+\.cpp$", file["filename"]):
            for folder in (found[1], "the importers"):
                lines[folder].update(file["summary"]["lines"])
    for folder, count in sorted(lines.items()):
        print(f"{folder}: {count['covered']} of {count['count']} lines, {count['covered'] / count['count']:.1%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"some of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=60, help="of CPU time, for each target")
    parser.add_argument("--samples", type=Path, help="a folder of models and arrays, to add to the corpora")
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/ferrule", help="builds the engines")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")

    for folder in ["findings", *(f"corpus/{target}" for target in TARGETS)]:
        (BUILD / folder).mkdir(parents=True, exist_ok=True)
    if options.samples:
        add_seeds(options.samples, options.program)
    if not all([fuzz(target, options.seconds) for target in options.targets or TARGETS]):
        return 1
    report_coverage()
    return 0


if __name__ == "__main__":
    sys.exit(main())
