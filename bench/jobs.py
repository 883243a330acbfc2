"""What gpu_jobs.py and cpu_jobs.py share. Both time whole jobs from Python, and print a line of JSON for each."""

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping

import ferrule
import numpy as np

Figures = dict[str, object]


def worst_error(actual: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> float:
    """The largest relative L2 error of any output."""
    pairs = zip(actual, expected, strict=True)
    return float(
        np.max([np.linalg.norm(a - b) / np.linalg.norm(b) if a.shape == b.shape else np.inf for a, b in pairs])
    )


def verdict(errors: Iterable[float], tolerance: float) -> Figures:
    error = float(np.max(list(errors)))
    failure = {} if error <= tolerance else {"failed": f"the error against the reference is above {tolerance:g}"}
    return {"error": float(f"{error:.2g}"), **failure}


def parser_for(jobs: Iterable[str], description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(jobs)}")
    return parser


def run_jobs(jobs: Mapping[str, Callable[[], Figures]], chosen: list[str]) -> None:
    """Exits with the status 1 if any job fails."""
    if unknown := sorted(set(chosen) - set(jobs)):
        sys.exit(f"there is no job {unknown[0]}; choose from {', '.join(jobs)}")
    warnings.simplefilter("ignore")
    failures = 0
    for name in chosen or jobs:
        try:
            figures = jobs[name]()
        except ferrule.Error as error:
            figures = {"failed": str(error)[:400]}
        failures += "failed" in figures
        print(json.dumps({"job": name, **figures}), flush=True)
    sys.exit(failures > 0)
