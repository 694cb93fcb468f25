#!/usr/bin/env bash
# Builds brownian.exe, and has it join a Linux grid from under Wine, work, be killed, and write results.
# It needs micromamba, and Debian's gcc-mingw-w64-x86-64-win32, nasm, wine, wine64 and jq.
# BROWNIAN and BROWNIAN_EXE may name the Linux and the Windows binary; one that is not named is built.
set -euo pipefail
cd "$(dirname "$0")/../.."
repository=$PWD
built=$(realpath -m "${CARGO_TARGET_DIR:-target}")

stage() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }
fail() { echo "$1" >&2 && exit 1; }
for tool in x86_64-w64-mingw32-gcc nasm wine jq; do
  command -v "$tool" > /dev/null || fail "$tool is missing; the top of this script names the packages"
done

stage "Build"
if [ -z "${BROWNIAN-}" ]; then
  cargo build --locked --release --package brownian
  BROWNIAN=$built/release/brownian
fi
if [ -z "${BROWNIAN_EXE-}" ]; then
  CARGO_PROFILE_DEV_DEBUG=0 tests/platforms/cross.sh build x86_64-pc-windows-gnu
  BROWNIAN_EXE=$built/x86_64-pc-windows-gnu/debug/brownian.exe
fi

scratch=$(mktemp -d)
export WINEPREFIX=$scratch/wine WINEDEBUG=-all LC_ALL=C.UTF-8
# Without these, a new prefix would download Mono and Gecko, and add to the user's menus.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
clean_up() {
  [ $? = 0 ] || tail -n 30 "$scratch"/*.log >&2 || true
  jobs -p | xargs -r kill 2> /dev/null || true
  wineserver --kill || true
  wait
  rm -rf "$scratch"
}
trap clean_up EXIT
cp "$BROWNIAN" "$scratch/brownian"
cp "$BROWNIAN_EXE" "$scratch/brownian.exe"
cp -r examples tests/sweeps/habits.wasm tests/platforms/names.hocl "$scratch"
cd "$scratch"
x86_64-w64-mingw32-gcc -shared -o bcryptprimitives.dll "$repository/tests/platforms/bcryptprimitives.c"
x86_64-w64-mingw32-gcc -o pipe-access.exe "$repository/tests/platforms/pipe-access.c"
wineboot --init 2> wineboot.log

linux() { BROWNIAN_DATA_DIR=linux timeout 600 ./brownian "$@"; }
windows() { BROWNIAN_DATA_DIR=windows timeout 600 wine brownian.exe "$@"; }
# Whether the JSON on standard input passes a filter.
holds() { jq -en "input | $1" > /dev/null; }
await() {
  local end=$((SECONDS + 120))
  until "$@" 2> /dev/null; do
    ((SECONDS < end)) || fail "waited in vain for: $*"
    sleep 0.2
  done
}
exits_with() {
  local status=0
  "${@:2}" || status=$?
  [ "$status" = "$1" ] || fail "the status was $status, and not $1, of: ${*:2}"
}
reports() { "$1" status "${@:3}" --json | holds "$2"; }
# Wine 8 cannot open a socket for QUIC.
node=(node --no-mdns --always --normal-priority --listen /ip4/127.0.0.1/tcp/0)
start_windows() {
  BROWNIAN_DATA_DIR=windows wine brownian.exe "${node[@]}" --name windows --threads 1 "$@" >> windows.log 2>&1 &
  windows_node=$!
  await reports windows '.peers == 1'
}
# Windows took every step, and Linux replayed each one to the same receipt.
was_replayed() {
  linux status "$1" --json | jq -c '.peers[] | select(.steps > 0) | {name, steps, checked_steps, banned}' | tee shares
  jq -s . shares | holds 'length == 1 and (.[0] | .name == "windows" and .checked_steps == .steps and (.banned | not))'
}

stage "Join"
# With no thread of its own, the Linux node leaves all the work to the Windows one.
BROWNIAN_DATA_DIR=linux ./brownian "${node[@]}" --name linux --threads 0 > linux.log 2>&1 &
linux_node=$!
await reports linux '.addresses != []'
start_windows --join "$(linux invite --submit)"
linux peers

stage "The pipe admits its user alone"
access=$(wine pipe-access.exe "\\\\.\\pipe\\brownian-$(od -An -v -tx1 windows/control.pipe | tr -d ' \n')")
echo "$access"
grep -Eqx 'O:(S-1-5-21-[-0-9]+)D:P?\(A;;[A-Za-z0-9]+;;;\1\)' <<< "$access"

stage "Rules"
primes=(examples/primes.hocl --set blocks=24 --set width=5000)
linux submit "${primes[@]}" --name rules --verify all --wait > rules.txt
linux run "${primes[@]}" | diff - rules.txt
was_replayed rules

stage "WebAssembly"
picture=(examples/mandelbrot.hocl --set width=400 --set height=300)
linux submit "${picture[@]}" --name kernel --verify all --wait --output picture
linux run "${picture[@]}" --output expected-picture
diff -r expected-picture picture
was_replayed kernel

stage "A kill in mid-job"
primes=(examples/primes.hocl --set blocks=48)
linux submit "${primes[@]}" --name killed --verify all
await reports linux '.steps > 0' killed
kill -KILL "$windows_node"
wait "$windows_node" || true
reports linux '.state == "running"' killed || fail "the job ended before the kill"
exits_with 4 windows status
start_windows
linux result killed --wait > killed.txt
linux run "${primes[@]}" | diff - killed.txt
was_replayed killed

stage "Results on Windows"
windows submit names.hocl --wait --output names
diff <(cd names && grep -r '' -- * | sort) - << 'END'
%63on.txt:con.txt
12%3A30%3F.txt:12:30?.txt
Twin.txt:Twin.txt
dot%2E/%6Eul:dot./nul
twin~3678786a.txt:twin.txt
END
printf 'row,ending,file\nplain,0,model\naux,0,<a|b>\ntrap,crash,x\nloop,hang,x\n' > rows.csv
sweep=(map habits.wasm --input rows.csv --output-name '{row}' --output sweep --call-timeout 2 --grid)
exits_with 1 windows "${sweep[@]}" -- solve '{ending}' '{file}'
[ "$(cat sweep/plain/model sweep/%61ux/%3Ca%7Cb%3E sweep/%61ux.txt)" = "a modela modelanswer 0" ]
[ "$(cat sweep/failed/{trap,loop}.txt)" = $'answer crash\nanswer hang' ]

stage "A result outlasts a kill, with no other member to ask"
kill "$linux_node"
kill -KILL "$windows_node"
wait
BROWNIAN_DATA_DIR=windows wine brownian.exe "${node[@]}" --threads 1 >> windows.log 2>&1 &
await reports windows '.peers == 0'
windows result names --output names-again
diff -r names names-again

stage "Done"
