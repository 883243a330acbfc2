"""Fixtures for tests that drive the program as a user does."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]


class Program:
    """`ferrule("run", model, ...)` runs a command, checks its exit status and gives the finished process."""

    def __init__(self, path, scratch):
        self.path = path
        self.scratch = scratch

    def __call__(self, *arguments, status=0, **options):
        options = {"stdin": subprocess.DEVNULL, "timeout": 300} | options
        command = [self.path, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, **options)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def fails(self, *arguments, status=1, **options):
        """The error message of a command that must fail."""
        return self(*arguments, status=status, **options).stderr

    def run(self, model, inputs, *flags):
        """Runs on arrays by name. Gives the outputs under the names of their files, without `.npy`."""
        folder = self.scratch.mktemp("run")
        words = []
        for index, (name, array) in enumerate(inputs.items()):
            np.save(folder / f"{index}.npy", array)
            words += ["--input", f"{name}={folder}/{index}.npy"]
        self("run", model, *words, "--save", folder / "saved", *flags)
        return {path.stem: np.load(path) for path in (folder / "saved").iterdir()}

    @staticmethod
    def saved_name(name):
        return re.sub(r"[^A-Za-z0-9._-]", "_", name)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def ferrule(tmp_path_factory):
    path = Path(os.environ.get("FERRULE_PROGRAM", ROOT / "build/release/bin/ferrule")).resolve()
    assert path.is_file(), f"{path} is missing; run make"
    return Program(path, tmp_path_factory)


@pytest.fixture
def stand_in_gpu(ferrule, tmp_path):
    """The variables with which a program compiles kernels into an empty cache, for a driver that runs none."""
    if "FERRULE_NVRTC" not in os.environ:
        pytest.skip("FERRULE_NVRTC does not name NVRTC")
    driver = ferrule.path.parents[1] / "lib/libfake_driver.so"
    return {"FERRULE_CUDA_DRIVER": str(driver), "FERRULE_CACHE": str(tmp_path / "cache")}


@pytest.fixture(scope="session")
def corpus():
    path = Path(os.environ.get("FERRULE_CORPUS", ROOT.parent / "shared/corpus")).resolve()
    if not path.is_dir():
        pytest.skip("there is no model corpus; FERRULE_CORPUS names its folder")
    return path
