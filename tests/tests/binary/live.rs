//! Open jobs: `inject`, `watch` and `close`.

use crate::grid::{Grid, Node};
use crate::user::{eventually, repository, sum_of_squares};

#[test]
fn acknowledged_injections_are_applied_once_across_crashes() {
    let Grid { mut submitter, mut workers } = Grid::new(2);
    let job = submitter.submit("job.hocl --set n=0 --open");
    for task in 1..=12 {
        submitter.ok(&format!("inject {job} Task:{task}"));
        if task % 4 == 0 {
            let victim = if task == 8 { &mut submitter } else { &mut workers[0] };
            victim.kill();
            victim.boot("");
        }
    }
    submitter.pipe("for i in 13..20 yield Task:i\n", &format!("inject {job} -")).exits(0).says("8 molecules");
    submitter.ok(&format!("close {job}"));
    assert_eq!(submitter.ok(&format!("result {job} --wait")), sum_of_squares(20));
    submitter.run(&format!("inject {job} Task:1")).exits(2).says("closed");
}

#[test]
fn the_service_example_rebinds_as_failures_and_rules_are_injected() {
    let Grid { submitter, workers: _workers } = Grid::new(2);
    let program = repository("examples/service.hocl");
    let submitted = submitter.run(&format!("submit '{}' --open --name shop", program.display())).exits(0);
    assert!(!submitted.stderr.contains("warning"), "{}", submitted.stderr);
    let watch = submitter.start("watch shop Bound:_");
    let rebinds_to = |server: &str| eventually(server, || watch.stdout().ends_with(&format!("+ Bound:\"{server}\"\n")));
    rebinds_to("paris");
    submitter.ok("inject shop Down:\"paris\"");
    rebinds_to("oslo");
    submitter.ok("inject shop thrift");
    rebinds_to("lagos");
    submitter.ok("close shop");
    let seen = watch.wait().exits(0).stdout;
    assert!(seen.ends_with("- Bound:\"oslo\"\n+ Bound:\"lagos\"\n"), "{seen}");
}

#[test]
fn wrong_items_and_closed_jobs_are_refused() {
    let node = Node::new(1, "");
    node.submit("job.hocl --open --name open");
    node.run("inject open Task:").exits(2).says("items:1:");
    node.run("inject open Task:1/0").exits(2).says("items:1:6");
    node.run("watch open Task:+").exits(2).says("pattern:1:");
    node.write("endless.hocl", crate::user::ENDLESS);
    node.submit("endless.hocl");
    node.run("inject endless 1").exits(2).says("--open");
}
