#!/usr/bin/env bash
# Times native calls beside xargs, and measures what an environment costs a first and a second job.
# Usage: bench/native.sh [ENVIRONMENT]   It starts three nodes on loopback. BROWNIAN names the binary, ROWS the calls.
set -euo pipefail
brownian=$(realpath "${BROWNIAN:-target/release/brownian}")
environment=${1:+$(realpath "$1")}
rows=${ROWS:-10000}
nodes=()
cd "$(mktemp -d)"
trap 'kill "${nodes[@]}"; wait; rm -rf "$PWD"' EXIT
export BROWNIAN_DATA_DIR=$PWD/submitter

start_node() {
  "$brownian" node --always --no-mdns --normal-priority --listen /ip4/127.0.0.1/tcp/0 "$@" 2> /dev/null &
  nodes+=($!)
}
milliseconds() {
  local start=${EPOCHREALTIME/[.,]/}
  "$@" > log 2>&1 || { cat log >&2; return 1; }
  echo $(((${EPOCHREALTIME/[.,]/} - start) / 1000))
}

start_node --threads 0
until ticket=$("$brownian" invite 2> /dev/null); do sleep 0.1; done
for worker in 1 2; do start_node --threads 1 --native --data-dir "worker$worker" --join "$ticket"; done
until [ "$("$brownian" peers --json | grep -c '"id"')" = 2 ]; do sleep 0.1; done

seq "$rows" > numbers
(echo n; cat numbers) > rows.csv
bare=$(milliseconds xargs -P2 -n1 -a numbers /bin/true)
echo "xargs -P2: $rows calls of true in $bare ms"
for venue in --threads=2 --grid; do
  taken=$(milliseconds "$brownian" map /bin/true --input rows.csv "$venue" --output "results$venue")
  echo "map $venue: $taken ms, $((100 * taken / bare))% of that"
done

[ -n "$environment" ] || exit 0
echo 'extern nothing_at_all from "true" in < (replace-one Call by nothing_at_all([], "")), Call >' > call.hocl
echo "the environment has $(du -sm "$environment" | cut -f 1) MiB"
# With one worker paused, both jobs go to the other.
"$brownian" pause --data-dir worker2 2> /dev/null
for job in first second; do
  taken=$(milliseconds "$brownian" submit call.hocl --env "$environment" --wait --stats stats.json)
  echo "the $job job: $taken ms, $(grep -o '"bytes_sent": *[0-9]*' stats.json | tr -dc 0-9) bytes sent"
done
