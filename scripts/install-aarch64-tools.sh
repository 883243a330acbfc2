#!/usr/bin/env bash
# install-aarch64-tools.sh FOLDER: fetches a cross compiler for glibc 2.17, and Arm builds of the image codecs, from
# conda-forge. A distribution's own cross compiler targets that distribution's glibc, which is too new for a Jetson.
set -euo pipefail
folder=$1

[[ ! -e $folder/installed || ! -e $folder/libraries/include/tiffio.h ]] || exit 0
command -v micromamba >/dev/null || { echo "The Arm build needs micromamba, to fetch its compiler." >&2; exit 1; }
echo "Installing with micromamba, in $folder: GCC 14 for AArch64, libjpeg-turbo, libpng, libtiff, libwebp and zlib"
rm -rf "$folder/tools" "$folder/libraries"
micromamba create -qy -p "$folder/tools" -c conda-forge gxx_impl_linux-aarch64=14 sysroot_linux-aarch64=2.17
micromamba create -qy -p "$folder/libraries" -c conda-forge --platform linux-aarch64 \
  libjpeg-turbo libpng libtiff libwebp-base zlib yaml
touch "$folder/installed"
