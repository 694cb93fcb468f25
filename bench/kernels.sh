#!/usr/bin/env bash
# The CPU time of C as a kernel and as a native program, each the least of three runs. Both are built by Zig, with
# 128-bit vectors. It needs `brownian` on the PATH, and `pip install ziglang==0.17.1`.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
export BROWNIAN_DATA_DIR=$PWD/data TIMEFORMAT='%U %S'

"$here/../examples/kernels/wasi-cc.sh" "$here/kernels.c" -o tool.wasm
python3 -m ziglang cc -O2 -mcpu=baseline -ffp-contract=off "$here/kernels.c" -o tool
echo 'extern tool from "tool.wasm" in param name = "" in < tool([name], "") >' > tool.hocl

least_seconds() {
  for _ in 1 2 3; do { time "$@" > printed; } 2>&1; done | awk '{ print $1 + $2 }' | sort -n | sed -n 1p
}

printf '| Program | Native, s | Kernel, s | Ratio |\n|---|---|---|---|\n'
for name in mandelbrot matrix quicksort sieve fibonacci; do
  native=$(least_seconds ./tool $name)
  expected=$(cat printed)
  kernel=$(least_seconds brownian run tool.hocl --set name=$name)
  [ "$(cat printed)" = "\"$expected\"" ]
  awk "BEGIN { printf \"| $name | %.2f | %.2f | %.1f |\n\", $native, $kernel, $kernel / $native }"
done
