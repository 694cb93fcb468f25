//! A grid with several submitters: cancelling another's job, priorities, refusals and credit.

use std::time::Duration;

use serde_json::Value;

use crate::grid::Node;
use crate::user::{ENDLESS, assert_has, eventually, sum_of_squares};

/// One reaction that never ends, so its step can be suspended or cancelled but never wrapped up.
const ONE_LONG_REACTION: &str = "job.hocl --set n=1 --set rounds=1_000_000_000_000";

fn state_at(node: &Node, job: &str) -> Value {
    serde_json::from_str::<Value>(&node.run(&format!("status {job} --json")).stdout).unwrap_or_default()["state"].take()
}

fn is_working(node: &Node) -> bool {
    !node.ask("status --json")["running"].as_array().unwrap().is_empty()
}

#[test]
fn a_member_cancels_the_jobs_of_those_it_could_revoke_and_no_others() {
    let founder = Node::new(0, "--name founder");
    let (mut colleague, worker) = (founder.invite("--submit", "colleague"), founder.invite("", "worker"));
    colleague.write("runaway.hocl", ENDLESS);
    let job = colleague.submit("runaway.hocl");
    let all_see =
        |nodes: &[&Node], state: &str| eventually(state, || nodes.iter().all(|it| state_at(it, &job) == state));
    all_see(&[&founder, &worker], "running");
    worker.run("cancel runaway").exits(4).says("only colleague (").says("above it: founder (");
    founder.run("close runaway").exits(4).says("only colleague (");
    founder.run("cancel runaway").exits(0).says("colleague").says("can resume it");
    all_see(&[&founder, &worker, &colleague], "cancelled");

    // The old cancellation does not hold for the next run, and a new one does not need the submitter.
    eventually("the job to be resumed", || colleague.run("resume runaway").status == Some(0));
    all_see(&[&founder, &worker, &colleague], "running");
    let reactions = colleague.job(&job)["reactions"].as_u64().unwrap();
    founder.wait_for_reactions(&job, reactions + 1);
    colleague.kill();
    eventually("a keeper to take the cancellation", || founder.run("cancel runaway").status == Some(0));
    eventually("the work to stop", || !is_working(&worker));
    colleague.boot("");
    all_see(&[&founder, &worker, &colleague], "cancelled");

    let own = founder.submit("job.hocl --open");
    eventually("the founder's job to spread", || state_at(&colleague, &own).is_string());
    colleague.run(&format!("cancel {own}")).exits(4).says("only founder (");
}

#[test]
fn a_higher_priority_takes_the_thread_from_its_submitters_other_jobs_only() {
    let founder = Node::new(0, "");
    let colleague = founder.invite("--submit", "colleague");
    for node in [&founder, &colleague] {
        node.write("endless.hocl", ENDLESS);
    }
    let low = colleague.submit("endless.hocl --priority -1");
    colleague.wait_for_reactions(&low, 1);
    let high = colleague.submit("endless.hocl --priority 5");
    let steps = |job: &str| colleague.job(job)["steps"].as_u64().unwrap();
    eventually("the urgent job to start", || steps(&high) > 0);
    let (low_before, high_before) = (steps(&low), steps(&high));
    eventually("the urgent job to go on", || steps(&high) >= high_before + 4);
    assert!(steps(&low) <= low_before + 1, "equal jobs would have taken turns");
    assert_eq!(colleague.job(&high)["priority"], 5);

    assert_eq!(founder.ok("submit job.hocl --priority -9 --wait"), sum_of_squares(100));
    colleague.ok(&format!("cancel {high}"));
    eventually("the other job to go on", || steps(&low) > low_before + 1);
}

#[test]
fn refusing_a_submitter_ends_the_step_in_hand_and_both_are_told() {
    let founder = Node::new(0, "--name founder");
    let desktop = founder.invite("", "desktop");
    let job = founder.submit(ONE_LONG_REACTION);
    eventually("the step to start", || is_working(&desktop));
    desktop.ok("refuse founder");
    eventually("the step to end", || !is_working(&desktop));
    assert_has(&desktop.ok("status"), &["it refuses the jobs of founder ("]);
    eventually("the submitter to be told", || founder.ok(&format!("status {job}")).contains("it refuses the jobs of"));
    desktop.ok("refuse founder --undo");
    eventually("the step to start again", || is_working(&desktop));
}

#[test]
fn a_paused_member_is_not_at_work_and_earns_no_time() {
    let founder = Node::new(0, "");
    let desktop = founder.invite("", "desktop");
    let job = founder.submit(ONE_LONG_REACTION);
    eventually("the desktop to be at work", || founder.job(&job)["peers_at_work"] == 1);
    desktop.ok("pause");
    eventually("nobody to be at work", || [&founder, &desktop].iter().all(|it| it.job(&job)["peers_at_work"] == 0));
    founder.ok(&format!("cancel {job}"));

    desktop.ok("unpause");
    founder.write("endless.hocl", ENDLESS);
    let job = founder.submit("endless.hocl");
    founder.wait_for_reactions(&job, 1);
    eventually("a step to be under way", || is_working(&desktop));
    desktop.ok("pause");
    std::thread::sleep(Duration::from_secs(4));
    let steps = founder.job(&job)["steps"].as_u64().unwrap();
    desktop.ok("unpause");
    eventually("the suspended step to end", || founder.job(&job)["steps"].as_u64().unwrap() > steps);
    let status = founder.job(&job);
    let total =
        |what: &str| status["peers"].as_array().unwrap().iter().map(|it| it[what].as_f64().unwrap()).sum::<f64>();
    assert!(total("cpu_seconds") > 0.0 && total("cpu_seconds") < total("seconds") - 3.0, "{status}");
}
