#!/usr/bin/env bash
# with-nvrtc.sh VENV COMMAND...: runs the command where it finds NVRTC, which the tests need to compile GPU kernels.
# Without a CUDA toolkit, NVRTC comes from NVIDIA's wheel.
set -euo pipefail
venv=$1
shift

has_toolkit() {
  compgen -G '/usr/local/cuda/lib64/libnvrtc.so*' >/dev/null || [[ $(/sbin/ldconfig -p) == *libnvrtc.so* ]]
}

if [[ -z ${FERRULE_NVRTC:-} ]] && ! has_toolkit; then
  scripts/install-python-tools.sh "$venv" scripts/requirements-nvrtc.txt
  FERRULE_NVRTC=$(find "$venv" -name libnvrtc.so.12 -print -quit)
  # NVRTC opens its library of built-in functions by name.
  export FERRULE_NVRTC LD_LIBRARY_PATH=$(dirname "$FERRULE_NVRTC")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
exec "$@"
