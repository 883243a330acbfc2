"""The results of a run, as JSON and as a Markdown table."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from common import Case


@dataclass
class Results:
    command: str
    device: str
    precision: str
    cases: list[Case]
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        return Results(**fields | {"cases": [Case(**case) for case in fields["cases"]]})

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def geometric_mean(self) -> float | None:
        ratios = [case.speed_up for case in self.cases if case.speed_up]
        return statistics.geometric_mean(ratios) if ratios else None


def cells(case: Case) -> dict[str, str]:
    row = {"network": case.network, "batch": str(case.batch)}
    if case.threads:
        row["threads"] = str(case.threads)
    row["error"] = "FAILED" if case.failure else f"{case.error or 0:.1e}"
    if case.build_s:
        row["build s"] = f"{case.build_s:.1f}"
    row |= {f"{name} ms": f"{ms:.4g}" for name, ms in case.ms.items()}
    if case.speed_up:
        row["speed-up"] = f"{case.speed_up:.2f}x"
    if case.gflop and "ferrule" in case.ms:
        row["TFLOP/s"] = f"{case.gflop / case.ms['ferrule']:.1f}"
    return row | {f"{name} MiB": f"{size / 2**20:.0f}" for name, size in case.peak_bytes.items()}


def table(results: Results) -> str:
    rows = [cells(case) for case in results.cases]
    columns = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    widths = [max(len(name), *(len(row.get(name, "")) for row in rows)) for name in columns]
    grid = [columns, ["-" * width for width in widths], *([row.get(name, "") for name in columns] for row in rows)]
    lines = [f"{results.device}, {results.precision}", ""]
    lines += ["| " + " | ".join(text.rjust(width) for text, width in zip(line, widths)) + " |" for line in grid]
    lines += ["", *results.notes]
    if results.versions:
        lines.append(", ".join(f"{name} {version}" for name, version in results.versions.items()))
    if mean := results.geometric_mean():
        ratios = [case.speed_up for case in results.cases if case.speed_up]
        lines.append(f"Geometric mean of {len(ratios)} speed-ups: {mean:.2f}x; the least is {min(ratios):.2f}x")
    failed = [f"{case.name}: {case.failure}" for case in results.cases if case.failure]
    return "\n".join([*lines, *failed, f"{len(rows) - len(failed)} passed, {len(failed)} failed"])
