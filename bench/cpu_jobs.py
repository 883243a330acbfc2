#!/usr/bin/env python3
"""Times whole jobs on the CPU, with published models from Hugging Face, where nearly every request has a new shape.

Ferrule and ONNX Runtime take turns on one thread, by processor time, and each request is run once. A decoder's cache is
recorded from ONNX Runtime, so that both get the same inputs.
"""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ferrule
import numpy as np
from export import onnxruntime_session, write_onnx
from jobs import Figures, parser_for, run_jobs, verdict, worst_error

Request = dict[str, np.ndarray]
Job = tuple[Path, list[Request]]

FOLDER = Path(os.environ.get("FERRULE_JOBS", Path.home() / ".cache/ferrule-jobs"))
MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
WORDS = (
    "the quick train left a small station before dawn and nobody on board knew why it had stopped near "
    "an old bridge while heavy rain fell over distant farms where children were still asleep"
).split()
PHONEMES = (
    "ðə kwˈɪk tɹˈeɪn lˈɛft ɐ smˈɔːl stˈeɪʃən bᵻfˌoːɹ dˈɔːn ænd nˈoʊbɑːdi ˌɔn bˈoːɹd nˈuː wˌaɪ ɪt hæd "
    "stˈɑːpt nˌɪɹ ɐn ˈoʊld bɹˈɪdʒ"
).split()


def downloaded(repository: str, *names: str) -> Path:
    """Fetches the files once, and gives the path of the first."""
    folder = FOLDER / "hf" / repository
    for name in names:
        if not (folder / name).exists():
            from huggingface_hub import hf_hub_download

            hf_hub_download(repository, name, local_dir=folder)
    return folder / names[0]


def derived(name: str, make: Callable[[Path], None]) -> Path:
    """The path of a model that `make` writes the first time."""
    path = FOLDER / "models" / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def tokenizer_of(repository: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(downloaded(repository, "tokenizer.json")))


def embeddings(file: str, count: int = 200, batches: Sequence[int] = (1,)) -> Job:
    """MiniLM on sentences, in padded batches as a server makes them."""
    tokenizer, random = tokenizer_of(MINILM), np.random.default_rng(0)
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    requests = []
    for _ in range(count):
        lengths = np.clip(random.lognormal(2.9, 0.7, random.choice(batches)), 2, 200).astype(int)
        rows = tokenizer.encode_batch([" ".join(random.choice(WORDS, length)) for length in lengths])
        ids = np.array([row.ids for row in rows], np.int64)
        mask = np.array([row.attention_mask for row in rows], np.int64)
        requests.append({"input_ids": ids, "token_type_ids": np.zeros_like(ids), "attention_mask": mask})
    return downloaded(MINILM, file), requests


def piper() -> Job:
    """Speech from 12 phrases. The voice's noise is off, so that the runtimes can be compared."""
    path, random = downloaded("rhasspy/piper-voices", PIPER, PIPER + ".json"), np.random.default_rng(1)
    table = json.loads(Path(f"{path}.json").read_text(encoding="utf-8"))["phoneme_id_map"]
    requests: list[Request] = []
    for _ in range(12):
        text = " ".join(random.choice(PHONEMES, random.integers(2, 13))) + "."
        ids = np.array([[1, 0, *(number for letter in text for number in (table[letter][0], 0)), 2]], np.int64)
        lengths, scales = np.array([ids.size], np.int64), np.array([0, 1, 0], np.float32)
        requests.append({"input": ids, "input_lengths": lengths, "scales": scales})
    return path, requests


def write_tagger(path: Path) -> None:
    import torch

    class Tagger(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.rnn = torch.nn.LSTM(80, 256, 2, batch_first=True, bidirectional=True)
            self.head = torch.nn.Linear(512, 32)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.head(self.rnn(x)[0]).log_softmax(-1)

    torch.manual_seed(0)
    write_onnx(Tagger().eval(), {"x": torch.zeros(1, 9, 80)}, ["y"], {"x": {1: "frames"}, "y": {1: "frames"}}, path)


def lstm() -> Job:
    """Two bidirectional layers of 256 and a CTC head, on 0.5 to 8 seconds of 80 features."""
    random = np.random.default_rng(5)
    requests = [{"x": random.standard_normal((1, frames, 80), np.float32)} for frames in random.integers(50, 800, 8)]
    return derived("lstm", write_tagger), list(requests)


def write_decoder(repository: str, path: Path) -> None:
    script = Path(__file__).resolve().parents[1] / "examples/generate/export.py"
    folder, unfinished = downloaded(repository, "config.json", "model.safetensors").parent, path.with_suffix(".partial")
    subprocess.run([sys.executable, script, folder, unfinished], check=True)
    unfinished.rename(path)


def greedy_decoding(path: Path, repository: str) -> Job:
    """A prompt of 16 words with an empty cache, then one token a step, for 64 steps."""
    session = onnxruntime_session(path, threads=1)
    shapes = {port.name: port.shape for port in session.get_inputs()}
    past = {name: np.zeros((1, shape[1], 0, shape[3]), "f") for name, shape in shapes.items() if "past" in name}
    ids, seen, requests = np.array([tokenizer_of(repository).encode(" ".join(WORDS[:16])).ids], np.int64), 0, []
    for _ in range(64):
        total = seen + ids.shape[1]
        mask, positions = np.ones((1, total), np.int64), np.arange(seen, total)[None]
        request: Request = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, **past}
        requests.append({name: request[name] for name in shapes})
        logits, *present = session.run(None, requests[-1])
        ids, seen, past = logits[:, -1:].argmax(-1), total, dict(zip(past, present))
    return path, requests


def distilgpt2() -> Job:
    repository = "distilbert/distilgpt2"
    return greedy_decoding(derived("distilgpt2", partial(write_decoder, repository)), repository)


def smollm2_file() -> Path:
    return derived("smollm2", partial(write_decoder, SMOLLM2))


def write_smollm2_q4(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(str(smollm2_file()), block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


JOBS: dict[str, Callable[[], Job]] = {
    "minilm": partial(embeddings, "onnx/model.onnx"),
    "minilm_batched": partial(embeddings, "onnx/model.onnx", 40, range(1, 9)),
    "minilm_int8": partial(embeddings, "onnx/model_quantized.onnx"),
    "piper": piper,
    "lstm": lstm,
    "distilgpt2": distilgpt2,
    "smollm2": lambda: greedy_decoding(smollm2_file(), SMOLLM2),
    "smollm2_q4": lambda: greedy_decoding(derived("smollm2_q4", write_smollm2_q4), SMOLLM2),
}
# ONNX Runtime rounds their activations to 8 bits as it runs, so their errors are reported and not judged.
QUANTISED = {"minilm_int8", "smollm2_q4"}


def status_mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def added_mib(is_peer: bool, path: Path, folder: Path) -> int:
    """The most resident memory that loading the model and answering the pickled requests adds to a process."""
    before = status_mib("VmRSS")
    run = (
        partial(onnxruntime_session(path, threads=1).run, None)
        if is_peer
        else ferrule.build(path, device="cpu", threads=1).run
    )
    for request in sorted(folder.iterdir()):
        run(pickle.loads(request.read_bytes()))
    return round(status_mib("VmHWM") - before)


def measure_memory(name: str) -> Figures:
    path, requests = JOBS[name]()
    processes = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, processes.Pool(1, maxtasksperchild=1) as pool:
        for index, request in enumerate(requests):
            Path(folder, f"{index:04}").write_bytes(pickle.dumps(request))
        ours, theirs = (pool.apply(added_mib, (is_peer, path, Path(folder))) for is_peer in (False, True))
    return {"mib": ours, "onnxruntime_mib": theirs, "ratio": round(ours / theirs, 2)}


def measure(name: str) -> Figures:
    """The mean times leave out the first request. The error is the median over the requests."""
    path, requests = JOBS[name]()
    peer, engine = onnxruntime_session(path, threads=1), ferrule.build(path, device="cpu", threads=1)
    seconds, errors = [], []
    for request in requests:
        started = time.process_time()
        expected = peer.run(None, request)
        between = time.process_time()
        actual = engine.run(request)
        seconds.append((between - started, time.process_time() - between))
        errors.append(worst_error(actual.values(), expected))
    theirs, ours = (1e3 * np.mean(seconds[1:], axis=0)).tolist()
    figures: Figures = {"ms": round(ours, 3), "onnxruntime_ms": round(theirs, 3), "speed_up": round(theirs / ours, 2)}
    return figures | verdict([float(np.median(errors))], np.inf if name in QUANTISED else 1e-4)


if __name__ == "__main__":
    parser = parser_for(JOBS, __doc__)
    parser.add_argument("--memory", action="store_true", help="gives peak resident memory, each in its own process")
    options = parser.parse_args()
    run_jobs({name: partial(measure_memory if options.memory else measure, name) for name in JOBS}, options.jobs)
