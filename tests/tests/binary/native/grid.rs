//! Native commands on real nodes: consent, placement, crashes and the owner's return.

use std::fs;

use super::{ONE_CALL, marker, processes, script, shell};
use crate::grid::{Grid, Node};
use crate::user::{User, assert_has, eventually};

/// A grid whose workers all run native commands. The submitter's `job.hocl` is [`ONE_CALL`].
fn consenting(size: usize) -> Grid {
    let grid = Grid::new(size);
    grid.workers.iter().for_each(|worker| _ = worker.ok("config set native true"));
    grid.submitter.write("job.hocl", ONE_CALL);
    grid
}

#[track_caller]
fn waits_because(submitter: &Node, job: &str, reason: &str) {
    eventually(reason, || submitter.ok(&format!("status {job}")).contains(reason));
    assert_eq!(submitter.job(job)["reactions"], 0);
}

fn files_in(node: &Node, folder: &str) -> usize {
    fs::read_dir(node.path(".local/share/brownian").join(folder)).map_or(0, Iterator::count)
}

#[test]
fn a_job_waits_for_consent_and_never_goes_to_a_stranger() {
    let Grid { submitter, workers } = Grid::new(1);
    let stranger = submitter.invite("--public", "stranger");
    stranger.ok("config set native true");
    submitter.write("job.hocl", ONE_CALL);
    script(&submitter, "tool", "echo ran");
    let job = submitter.submit("job.hocl");
    waits_because(&submitter, &job, "native");
    assert_has(&workers[0].run("doctor").stdout, &["config set native true"]);

    workers[0].ok("config set native true");
    assert_has(&submitter.ok(&format!("result {job} --wait")), &["\"ran\""]);
    assert_eq!([&workers[0], &stranger].map(|node| files_in(node, "sandbox/unpacked")), [1, 0]);
    assert_has(&workers[0].run("doctor").stdout, &["native commands run here"]);
}

#[test]
fn a_job_waits_for_a_machine_that_fits() {
    let Grid { submitter, workers } = consenting(1);
    script(&submitter, "tool", "echo $OMP_NUM_THREADS");
    workers[0].ok("config set memory 300 MB");
    let job = submitter.submit("job.hocl --memory 400MB --cores 2");
    waits_because(&submitter, &job, "memory");
    workers[0].ok("config set memory 2 GB");
    waits_because(&submitter, &job, "core");
    workers[0].ok("config set threads 2");
    assert_has(&submitter.ok(&format!("result {job} --wait")), &["\"2\""]);

    submitter.write("job.hocl", ONE_CALL.replace("from \"tool\"", "from \"no-such-program\""));
    waits_because(&submitter, &submitter.submit("job.hocl"), "no-such-program");
}

#[test]
fn an_environment_travels_once_and_then_only_what_changed() {
    let Grid { submitter, workers } = consenting(1);
    let add = |name: &str, count: u32| {
        shell(
            &submitter,
            &format!("mkdir -p env/{name}; head -c {count}00K /dev/urandom | split -b 100K - env/{name}/"),
        );
    };
    let bytes_sent = |expected: &str| {
        assert_has(&submitter.ok("submit job.hocl --env env --wait --stats stats.json"), &[expected]);
        submitter.json("stats.json")["bytes_sent"].as_u64().unwrap()
    };
    script(&submitter, "env/bin/tool", "ls ${0%/*}/.. | xargs");
    add("a", 150);
    add("c", 150);
    let first = bytes_sent("a bin c");
    assert!(first > 30_000_000 && bytes_sent("a bin c") < first / 100);
    assert_eq!(files_in(&workers[0], "sandbox/unpacked"), 1);
    add("b", 2);
    assert!(bytes_sent("a b bin c") < first / 2);
}

#[test]
fn a_call_runs_at_the_lowest_priority_stops_for_a_pause_and_dies_with_its_node() {
    let Grid { submitter, mut workers } = consenting(1);
    let (name, worker) = (marker(&submitter), &mut workers[0]);
    worker.kill();
    let node = worker.start(&format!("node --always --threads 1 --no-mdns --listen {}", worker.address));
    script(&submitter, "tool", &format!("exec -a {name} sleep 300"));
    submitter.submit("job.hocl --set seconds=300");
    let is = |state: &str| processes(&name).first().is_some_and(|fields| fields[0] == state);
    eventually("the call to start", || !processes(&name).is_empty());
    let (niceness, policy) = (16, 38);
    assert_eq!([niceness, policy].map(|field| processes(&name)[0][field].clone()), ["19", "5"]);
    worker.ok("pause");
    eventually("the call to stop", || is("T"));
    worker.ok("unpause");
    eventually("the call to go on", || is("S"));
    drop(node);
    eventually("the call and its files to go", || {
        processes(&name).is_empty() && files_in(worker, "sandbox/calls") == 0
    });
}

#[test]
fn a_long_call_between_two_reactants_is_let_finish() {
    let Grid { submitter, workers } = consenting(1);
    workers[0].ok("config set threads 2");
    script(&submitter, "tool", "sleep 4; echo slept");
    assert_has(&submitter.ok("submit job.hocl --wait"), &["\"slept\""]);
}

#[test]
fn withdrawing_consent_ends_a_running_call() {
    let Grid { submitter, workers } = consenting(1);
    let name = marker(&submitter);
    script(&submitter, "tool", &format!("exec -a {name} sleep 300"));
    submitter.submit("job.hocl --set seconds=300");
    eventually("the call to start", || !processes(&name).is_empty());
    workers[0].ok("config set native false");
    eventually("the call to end", || processes(&name).is_empty());
}

#[test]
fn a_row_that_fills_the_disk_or_the_memory_fails_alone() {
    let Grid { submitter, workers } = consenting(1);
    workers[0].ok("config set disk 30 MB");
    workers[0].ok("config set memory 300 MB");
    let text = "case $1 in
        disk) for i in {1..100}; do head -c 1M /dev/zero > /tmp/$i; done; sleep 100;;
        hidden) for i in {1..100}; do exec {fd}> ~/x; rm ~/x; head -c 1M /dev/zero >&$fd; done; sleep 100;;
        memory) (head -c 400M /dev/zero; sleep 100) | tail;;
    esac";
    script(&submitter, "tool", text);
    submitter.write("rows.csv", "mode\nfine\ndisk\nhidden\nmemory\nlast\n");
    submitter.run("map ./tool --input rows.csv --grid -- {mode}").exits(1).says("3 failed");
    let summary = submitter.read("results/summary.csv");
    assert_has(&summary, &["fine,ok", "last,ok", "of memory"]);
    assert_eq!(summary.matches("of disk").count(), 2, "{summary}");
}

#[test]
fn each_row_has_one_whole_outcome_whoever_crashes() {
    let Grid { submitter, mut workers } = consenting(3);
    script(&submitter, "tool", "sleep 0.1; head -c 100K /dev/urandom > noise; cksum < noise");
    shell(&submitter, "(echo n; seq 40) > rows.csv");
    let sweep = submitter.start("map ./tool --input rows.csv --grid");
    for worker in &mut workers[..2] {
        eventually("the worker to have a call", || {
            files_in(worker, "sandbox/unpacked") > 0 || submitter.path("results/40.txt").exists()
        });
        worker.kill();
    }
    sweep.wait().exits(0);
    shell(&submitter, "cd results; for n in $(seq 40); do cksum < $n/noise | cmp - $n.txt; done");
}

#[test]
fn a_sweep_keeps_its_rows_until_the_tools_contents_change() {
    let user = User::new();
    let sweep = |options: &str| user.run(&format!("map ./tool --env env --input rows.csv {options}")).exits(0);
    user.write("rows.csv", "n\n1\n2\n");
    user.write("env/module.py", "");
    script(&user, "tool", "echo $1");
    sweep("--peers 2 --cores 2").says("2 done now");
    shell(&user, "touch -d 2020-01-01 tool; mkdir env/__pycache__; echo > env/__pycache__/module.pyc");
    sweep("--memory 1GB").says("2 done before");
    user.write("env/module.py", "changed");
    sweep("").says("2 done now");
    sweep("--setenv A=b").says("2 done now");
}
