//! Real nodes that are short of memory, disk or bandwidth for good.

use std::fs;
use std::process::Command;

use crate::grid::{Grid, Node};
use crate::map::{column, with_tools};
use crate::user::{Process, User, eventually, repository};

const SWEEP: &str = "map habits.wasm --grid --each samples --with reference -- cat reference {}";

/// Bytes that no compression makes smaller.
fn noise(length: usize) -> Vec<u8> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(1), next).map(|state| (state >> 24) as u8).take(length).collect()
}

/// Runs a sweep in which each row prints a reference file and then its own number, and checks every row.
fn sweep(submitter: &Node, rows: usize, reference_bytes: usize) {
    let reference = noise(reference_bytes);
    with_tools(submitter);
    submitter.write("reference", &reference);
    (1..=rows).for_each(|row| submitter.write(&format!("samples/{row:03}"), row.to_string()));
    submitter.ok(SWEEP);
    assert_eq!(column(submitter, "status"), vec!["ok"; rows]);
    for row in 1..=rows {
        let output = fs::read(submitter.path(&format!("results/{row}.txt"))).unwrap();
        assert!(output == [&reference, row.to_string().as_bytes()].concat(), "row {row}");
    }
}

#[test]
fn results_may_be_larger_than_all_the_workers_disks() {
    let grid = Grid::new(2);
    grid.workers.iter().for_each(|worker| _ = worker.ok("config set disk 15 MB"));
    sweep(&grid.submitter, 50, 1_000_000);
}

#[test]
fn a_file_reaches_every_worker_over_a_slow_uplink() {
    let grid = Grid::new(4);
    grid.submitter.ok("config set bandwidth 100 kB");
    sweep(&grid.submitter, 4, 600_000);
}

#[test]
fn a_job_that_fills_every_disk_says_so_and_is_forgotten() {
    let Grid { submitter, workers } = Grid::new(2);
    let nodes = || workers.iter().chain([&submitter]);
    for setting in ["disk 20 MB", "memory 256 MB"] {
        nodes().for_each(|node| _ = node.ok(&format!("config set {setting}")));
    }
    submitter.write("grow.hocl", "< (replace x::Int by hash(x), hash(x, 1)), 1 >");
    let job = submitter.submit("grow.hocl");
    eventually("the status to give the reason", || submitter.ok(&format!("status {job}")).contains("disk is full"));
    submitter.run(&format!("cancel {job}"));
    submitter.ok(&format!("forget {job}"));
    eventually("the space to come back", || nodes().all(|node| node.ask("status --json")["disk_bytes"] == 0));
}

fn with_load(user: &User, amounts: &[u64]) {
    fs::copy(repository("tests/sweeps/load.wasm"), user.path("load.wasm")).unwrap();
    user.write("rows.csv", amounts.iter().fold("n\n".to_string(), |table, amount| format!("{table}{amount}\n")));
}

#[test]
fn a_large_row_has_a_nodes_whole_memory_and_a_leaking_one_fails_alone() {
    let Grid { submitter, workers } = Grid::new(1);
    for setting in ["memory 600 MB", "threads 4"] {
        workers[0].ok(&format!("config set {setting}"));
    }
    with_load(&submitter, &[0, 250, 0, 5000, 0]);
    submitter.run("map load.wasm --grid --input rows.csv -- megabytes {n} {#}").exits(1).says("row 4");
    assert_eq!(column(&submitter, "status"), ["ok", "ok", "ok", "failed", "ok"]);
}

#[test]
fn a_file_that_an_earlier_job_sent_does_not_travel_again() {
    let Grid { submitter, workers } = Grid::new(1);
    with_load(&submitter, &[1, 2]);
    submitter.write("reference", noise(5_000_000));
    let received = |seed: u32| {
        submitter.ok(&format!("map load.wasm --grid --input rows.csv --with reference -- read reference {seed}{{n}}"));
        workers[0].ask("status --json")["bytes_received"].as_u64().unwrap()
    };
    let first = received(1);
    assert!(first > 5_000_000 && received(2) < first + 500_000);
}

#[cfg(target_os = "linux")]
#[test]
fn jobs_that_have_ended_leave_a_nodes_memory() {
    let node = Node::new(1, "");
    let kibibytes_after = |jobs: u32| {
        (0..jobs).for_each(|_| _ = node.ok("submit job.hocl --set n=3 --wait"));
        let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        field.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    // A job that stays in memory takes about 30 KiB, so these would take 24 MiB.
    let before = kibibytes_after(200);
    let after = kibibytes_after(800);
    assert!(after < before + 10 * 1024, "{before} KiB, and then {after}");
}

#[test]
fn a_local_run_that_outgrows_the_memory_setting_stops_and_says_where() {
    let user = User::with("let double = replace x::Int by hash(x), hash(x, 1) in < double, 1 >");
    user.ok("config set memory 256 MB");
    for threads in [1, 2] {
        user.run(&format!("run job.hocl --threads {threads}")).exits(3).says("memory").says("double").saved_run();
    }
    user.write("range.hocl", "< 1..4000000000 >");
    user.run("run range.hocl").exits(3).says("memory");
    user.write("table.hocl", "input rows(n::Int) in < rows >");
    let pack = "yes 1000000007 | head -n 60000000 | gzip -1 > rows.csv.gz";
    Process::start(Command::new("sh").args(["-c", pack]).current_dir(user.path(""))).wait().exits(0);
    user.run("run table.hocl --input rows.csv.gz").exits(3).says("memory");
}
