#!/usr/bin/env python3
"""Checks Ferrule's outputs against ONNX Runtime's, then times it and its peers, and prints the speed-ups."""

import argparse
import os
import shlex
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import cpu
import cpu_peers
import gpu
from common import DEFAULT_NETWORKS, LARGE_BATCH, PROGRAM, ROOT, Case, Ferrule, say
from engines import Engines, for_each
from export import prepare_all
from report import Results, table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", required=True, help="cpu or cuda")
    add("--precision", choices=["fp32", "tf32", "fp16"], help="default: fp32 on the CPU, fp16 on a GPU")
    add("--networks", nargs="+", choices=LARGE_BATCH, default=DEFAULT_NETWORKS, metavar="NAME")
    add("--batches", nargs="+", metavar="N", help="numbers or `large`; default: 1, and on a GPU also large")
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="on the CPU; default: 1 2")
    add("--peers", nargs="*", choices=[*cpu_peers.PEERS, *gpu.PEERS], help="with no names, Ferrule is timed alone")
    add("--peers-from", type=Path, metavar="JSON", help="on a GPU, take the peers' times from an earlier run")
    add("--check-only", action="store_true", help="time nothing; check batches 1 and 7 from one engine")
    add("--profile", action="store_true", help="put the time of each of Ferrule's steps in the JSON")
    add("--effort", type=int, default=1)
    add("--rounds", type=int, default=15, help="paired rounds on the CPU")
    add("--seconds", type=float, default=0.25, help="the length of one timing")
    add("--build-jobs", type=int, default=1, help="engines to build at once; more than 1 disturbs their tuning")
    add("--program", type=Path, default=PROGRAM)
    add("--folder", type=Path, default=ROOT / "build/bench", help="where the ONNX files are kept")
    add("--json", type=Path, help="default: DEVICE-PRECISION.json in that folder")
    options = parser.parse_args()

    options.on_cpu = options.device == "cpu"
    options.precision = options.precision or ("fp32" if options.on_cpu else "fp16")
    options.json = options.json or options.folder / f"{options.device}-{options.precision}.json"
    if options.on_cpu and (options.precision != "fp32" or options.peers_from):
        parser.error("the CPU runs in fp32, and its peers are timed in the same rounds")
    if options.check_only or options.peers_from:
        options.peers = []
    if options.peers is None and options.on_cpu:
        options.peers = list(filter(find_spec, cpu_peers.PEERS))
    if options.peers is None:
        options.peers = ["cudnn", "inductor"] + ([] if options.precision == "fp16" else ["cudnn-nchw"])
    if not set(options.peers) <= set(cpu_peers.PEERS if options.on_cpu else gpu.PEERS):
        parser.error(f"not all of these peers run on {options.device}")
    return options


def batches_of(network: str, options: argparse.Namespace) -> list[int]:
    if options.batches:
        return [LARGE_BATCH[network] if word == "large" else int(word) for word in options.batches]
    if options.check_only:
        return [1, 7, 64] if network == "unet" and not options.on_cpu else [1, 7]
    return [1] if options.on_cpu else [1, LARGE_BATCH[network]]


def build_and_check(cases: list[Case], engines: Engines, options: argparse.Namespace) -> None:
    # A check runs every batch on the engine of the network's first.
    first = {case.network: case for case in reversed(cases)}
    for_each(list(first.values())[::-1] if options.check_only else cases, engines.build, options.build_jobs)
    for case in cases if options.check_only else []:
        case.failure = first[case.network].failure
        if not case.failure:
            engines.paths[case.name] = engines.paths[first[case.network].name]
    for_each(cases, engines.check, 1 if options.on_cpu else max(1, len(os.sched_getaffinity(0)) // 2))


def time_cases(results: Results, engines: Engines, options: argparse.Namespace) -> None:
    def time_case(case: Case) -> None:
        files = engines.paths[case.name], engines.data(case)
        if options.on_cpu:
            results.versions |= cpu.time_case(case, engines, options.peers, options.rounds, options.seconds)
        if options.profile or not options.on_cpu:
            case.report = engines.ferrule.bench(case, *files, options.seconds, *["--profile"] * options.profile)
        if not options.on_cpu:
            case.ms["ferrule"], case.peak_bytes["ferrule"] = case.report["median_ms"], case.report["peak_memory_bytes"]
            say(f"{case.name}: ferrule {case.ms['ferrule']:.4f} ms")
        results.device = case.report["device_name"]
        results.save(options.json)

    for_each(results.cases, time_case)


def take_peer_times(results: Results, path: Path) -> None:
    earlier = Results.load(path)
    if earlier.precision != results.precision:
        sys.exit(f"{path} is for {earlier.precision}")
    known = {case.name: case for case in earlier.cases}
    for case in results.cases:
        if case.name in known:
            case.ms |= {peer: ms for peer, ms in known[case.name].ms.items() if peer != "ferrule"}
            case.gflop = known[case.name].gflop
    results.versions |= earlier.versions
    results.notes.append(f"The peers' times are from an earlier run, on {earlier.device}.")


def main() -> int:
    options = parse_arguments()
    options.folder.mkdir(parents=True, exist_ok=True)
    ferrule = Ferrule(options.program, options.folder, options.device, options.precision, options.effort)
    cases = [
        Case(network, batch, threads)
        for network in options.networks
        for batch in batches_of(network, options)
        for threads in (options.threads if options.on_cpu and not options.check_only else [None])
    ]
    results = Results(shlex.join(sys.argv), options.device, options.precision, cases)
    if options.peers_from:
        take_peer_times(results, options.peers_from)

    peers = gpu.GpuPeers(cases, options.precision, options.device) if options.peers and not options.on_cpu else None
    prepare_all(list(dict.fromkeys(map(ferrule.model, cases))))
    if peers:
        results.versions |= peers.finish_loading()
    with tempfile.TemporaryDirectory() as scratch:
        engines = Engines(ferrule, Path(scratch))
        build_and_check(cases, engines, options)
        if not options.check_only:
            time_cases(results, engines, options)
    if peers:
        for peer in options.peers:
            peers.time(peer)
            results.save(options.json)
        peers.close()
    for case in cases:
        if "ferrule" in case.ms and not options.on_cpu and not case.failure:
            case.speed_ups = {peer: ms / case.ms["ferrule"] for peer, ms in case.ms.items() if peer != "ferrule"}

    results.save(options.json)
    print(table(results))
    return 1 if any(case.failure for case in cases) else 0


if __name__ == "__main__":
    sys.exit(main())
