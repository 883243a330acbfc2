"""Times a case on the CPU. A machine's speed drifts, so Ferrule and the peers take turns in short rounds."""

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack

import cpu_peers
from common import Case, processes, say
from engines import Engines

# Long enough for the last runtime's threads to stop spinning.
PAUSE_S = 0.1


def time_case(case: Case, engines: Engines, peers: Sequence[str], rounds: int, seconds: float) -> dict[str, str]:
    """Gives the peers' versions."""
    ferrule, data = engines.ferrule, engines.data(case)
    versions = {}
    with ExitStack() as stack:
        workers = {peer: stack.enter_context(processes()) for peer in peers}
        for peer, worker in workers.items():
            try:
                loading = worker.submit(cpu_peers.load, peer, ferrule.model(case), data, case.threads or 1)
                versions[peer] = loading.result()
            except (cpu_peers.Unsuited, BrokenExecutor) as reason:
                say(f"{case.name}: {peer} is left out: {reason}")
        times: dict[str, list[float]] = {name: [] for name in ["ferrule", *versions]}
        for index in range(rounds):
            for name in reversed(times) if index % 2 else times:
                time.sleep(PAUSE_S)
                if name == "ferrule":
                    case.report = ferrule.bench(case, engines.paths[case.name], data, seconds)
                    milliseconds, peak = case.report["median_ms"], case.report["peak_memory_bytes"]
                else:
                    milliseconds, peak = workers[name].submit(cpu_peers.measure, seconds).result()
                times[name].append(milliseconds)
                case.peak_bytes[name] = peak
    case.ms = {name: statistics.median(values) for name, values in times.items()}
    for peer in versions:
        case.speed_ups[peer] = statistics.median(a / b for a, b in zip(times[peer], times["ferrule"]))
    say(f"{case.name}: " + ", ".join(f"{name} {ms:.3f} ms" for name, ms in case.ms.items()))
    return versions
