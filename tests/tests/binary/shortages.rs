//! Real nodes that are short of disk or bandwidth for good.

use std::fs;

use crate::grid::{Grid, Node};
use crate::map::{column, with_tools};
use crate::user::eventually;

const SWEEP: &str = "map habits.wasm --grid --each samples --with reference -- cat reference {}";

/// Runs a sweep in which each row prints a reference file and then its own number, and checks every row.
fn sweep(submitter: &Node, rows: usize, reference_bytes: usize) {
    let noise = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    let reference: Vec<_> =
        std::iter::successors(Some(1), noise).map(|it| (it >> 24) as u8).take(reference_bytes).collect();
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
