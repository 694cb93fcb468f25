//! Sweeps with `map`.

mod calls;

use std::fs;

use crate::grid::{Grid, Node};
use crate::user::{User, eventually, repository};

const SWEEP: &str = "--input runs.csv -- --people 500 --beta {beta} --seed {seed}";

pub fn with_tools(user: &User) {
    fs::copy(repository("examples/kernels/epidemic.wasm"), user.path("epidemic.wasm")).unwrap();
    fs::copy(repository("tests/kernel-cases/tool.wasm"), user.path("tool.wasm")).unwrap();
    fs::copy(repository("tests/sweeps/habits.wasm"), user.path("habits.wasm")).unwrap();
    user.write("runs.csv", "beta,seed\n0.5,1\n-1,2\n0.2,3\n");
}

pub fn scientist() -> User {
    let user = User::new();
    with_tools(&user);
    user
}

pub fn column(user: &User, name: &str) -> Vec<String> {
    let mut summary = csv::Reader::from_path(user.path("results/summary.csv")).unwrap();
    let place = summary.headers().unwrap().iter().position(|header| header == name).unwrap();
    summary.records().map(|row| row.unwrap()[place].into()).collect()
}

/// Runs a check as a new user on this machine's threads, on a throw-away grid and on a real one.
pub fn in_every_venue(mut check: impl FnMut(&User, &str)) {
    check(&scientist(), "--threads 2");
    check(&scientist(), "--peers 2");
    let grid = Grid::new(2);
    with_tools(&grid.submitter);
    check(&grid.submitter, "--grid");
}

#[test]
fn one_bad_row_costs_nothing_and_every_venue_gives_the_same_files() {
    let mut summaries = Vec::new();
    in_every_venue(|user, venue| {
        user.run(&format!("map epidemic.wasm {venue} {SWEEP}")).exits(1).says("row 2").says("--beta needs a number");
        assert!(user.read("results/summary.csv").starts_with("beta,seed,status,output,output_file,files,error,exit_"));
        assert_eq!(column(user, "status"), ["ok", "failed", "ok"]);
        assert_eq!(column(user, "beta"), ["0.5", "-1", "0.2"]);
        assert_eq!(column(user, "output")[2], user.read("results/3.txt").trim());
        assert!(user.read("results/1/days.csv").starts_with("day,susceptible,infectious,recovered\n0,490,10,0\n"));
        summaries.push(["output", "output_file", "files", "error", "exit_status"].map(|name| column(user, name)));
    });
    assert!(summaries.iter().all(|summary| *summary == summaries[0]));
}

#[test]
fn a_sweep_run_again_makes_only_the_calls_that_are_new() {
    let user = scientist();
    user.run(&format!("map epidemic.wasm {SWEEP}")).exits(1).says("2 done now, 0 done before, 1 failed");
    // Were the first row run again, or its number reused, this mark would go.
    user.write("results/1.txt", "mark");
    user.write("runs.csv", "\u{feff}Seed;Beta\r\n9;0,9\r\n2;0,4\r\n1;0,5\r\n3;0,2\r\n\r\n");
    user.run(&format!("map epidemic.wasm {SWEEP}")).exits(0).says("2 done now, 2 done before, 0 failed");
    assert_eq!(column(&user, "output_file"), ["5.txt", "2.txt", "1.txt", "3.txt"]);
    assert_eq!(column(&user, "output")[2], "mark");

    fs::remove_file(user.path("results/3.txt")).unwrap();
    user.run(&format!("map epidemic.wasm {SWEEP}")).exits(0).says("1 done now, 3 done before");
    user.run(&format!("map epidemic.wasm {SWEEP} --gamma 0.2")).exits(0).says("4 done now");
}

#[test]
fn a_sweep_that_was_stopped_keeps_the_rows_that_it_finished() {
    let user = scientist();
    user.write("runs.csv", "beta,seed\n0.5,1\n0.5,2\n0.5,3\n0.5,1\n");
    user.run(&format!("map epidemic.wasm --threads 1 --max-reactions 1 {SWEEP}")).exits(3).says("same command");
    assert!(column(&user, "status").contains(&"not run".into()) && column(&user, "status").contains(&"ok".into()));
    user.ok(&format!("map epidemic.wasm {SWEEP}"));
    assert_eq!(column(&user, "output_file"), ["1.txt", "2.txt", "3.txt", "4.txt"]);
}

#[test]
fn a_grid_sweep_goes_on_without_its_command_and_is_picked_up_again() {
    let submitter = Node::new(0, "");
    with_tools(&submitter);
    let line = format!("map epidemic.wasm --grid {SWEEP}");
    let first = submitter.start(&line);
    eventually("the job to be listed", || submitter.ok("jobs").contains("epidemic"));
    drop(first);
    let _worker = submitter.invite("", "worker");
    eventually("the job to end", || submitter.job("epidemic")["state"] == "done");
    submitter.run(&line).exits(1).says("picking up").says("2 done now");
    for _ in 0..2 {
        assert!(!submitter.run(&line).exits(1).says("2 done before, 1 failed").stderr.contains("picking up"));
    }
}

#[test]
fn files_reach_the_tool_in_its_directory_or_on_its_standard_input() {
    let user = scientist();
    user.write("texts/a.txt", "=one");
    user.write("texts/b.txt", "two");
    user.ok("map tool.wasm --each texts --stdin -- shout");
    assert_eq!(column(&user, "output"), ["'=ONE", "TWO"]);
    user.ok("map tool.wasm --each texts/*.txt --output copies -- copy {} loud-{#}.txt");
    assert_eq!(user.read("copies/2/loud-2.txt"), "TWO");
    user.write("names.csv", "id,name\n1,texts/b.txt\n");
    user.ok("map tool.wasm --input names.csv --with texts --with runs.csv --output named -- copy {name} out");
    assert_eq!(user.read("named/1/out"), "TWO");
}

#[test]
fn the_printed_program_runs_as_its_first_line_says() {
    let user = scientist();
    user.write("odd.csv", "the \"mode\",if,row\npeek,\"a\\\"\"b\",1\n");
    user.write("texts/a.txt", "one");
    for (sweep, result) in [
        (&format!("epidemic.wasm --hocl {SWEEP}")[..], "Ran:3:1:(Ok:((Exit:0):"),
        ("tool.wasm --hocl --input odd.csv", "Ran:1:1:(Ok:((Exit:0):Bytes(7,"),
        ("tool.wasm --hocl --each texts/a.txt --with texts --with odd.csv --stdin -- shout", "(Exit:0):Bytes(3,"),
        ("habits.wasm --hocl --each texts --with texts/{} --retries 1 -- cat {} texts/{}", "(Exit:0):Bytes(6,"),
    ] {
        let program = user.ok(&format!("map {sweep}"));
        user.write("sweep.hocl", &program);
        let line = program.lines().next().unwrap().replace("// brownian ", "").replace("FILE", "sweep.hocl");
        let done = user.run(&line.replace('"', "")).exits(0);
        assert!(done.stdout.contains(result) && done.stderr.is_empty(), "{program}\n{done:?}");
    }
    assert!(!user.path("results").exists());
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let user = scientist();
    user.run("map epidemic.wasm --input runs.csv -- {gamma}").exits(2).says("beta, seed");
    user.run("map epidemic.wasm --each runs.csv tool.wasm").exits(2).says("glob in quotes");
    user.run("map absent.wasm --input runs.csv").exits(2).says("absent.wasm");
    user.run("map runs.csv --input runs.csv").exits(2).says("WebAssembly");
    user.write("mine/summary.csv", "precious");
    user.run(&format!("map epidemic.wasm --output mine {SWEEP}")).exits(2).says("--output");
    assert_eq!(user.read("mine/summary.csv"), "precious");
}
