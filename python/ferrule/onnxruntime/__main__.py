"""`python -m ferrule.onnxruntime SCRIPT [ARGUMENT...]` runs a script in which `import onnxruntime` gives Ferrule's."""

from .._scripts import run_script
from . import install

run_script("ferrule.onnxruntime", install)
