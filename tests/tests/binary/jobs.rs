//! Jobs on a grid: submitting, listing, cancelling and fetching.

use rustix::process::Signal;

use crate::grid::{Grid, Node};
use crate::user::{ENDLESS, assert_has, eventually, sum_of_squares};

#[test]
fn a_lone_node_runs_its_own_job_and_says_that_it_must_stay() {
    let node = Node::new(1, "");
    let job = node.run("submit job.hocl").exits(0).says("must stay").stdout;
    for _ in 0..2 {
        assert_eq!(node.ok(&format!("result {job} --wait")), sum_of_squares(100));
    }
    assert_eq!(node.ok(&format!("result {}", &job[..8])), sum_of_squares(100));
    node.run("result no-such-job").exits(2).says("no-such-job");
    node.run("node --no-mdns --listen /ip4/127.0.0.1/tcp/0").exits(2).says("already");
}

#[test]
fn several_jobs_run_at_once_and_keep_their_own_results() {
    let Grid { submitter, workers } = Grid::new(2);
    submitter.write("endless.hocl", ENDLESS);
    let endless = submitter.submit("endless.hocl");
    for n in [30, 40, 50] {
        submitter.run(&format!("submit job.hocl --set n={n} --name upto{n}")).exits(0).says("may leave");
    }
    for n in [50, 30, 40] {
        assert_eq!(submitter.ok(&format!("result upto{n} --wait")), sum_of_squares(n));
    }
    assert_eq!(submitter.ask("jobs --json").as_array().unwrap().len(), 4);
    assert_has(&submitter.ok("jobs"), &["endless", "running", "upto30", "done", "submitter"]);
    assert_has(&workers[0].ok("jobs"), &["endless", "submitter"]);
    submitter.run(&format!("result {endless}")).exits(4).says("--wait");
}

#[test]
fn jobs_of_one_second_keep_their_order_and_a_name_means_the_latest() {
    let mut node = Node::new(1, "");
    let jobs: Vec<_> = (1..=12).map(|n| node.submit(&format!("job.hocl --set n={n} --name same"))).collect();
    for _ in 0..2 {
        let listed = node.ask("jobs --json");
        let listed: Vec<_> = listed.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()).collect();
        assert_eq!(listed, jobs);
        assert_eq!(node.ok("result same --wait"), sum_of_squares(12));
        node.kill();
        node.boot("");
    }
}

#[test]
fn cancelling_stops_a_job_everywhere_and_keeps_its_state() {
    let Grid { submitter, workers } = Grid::new(2);
    submitter.write("endless.hocl", ENDLESS);
    let job = submitter.submit("endless.hocl");
    let waiter = submitter.start(&format!("result {job} --wait"));
    submitter.wait_for_reactions(&job, 1);
    submitter.ok(&format!("cancel {job}"));
    waiter.wait().exits(1).prints("").says("cancelled");
    assert!(submitter.run(&format!("result {job} --partial")).stdout.starts_with("Count:"));
    let is_idle = |worker: &Node| worker.ask("status --json")["running"].as_array().unwrap().is_empty();
    eventually("the workers to stop", || workers.iter().all(is_idle));
    submitter.ok(&format!("forget {job}"));
    assert_ne!(submitter.run(&format!("result {job} --partial")).prints("").status, Some(0));
}

#[test]
fn interrupting_a_wait_leaves_the_job_running() {
    let node = Node::new(1, "");
    node.write("endless.hocl", ENDLESS);
    let waiter = node.start("submit endless.hocl --wait");
    eventually("the job to be listed", || node.ok("jobs").contains("endless"));
    node.wait_for_reactions("endless", 1);
    waiter.signal(Signal::INT);
    waiter.wait().exits(130).says("brownian cancel");
    assert_eq!(node.job("endless")["state"], "running");
}

#[test]
fn redundant_and_verified_jobs_count_each_task_once() {
    let Grid { submitter, workers: _workers } = Grid::new(3);
    for option in ["--redundancy 2", "--verify all"] {
        assert_eq!(submitter.ok(&format!("submit job.hocl --set rounds=2000 --wait {option}")), sum_of_squares(100));
    }
}
