#!/usr/bin/env python3
"""Plants protocol bugs in a copy of the workspace, one at a time, and counts the seeds that it takes to catch each.

Usage: netlab/plant-bugs.py [NAME...]. It exits 0 only if every bug is caught. CARGO names another cargo.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target/planted"
MOST_SEEDS = 5000

# Name, file, an expression that is right, and the wrong one. A bug that takes two changes has two lines.
BUGS = [
    ("spends-twice", "model/src/state.rs", "self.check(receipt)?",
     "self.check(receipt).or_else(|why| if matches!(why, Rejection::NotLive(_)) { Ok(()) } else { Err(why) })?"),
    ("two-writers-of-one-shared-version", "model/src/state.rs", "writes == 0 || current", "true"),
    ("injects-twice", "model/src/state.rs", "!self.has_injected(nonce)", "true"),
    ("spends-an-input-newer-than-its-step", "model/src/state.rs", "meta.version <= step.version", "true"),
    ("inert-marks-outlive-their-version", "model/src/planner/survey.rs", "meta.version != self.shared.version",
     "false"),
    ("reads-a-partner-that-has-changed", "model/src/state.rs", "self.check_partners(step)?", "()"),
    ("ends-before-buckets-have-met", "protocol/src/projection.rs", "self.state.is_inert()",
     "self.state.live().all(|meta| !matches!(meta.role, model::Role::Free | model::Role::Placeholder))"),
    ("orders-not-written", "protocol/src/job/submitter.rs",
     "self.persist(world, Record::Order(self.id, order.clone()))", "()"),
    ("acknowledges-failed-writes", "protocol/src/job/submitter.rs",
     "self.settle_command(world, command, order, durable)", "self.settle_command(world, command, order, true)"),
    ("trusts-an-unflushed-result", "protocol/src/member/archive.rs",
     "!remains.blobs().all(|hash| saved.held.contains(&hash))", "false"),
    ("never-rebuilds", "protocol/src/job/fetch.rs", "self.replay(&entry)", "()"),
    ("mixes-two-outcomes", "protocol/src/job/fetch.rs", "self.strike_lost(world, &meta, rounds)", "false"),
    ("mixes-two-outcomes", "protocol/src/job/fetch.rs", "!self.spec.options.needs.is_native()", "true"),
    ("never-takes-over", "protocol/src/job/follow.rs", "self.may_keep(world, &world.me) && !world.stopping", "false"),
    ("no-tombstones", "protocol/src/member/admission.rs", "Response::Ended(Box::new(archive.ending))",
     "Response::Unknown"),
    ("ends-with-checks-due", "protocol/src/job/keep.rs", "self.is_checked(world, outcome)", "true"),
    ("keeps-a-liars-work", "protocol/src/job/keep.rs", "self.ledger.strike(world.now, receipt, ban.then_some(maker))",
     "self.ledger.strike(world.now, Default::default(), None)"),
    ("believes-a-lone-stranger", "protocol/src/job/delegate.rs", "self.confirm(world, id)",
     "self.collect_outputs(world, id, vec![worker], Some(worker))"),
    ("believes-any-confirmation", "protocol/src/job/delegate/confirm.rs", "said.receipt == first.receipt", "true"),
    ("bans-both-sides-of-a-dispute", "protocol/src/job/delegate/confirm.rs", "*said != truth", "true"),
]


def plant() -> None:
    """Builds a copy in which the variable PLANTED switches one bug on."""
    tracked = subprocess.run(["git", "ls-files"], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    files = {name: (ROOT / name).read_bytes() for name in tracked.splitlines() if (ROOT / name).is_file()}
    for name, file, right, wrong in BUGS:
        pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", right)))
        switch = f'std::env::var("PLANTED").is_ok_and(|bug| bug == "{name}")'
        source, count = re.subn(pattern, f"(if {switch} {{ {wrong} }} else {{ {right} }})", files[file].decode())
        if count != 1:
            raise SystemExit(f"{name}: {file} has `{right}` {count} times")
        files[file] = source.encode()
    for name, contents in files.items():
        # Only what has changed is written, so that cargo builds no more than that.
        if not (COPY / name).exists() or (COPY / name).read_bytes() != contents:
            (COPY / name).parent.mkdir(parents=True, exist_ok=True)
            (COPY / name).write_bytes(contents)
    cargo = os.environ.get("CARGO", "cargo")
    subprocess.run([cargo, "build", "--quiet", "--release", "-p", "brownian-netlab"], cwd=COPY, check=True)


def main(names: list[str]) -> int:
    plant()
    missed = 0
    for name in names or dict.fromkeys(name for name, *_ in BUGS):
        netlab = str(COPY / "target/release/netlab")
        command = [netlab, "simulate", f"--seeds={MOST_SEEDS}", "--failures=1", "--threads=1"]
        run = subprocess.run(command, env={**os.environ, "PLANTED": name}, check=False, capture_output=True, text=True)
        caught = re.search(r"^seed (\d+) FAILS: (.{0,70})", run.stdout, re.MULTILINE)
        missed += not caught
        print(f"{name}: " + (f"{int(caught[1]) + 1} seeds: {caught[2]}" if caught else "NOT CAUGHT"), flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
