//! Going on after a limit, a failure, a cancel or Ctrl-C.

use rustix::process::Signal;

use crate::grid::Grid;
use crate::user::{ENDLESS, SQUARES, User, eventually, sum_of_squares};

const ONE_BAD_TASK: &str = "let f = replace Task:n by Done:6 / n in < f, Task:0, Task:2, Task:3 >";

#[test]
fn a_local_run_goes_on_from_each_limit_until_it_is_done() {
    let user = User::with(SQUARES);
    for way in ["--threads 1", "--threads 2 --bucket-size 5", "--peers 2 --bucket-size 5"] {
        let run = user.run(&format!("run job.hocl --max-reactions 20 {way}")).exits(3).saved_run();
        assert!(user.ok(&format!("result {run} --partial")).contains("Task:"));
        user.run(&format!("result {run}")).exits(3).prints("");
        user.run("resume --max-reactions 2").exits(3).says(&run);
        assert_eq!(user.ok(&format!("resume {run} --stats stats.json")), sum_of_squares(100));
        assert_eq!(user.json("stats.json")["reactions"], 199);
        user.run("resume").exits(2).says("no local run");
    }
}

#[test]
fn an_interrupted_run_keeps_what_it_has_done() {
    let user = User::with(ENDLESS);
    let process = user.start("run job.hocl --trace");
    eventually("a reaction", || process.stderr().contains("Count:0 -> Count:1"));
    process.signal(Signal::INT);
    let done = process.wait().exits(1).says("brownian resume");
    let (reactions, run) = (done.stderr.matches(" -> ").count(), done.saved_run());
    assert_eq!(user.ok(&format!("result {run} --partial")), format!("Count:{reactions}\n"));
    user.ok(&format!("forget {run}"));
    user.run("resume").exits(2);
}

#[test]
fn a_grid_job_goes_on_after_a_limit_a_cancel_and_a_failure() {
    let Grid { submitter, workers } = Grid::new(2);
    submitter.run("submit job.hocl --bucket-size 5 --max-reactions 20 --name short --wait").exits(3).says("square");
    assert_eq!(submitter.ok("resume short --wait"), sum_of_squares(100));

    workers.iter().for_each(|worker| drop(worker.ok("refuse submitter")));
    let job = submitter.submit("job.hocl");
    submitter.ok(&format!("cancel {job}"));
    submitter.run(&format!("result {job} --wait")).exits(1);
    workers.iter().for_each(|worker| drop(worker.ok("refuse submitter --undo")));
    submitter.ok(&format!("resume {job}"));
    assert_eq!(submitter.ok(&format!("result {job} --wait")), sum_of_squares(100));

    submitter.write("bad.hocl", ONE_BAD_TASK);
    submitter.run("submit bad.hocl --wait").exits(1).prints("").says("Task:0");
    assert!(submitter.run("result bad --partial").exits(0).says("Task:0").stdout.contains("Task:0"));
    submitter.run("resume bad --keep-going --wait").exits(1).prints("Done:2\nDone:3\n").says("Task:0");
}
