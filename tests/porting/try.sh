#!/usr/bin/env bash
# Runs the C and C++ recipes of docs/kernels.md as they are written, and then the kernels that they built.
# It needs `brownian` on the PATH, and a Python into which pip may install.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
export BROWNIAN_DATA_DIR=$PWD/data

cp "$here"/*.c "$here"/*.cpp "$here"/*.hocl .
# shellcheck disable=SC2016 # The backticks are Markdown's.
sed -n '/^### C and C++/,/^```$/p' "$here/../../docs/kernels.md" | sed '1,/^```sh$/d; $d' > recipes.sh
bash -ex recipes.sh

diff <(brownian run recipes.hocl) - << 'END'
Assertion:true
C:"1 1 1 4000"
Cpp:"unwound own range number"
Function:1.0
Overflow:true
END
