"""Times the GPU peers. They load and compile side by side, and are timed one at a time."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

from common import Case, processes, say

PEERS = ["cudnn", "cudnn-nchw", "inductor", "max-autotune"]


def in_worker(function: str, *arguments: object) -> Any:
    # Only the workers need PyTorch.
    import gpu_peers

    return getattr(gpu_peers, function)(*arguments)


class GpuPeers:
    """A process for each case, which starts to load at once."""

    def __init__(self, cases: Sequence[Case], precision: str, device: str) -> None:
        if device not in ("cuda", "cuda:0"):
            raise SystemExit("the peers run on the first GPU; choose it with CUDA_VISIBLE_DEVICES")
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, len(os.sched_getaffinity(0)) // len(cases))))
        self.cases = cases
        self.workers = {case.name: processes() for case in cases}
        self.loads = [self.submit(case, "load", case.network, case.batch, precision) for case in cases]

    def submit(self, case: Case, function: str, *arguments: object) -> Future[Any]:
        return self.workers[case.name].submit(in_worker, function, *arguments)

    def finish_loading(self) -> dict[str, str]:
        """Gives the peers' versions."""
        for case, load in zip(self.cases, self.loads):
            case.gflop = load.result()["gflop"]
        return self.loads[0].result()["versions"]

    def time(self, peer: str) -> None:
        # cuDNN times its own kernels as it prepares, so it needs the GPU to itself for that too.
        prepared = {}
        if not peer.startswith("cudnn"):
            say(f"compiling with {peer}")
            prepared = {case.name: self.submit(case, "prepare", peer) for case in self.cases}
            wait(prepared.values())
        for case in self.cases:
            try:
                (prepared.get(case.name) or self.submit(case, "prepare", peer)).result()
                case.ms[peer] = self.submit(case, "measure", peer).result()
                say(f"{case.name}: {peer} {case.ms[peer]:.4f} ms")
            except Exception as error:  # PyTorch raises many kinds, and the other cases are still worth having.
                case.failure = f"{peer} failed: {str(error)[-600:]}"
                say(f"{case.name}: {case.failure}")

    def close(self) -> None:
        for worker in self.workers.values():
            worker.shutdown(wait=False)
