#!/usr/bin/env bash
# Unpacks each package that release.sh made, outside the checkout, and runs a job on a grid of two nodes with it.
# Usage: packaging/try.sh PACKAGE...
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# In a fresh virtual environment, with no other binary to be found.
try_wheel() {
  python3 -m venv "$2/venv"
  "$2/venv/bin/pip" install -q --disable-pip-version-check "$1"
  (cd "$2" && env -i HOME="$2" PATH=/usr/bin:/bin venv/bin/python -c '
import brownian
with brownian.Executor(peers=2) as executor:
    squares = list(executor.map(lambda n: n * n, range(100)))
program = "input ns(n::Int) in let add = replace a::Int, b::Int by a + b in < add, ...ns >"
assert brownian.run(program, {"ns": squares}, peers=2) == {"untagged": [{"field1": 328350}]}')
  echo "$1 runs a grid job"
}

for package in "${@:?name a tarball, a wheel or a Debian package}"; do
  place=$(mktemp -d "$scratch/XXXXXX")
  case $package in
    *.whl) try_wheel "$package" "$place"; continue ;;
    *.deb) dpkg-deb --extract "$package" "$place" ;;
    *) tar -C "$place" -xzf "$package" ;;
  esac
  prefix=$(echo "$place"/*)
  gzip --test "$prefix/share/man/man1/brownian.1.gz"
  bash -n "$prefix/share/bash-completion/completions/brownian"
  result=$(cd "$place" && HOME=$place "$prefix/bin/brownian" example primes --peers 2 \
    --set start=1 --set blocks=10 --set width=100)
  if [ "$result" != $'Primes:168\nTwins:35' ]; then
    echo "$package counted the primes up to 1,000 as: $result" >&2
    exit 1
  fi
  echo "$package runs a grid job"
done
