#!/usr/bin/env bash
# Makes conda-forge's GCC 16, CMake 4.4 and Node.js 26 the defaults of an x86-64 Debian whose own are too old.
# It needs root and micromamba, and changes the whole system, so it is meant for containers and build machines.
set -euo pipefail
prefix=/opt/pgspindle-toolchain

if ! command -v micromamba >/dev/null; then
  echo "micromamba is not on PATH. With sudo, run: sudo env \"PATH=\$PATH\" $0" >&2
  exit 1
fi

apt-get update -qq
apt-get install -y -qq --no-install-recommends ca-certificates libc6-dev make

# Without conda's own C library: programs are built against Debian's, as the libraries that they use are.
micromamba create -q -y -p $prefix/gcc -c conda-forge --no-deps \
  {gcc_impl,gxx_impl,libgcc-devel,libstdcxx-devel}_linux-64=16 {libgcc,libsanitizer,libstdcxx}=16 \
  {binutils_impl,ld_impl}_linux-64
micromamba create -q -y -p $prefix/tools -c conda-forge cmake=4.4 nodejs=26

compiler=$prefix/gcc/bin/x86_64-conda-linux-gnu-g++
printf '#!/bin/sh\nexec %s --sysroot=/ "$@"\n' $compiler | install /dev/stdin /usr/local/bin/c++
ln -sf $prefix/tools/bin/{cmake,cpack,node,npm} /usr/local/bin/

echo $prefix/gcc/lib >/etc/ld.so.conf.d/00-pgspindle-toolchain.conf
ldconfig

# Clang, which builds the fuzzers, looks for GCC's standard library only where Debian puts it.
echo "--gcc-install-dir=$(dirname "$($compiler -print-libgcc-file-name)")" |
  install -D -m 644 /dev/stdin /usr/lib/llvm-22/bin/x86_64-pc-linux-gnu.cfg
