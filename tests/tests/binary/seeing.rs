//! `explain`, `run --trace`, `status JOB` and `history`.

use std::collections::HashSet;

use crate::grid::Grid;
use crate::user::{ENDLESS, User, assert_has, eventually, repository};

#[test]
fn explain_names_the_pattern_or_the_part_of_the_condition() {
    let user = User::with(
        r#"param least = 10 in
        let short = replace Edge:a:b by a in
        let chain = replace Edge:_:b:_, Edge:b:_:_ by nothing in
        let heavy = replace Edge:a:_:w by nothing if a > 0 && w > least && a < 9 in
        let typed = replace Name:n by nothing if n > 3 in
        let same = replace Name:n by Name:n in
        let once = replace-one Go by Gone in
        let absent = replace Gone by nothing in
        let local(k) = (inner = replace x::Int by nothing if x == k) in
        < short, chain, heavy, typed, same, once, Go, Edge:1:2:5, Edge:3:4:6, Name:"ann", Box:< local(7), 8 > >"#,
    );
    for (rule, reason) in [
        ("short", &["no molecule matches `Edge:a:b` (job.hocl:2:29)", "these have its tag: Edge:"][..]),
        ("chain", &["`Edge:b:_:_`", "finds no partner"]),
        ("heavy", &["`w > least`", "is never true", "holds for Edge:"]),
        ("typed", &["`n > 3`", "wrong type", "Name:\"ann\""]),
        ("same", &["give back just what it took"]),
        ("once", &["fired 1 time", "used up"]),
        ("absent", &["fired 0 times", "in no solution"]),
        ("inner", &["in a sub-solution, `x == k`", "holds for 8"]),
    ] {
        assert_has(&user.ok(&format!("explain job.hocl {rule}")), reason);
    }
    assert_has(&user.ok("explain job.hocl heavy --set least=5"), &["fired 1 time"]);
    user.run("explain job.hocl light").exits(2).says("light");
}

#[test]
fn explain_evaluates_a_condition_that_calls_a_kernel() {
    let kernel = repository("tests/kernel-cases/escape.wasm");
    let user = User::with(&format!(
        "extern escape(x::Float, y::Float, limit::Int)::Int from {kernel:?} in
         < 2.0, inside = replace x::Float by Inside if escape(x, 0.0, 50) == 50 >"
    ));
    assert_has(&user.ok("explain job.hocl"), &["`escape(x, 0.0, 50) == 50`", "is never true"]);
}

#[test]
fn trace_prints_each_reaction_in_order() {
    let user = User::with("let down = replace N:n by N:n - 1, n if n > 0 in < down, N:2 >");
    let done = user.run("run job.hocl --trace").exits(0).prints("1\n2\nN:0\n");
    assert_eq!(done.stderr, "down: N:2 -> N:1, 2\ndown: N:1 -> N:0, 1\n");
}

#[test]
fn status_and_explain_say_what_holds_a_grid_job_back() {
    let Grid { submitter, workers: _workers } = Grid::new(2);
    submitter.write("serial.hocl", ENDLESS);
    submitter.submit("serial.hocl");
    eventually("a reason", || submitter.ok("status serial").contains("one bucket"));
    assert_has(&submitter.ok("status serial"), &["1 Count", "submitter (", "tick: "]);
    submitter.ok("cancel serial");

    submitter.submit("job.hocl --open");
    eventually("the job to be inert", || submitter.job("job")["state"] == "waiting");
    assert_has(&submitter.ok("status job"), &["brownian inject"]);
    eventually("an explanation", || submitter.ok("explain job square").contains("no molecule matches `Task:i`"));
}

#[test]
fn history_spends_each_bucket_once_and_accounts_for_every_reaction() {
    let Grid { submitter, workers: _workers } = Grid::new(2);
    submitter.ok("submit job.hocl --bucket-size 10 --wait");
    let history = submitter.ask("history job");
    let steps = history.as_array().unwrap();
    assert_eq!(steps.iter().map(|step| step["reactions"].as_u64().unwrap()).sum::<u64>(), 199);
    assert!(steps.iter().all(|step| step["peer_name"].as_str().unwrap().starts_with("worker")));
    let mut spent = HashSet::new();
    assert!(steps.iter().flat_map(|step| step["spent"].as_array().unwrap()).all(|id| spent.insert(id.to_string())));

    let graph = submitter.ok("history job --format dot");
    assert!(graph.starts_with("digraph") && graph.ends_with("}\n"));
    assert_eq!(graph.matches("shape=box").count(), steps.len());
}
