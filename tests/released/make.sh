#!/usr/bin/env bash
# Adds the archive of a release: make.sh BINARY COMMIT. The programs are those of the first archive.
set -euo pipefail
brownian=$(realpath "$1")
here=$(realpath "$(dirname "$0")")
work=$(mktemp -d)
nodes=()
trap 'kill -9 "${nodes[@]}" 2> /dev/null || true; rm -rf "$work"' EXIT
cd "$work"
tar -xzof "$here/30f24d2.tar.gz" ./slow.hocl ./open.hocl ./runs.csv ./probe.wasm
export BROWNIAN_DATA_DIR=local

exits() { local status=0; "$brownian" "${@:2}" > /dev/null || status=$?; [ "$status" = "$1" ]; }
start() {
  "$brownian" node --always --no-mdns --threads 1 --listen /ip4/127.0.0.1/tcp/0 --data-dir "$@" &
  nodes+=($!)
  sleep 2
}

small=$("$brownian" run slow.hocl --set n=9)
slow=$("$brownian" run slow.hocl)
exits 0 map probe.wasm --input runs.csv -- write '{name}'
exits 3 run slow.hocl --max-reactions 300

BROWNIAN_DATA_DIR=founder
start founder
ticket=$("$brownian" invite --expires never)
start member --join "$ticket"
exits 0 config set disk "3 GB" --data-dir member
exits 0 submit slow.hocl --set n=9 --name finished --wait
exits 0 submit open.hocl --open --name open
exits 0 inject open "10, 100"
exits 3 submit slow.hocl --name limited --max-reactions 200 --wait
exits 0 submit slow.hocl --name running
sleep 1
exits 4 result running
kill -9 "${nodes[@]}"
wait

python3 -c 'import json, sys; json.dump({"small": sys.argv[1], "slow": sys.argv[2], "ticket": sys.argv[3]}, sys.stdout)' \
  "$small"$'\n' "$slow"$'\n' "$ticket" > expected.json
tar -czf "$here/$2.tar.gz" --exclude=socket .
