#!/usr/bin/env bash
# Makes a wheel that runs on any Linux with glibc 2.28 or later, such as RHEL 8, Debian 10 and Ubuntu 20.04.
# Usage: packaging/wheel.sh [FOLDER]   (default: target/dist). It installs its own tools with pip, under target/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/target/dist}"
out=$(cd "${1:-$root/target/dist}" && pwd)
glibc=2.28
platform=manylinux_${glibc/./_}_$(uname -m)
tools=$root/target/wheel-tools
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

python3 -m venv "$tools"
"$tools/bin/pip" install -q --disable-pip-version-check auditwheel hatchling cargo-zigbuild ziglang >&2

# A binary needs the glibc that it was linked against. Zig has the stubs of older ones, so only the link is made again.
cat > "$tools/bin/link-for-glibc-$glibc" << LINKER
#!/bin/sh
PATH="$tools/bin:\$PATH" exec cargo-zigbuild zig cc -- -target $(uname -m)-linux-gnu.$glibc "\$@"
LINKER
chmod +x "$tools/bin/link-for-glibc-$glibc"
cd "$root"
cargo rustc --release --locked -p brownian --bin brownian --target-dir target -- \
  -C "linker=$tools/bin/link-for-glibc-$glibc" -C strip=symbols >&2

BROWNIAN=$root/target/release/brownian WHEEL_PLATFORM=$platform "$tools/bin/hatchling" build -t wheel -d "$stage" >&2
wheel=$(echo "$stage"/*.whl)
needs=$("$tools/bin/auditwheel" show "$wheel" | grep -o 'manylinux_2_[0-9]*' | tail -1)
if [ "${needs##*_}" -gt "${glibc#*.}" ]; then
  echo "the wheel needs $needs, and not $platform" >&2
  exit 1
fi
mv "$wheel" "$out"
echo "$out/$(basename "$wheel")"
