"""Standing in for another package, in a script that is not edited."""

import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any


def module_of(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members)
    return module


def stand_in(name: str, package: ModuleType, submodules: Iterable[ModuleType], replace: bool) -> None:
    """Makes `import name` give `package`, in this process."""
    present = sys.modules.get(name) or importlib.util.find_spec(name)
    if present not in (None, package) and not replace:
        raise ImportError(f"another {name} package is installed; call install(replace=True) to hide it")
    sys.modules.update({name: package} | {module.__name__: module for module in submodules})


def run_script(package: str, install: Callable[[bool], None]) -> None:
    """The main function of `python -m PACKAGE SCRIPT [ARGUMENT...]`."""
    if len(sys.argv) < 2 or not os.path.exists(sys.argv[1]):
        sys.exit(f"usage: python -m {package} SCRIPT [ARGUMENT...], where SCRIPT is a Python file")
    install(True)
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")
