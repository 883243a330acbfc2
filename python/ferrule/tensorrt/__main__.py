"""`python -m ferrule.tensorrt SCRIPT [ARGUMENT...]` runs a script in which `import tensorrt` gives Ferrule's."""

from .._scripts import run_script
from . import install

run_script("ferrule.tensorrt", install)
