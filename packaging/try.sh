#!/usr/bin/env bash
# Unpacks each package that release.sh made, outside the checkout, and runs a job on a grid of two nodes with it.
# Usage: packaging/try.sh PACKAGE...
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for package in "${@:?name a tarball or a Debian package}"; do
  place=$(mktemp -d "$scratch/XXXXXX")
  case $package in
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
