//! Nodes that are killed, frozen, stopped and restarted in the middle of a job.

use rustix::process::Signal;

use crate::grid::Grid;
use crate::user::{eventually, sum_of_squares};

const TASKS: u64 = 200;

/// Returns with the workers frozen in the middle of a job. Its tasks grow until it lasts long enough to be caught.
fn start(grid: &Grid) -> String {
    let mut rounds = 2000;
    loop {
        let job = grid.submitter.submit(&format!("job.hocl --set n={TASKS} --set rounds={rounds} --bucket-size 2"));
        grid.submitter.wait_for_reactions(&job, 10);
        grid.workers.iter().for_each(|worker| worker.signal(Signal::STOP));
        if grid.submitter.job(&job)["reactions"].as_u64().unwrap() < TASKS {
            return job;
        }
        thaw(grid);
        rounds *= 4;
    }
}

fn thaw(grid: &Grid) {
    grid.workers.iter().for_each(|worker| worker.signal(Signal::CONT));
}

fn assert_exact(grid: &Grid, job: &str) {
    assert_eq!(grid.submitter.ok(&format!("result {job} --wait")), sum_of_squares(TASKS));
}

#[test]
fn workers_are_killed_frozen_and_restarted() {
    let mut grid = Grid::new(3);
    let job = start(&grid);
    grid.workers[0].kill();
    grid.workers[1].kill();
    grid.workers[0].boot("");
    assert_exact(&grid, &job);
    grid.workers[2].signal(Signal::CONT);
    eventually("the sleeper to learn of the end", || !grid.workers[2].ok("jobs").contains("running"));
    assert_exact(&grid, &job);
}

#[test]
fn the_job_finishes_while_its_submitter_is_away() {
    let mut grid = Grid::new(2);
    let job = start(&grid);
    grid.submitter.kill();
    thaw(&grid);
    eventually("the workers to finish", || grid.workers[0].job(&job)["state"] == "done");
    grid.submitter.boot("");
    assert_exact(&grid, &job);
}

#[test]
fn every_node_is_killed_and_the_result_outlives_another_restart() {
    let mut grid = Grid::new(2);
    let job = start(&grid);
    grid.submitter.kill();
    grid.workers.iter_mut().for_each(|worker| worker.kill());
    grid.workers.iter_mut().for_each(|worker| worker.boot(""));
    grid.submitter.boot("");
    assert_exact(&grid, &job);
    grid.workers.clear();
    grid.submitter.kill();
    grid.submitter.boot("");
    assert_exact(&grid, &job);
}

#[test]
fn a_newcomer_finishes_the_job_of_a_worker_that_was_told_to_stop() {
    let mut grid = Grid::new(1);
    let job = start(&grid);
    grid.workers[0].signal(Signal::TERM);
    thaw(&grid);
    grid.workers[0].wait_to_stop();
    let _newcomer = grid.submitter.invite("", "newcomer");
    assert_exact(&grid, &job);
}
