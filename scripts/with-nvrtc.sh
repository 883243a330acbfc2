#!/usr/bin/env bash
# with-nvrtc.sh VENV COMMAND...: runs the command where it finds NVRTC, which the tests need to compile GPU kernels.
# NVRTC 12 comes from NVIDIA's wheel, even beside a CUDA toolkit, since 13 does not know the cards before sm_75.
set -euo pipefail
venv=$1
shift

if [[ -z ${FERRULE_NVRTC:-} ]]; then
  scripts/install-python-tools.sh "$venv" scripts/requirements-nvrtc.txt
  export FERRULE_NVRTC=/usr/local/cuda/lib64/libnvrtc.so.13:$(find "$venv" -name libnvrtc.so.12 -print -quit)
fi
exec "$@"
