"""An NVRTC that is older than the card: 11.7 knows nothing after sm_87."""

import os
import shutil
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import pytest


@pytest.fixture
def old_nvrtc():
    try:
        return next(file.locate() for file in files("nvidia-cuda-nvrtc-cu11") if file.name == "libnvrtc.so.11.2")
    except PackageNotFoundError:
        pytest.skip("NVIDIA's wheel of NVRTC 11 is not installed")


@pytest.fixture
def build(ferrule, root, stand_in_gpu, tmp_path):
    def run(nvrtc, architecture, *flags, status=0):
        words = [root / "examples/digits/digits.onnx", "-o", tmp_path / "engine", "--effort", "0", *flags]
        card = {"FERRULE_NVRTC": str(nvrtc), "FAKE_CUDA_ARCHITECTURE": str(architecture), "LD_LIBRARY_PATH": ""}
        return ferrule("build", *words, env=os.environ | stand_in_gpu | card, status=status).stderr

    return run


@pytest.mark.parametrize("architecture", [90, 120])
@pytest.mark.parametrize(("precision", "operands"), [("fp16", b"f16.f16"), ("tf32", b"tf32.tf32")])
def test_a_later_card_runs_the_kernels_of_an_earlier_one(
    build, old_nvrtc, stand_in_gpu, architecture, precision, operands
):
    notes = build(old_nvrtc, architecture, "--device", "cuda", "--precision", precision)
    assert notes.count("NVRTC 11.7 is too old") == 1
    kernels = [path.read_bytes() for path in Path(stand_in_gpu["FERRULE_CACHE"]).rglob("*.kernel")]
    assert all(b".target sm_87" in kernel for kernel in kernels)
    assert any(b"mma.sync.aligned" in kernel and operands in kernel for kernel in kernels)


def test_a_card_of_a_generation_that_it_knows_loses_nothing(build, old_nvrtc):
    assert "NVRTC" not in build(old_nvrtc, 89, "--device", "cuda")


def test_its_own_builtins_are_taken_from_among_others(build, old_nvrtc, tmp_path):
    for name in (old_nvrtc.name, "libnvrtc-builtins.so.11.7"):
        (tmp_path / name).symlink_to(old_nvrtc.with_name(name))
    (tmp_path / "libnvrtc-builtins.so.10.2").touch()
    assert "NVRTC" not in build(tmp_path / old_nvrtc.name, 86, "--device", "cuda")


def test_missing_builtins_are_named_and_auto_takes_the_cpu(build, old_nvrtc, tmp_path):
    alone = shutil.copy(old_nvrtc, tmp_path)
    message = build(alone, 86, "--device", "cuda", status=1)
    assert all(words in message for words in ("no_device", "libnvrtc-builtins.so.11.7", "LD_LIBRARY_PATH"))
    assert "running on the CPU: NVRTC 11.7 cannot open" in build(alone, 86)
