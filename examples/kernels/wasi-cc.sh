#!/bin/sh
# A C and C++ compiler for kernels: `zig cc`, with the flags and the few functions that real programs need.
# It takes a compiler's usual arguments. Put `--c++` first for C++. Set ZIG if Zig is not PyPI's `ziglang`.
set -eu
here=$(dirname "$0")
zig=${ZIG:-python3 -m ziglang}

driver=cc
if [ "${1-}" = --c++ ]; then
  driver=c++
  shift
  set -- -fwasm-exceptions "$@"
fi

links=true
for argument; do
  case $argument in -c | -E | -S | -M | -MM | --version) links=false ;; esac
done
if $links; then
  # Zig puts the stack first in memory, so an overflow crashes the program instead of corrupting its data.
  set -- -Wl,-z,stack-size=8388608 "$here/wasi-port.c" "$@"
  if [ $driver = c++ ]; then
    lib=$($zig env | sed -n 's/.*\.lib_dir = "\(.*\)",/\1/p')
    # These come first, so that the linker does not take their namesakes from the library.
    set -- "$here/wasi-port.cpp" -fdeclspec "$@" \
      -idirafter "$lib" -idirafter "$lib/libcxx/src" -I "$lib/libunwind/include"
  fi
fi

# shellcheck disable=SC2086 # $zig may be several words.
exec $zig $driver -target wasm32-wasi -O2 -UNDEBUG -mcpu=generic+simd128+exception_handling \
  -mllvm -wasm-enable-sjlj -mllvm -wasm-use-legacy-eh=false \
  -D_WASI_EMULATED_SIGNAL -D_WASI_EMULATED_PROCESS_CLOCKS -D_WASI_EMULATED_MMAN -D_WASI_EMULATED_GETPID \
  -include "$here/wasi-port.h" "$@"
