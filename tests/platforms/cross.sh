#!/usr/bin/env bash
# Runs a cargo command on the `brownian` package for another platform.
# Usage: tests/platforms/cross.sh COMMAND TARGET [OPTION...]
# Where the toolchain has no standard library for the target, one is built from conda-forge's rust-src, by micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."
command=${1:?name a cargo command} target=${2:?name a target}
shift 2

if [ ! -d "$(rustc --print target-libdir --target "$target")" ]; then
  version=$(rustc --version | cut -d ' ' -f 2)
  source=$(realpath -m "${CARGO_TARGET_DIR:-target}/rust-src-$version")
  [ -d "$source" ] || micromamba create -q -y -p "$source" -c conda-forge "rust-src=$version" >&2
  # Cargo has no other way to be told of sources outside the toolchain, which may not be ours to change.
  export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$source/lib/rustlib/src/rust/library
  set -- -Zbuild-std "$@"
fi
exec cargo "$command" --locked --package brownian --target "$target" "$@"
