"""`python -m ferrule.tensorrt SCRIPT [ARGUMENT...]` runs a script in which `import tensorrt` gives Ferrule's."""

import os
import runpy
import sys

from . import install

if len(sys.argv) < 2:
    sys.exit("usage: python -m ferrule.tensorrt SCRIPT [ARGUMENT...]")
install(replace=True)
del sys.argv[0]
sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
runpy.run_path(sys.argv[0], run_name="__main__")
