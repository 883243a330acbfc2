"""The manual's examples run, its excerpts are in the source, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PROGRAM

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_first_model(tmp_path, environment):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "check": False}
    options["env"] = environment | {"PATH": f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"}
    shell = subprocess.run(["bash", "-ec", "".join(blocks("first-model.md", "sh"))], **options)
    assert shell.returncode == 0, shell.stderr
    assert re.search(r" 7 +seven", shell.stdout)
    python = subprocess.run([sys.executable, "-c", "".join(blocks("first-model.md", "python"))], **options)
    assert python.returncode == 0, python.stderr
    assert python.stdout.startswith("invalid_shape\n")


def test_excerpts_are_from_the_source():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]pp"))
    excerpts = blocks("extending.md", "cpp")
    assert excerpts
    assert [excerpt for excerpt in excerpts if excerpt not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
