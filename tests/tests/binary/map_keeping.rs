//! What a sweep keeps, whatever becomes of its rows, its command or its job.

use std::fs;

use rustix::process::Signal;

use crate::grid::{Grid, Node};
use crate::map::{column, in_every_venue, scientist, with_tools};
use crate::user::{User, assert_has, eventually};

const SOLVE: &str = "--input codes.csv -- solve {code}";

fn write_codes(user: &User, codes: &[&str]) {
    user.write("codes.csv", codes.iter().fold("id,code\n".to_owned(), |rows, code| format!("{rows}x,{code}\n")));
}

fn wait_for_rows(user: &User, rows: impl IntoIterator<Item = usize>) {
    for row in rows {
        let is_whole = || fs::read(user.path(&format!("results/{row}.txt"))).is_ok_and(|text| !text.is_empty());
        eventually(&format!("row {row} to be written"), is_whole);
    }
}

#[test]
fn replicates_differ_and_are_the_same_everywhere() {
    let mut throws = Vec::new();
    in_every_venue(|user, venue| {
        write_codes(user, &["1", "1"]);
        user.ok(&format!("map habits.wasm {venue} --input codes.csv -- dice {{code}}"));
        write_codes(user, &["1", "2", "1", "1"]);
        user.run(&format!("map habits.wasm {venue} --input codes.csv -- dice {{code}}")).exits(0).says("2 done before");
        throws.push(column(user, "output"));
    });
    assert!(throws.iter().all(|each| *each == throws[0]), "{throws:?}");
    assert_eq!(throws[0].iter().collect::<std::collections::HashSet<_>>().len(), 4);
}

#[test]
fn every_row_keeps_what_it_left_however_it_ended() {
    in_every_venue(|user, venue| {
        write_codes(user, &["0", "10", "crash", "hang"]);
        let sweep = format!("map habits.wasm {venue} --call-timeout 3");
        user.run(&format!("{sweep} {SOLVE}")).exits(1).says("row 2: exited with status 10: a log").says("timed out");
        assert_eq!(column(user, "status"), ["ok", "failed", "failed", "failed"]);
        assert_eq!(column(user, "exit_status"), ["0", "10", "", ""]);
        assert_eq!(column(user, "output"), ["answer 0", "answer 10", "answer crash", "answer hang"]);
        for name in ["1", "failed/2", "failed/3", "failed/4"] {
            assert_eq!(
                user.read(&format!("results/{name}.err")) + &user.read(&format!("results/{name}/model")),
                "a log\na model"
            );
        }
        assert!(column(user, "seconds")[3].parse::<f64>().unwrap() >= 3.0);
        let machine = if venue == "--grid" { "worker" } else { "" };
        assert!(column(user, "machine").iter().all(|name| name.starts_with(machine) && !name.is_empty()));

        write_codes(user, &["0", "10", "20"]);
        user.run(&format!("{sweep} --ok-status 10,20 {SOLVE}")).exits(0).says("1 done now, 2 done before");
        assert_eq!(user.read("results/2.txt") + &user.read("results/2/model"), "answer 10\na model");
        assert!(!user.path("results/failed/2.txt").exists());
    });
}

#[test]
fn a_retry_has_other_entropy_and_is_the_same_everywhere() {
    let mut attempts = Vec::new();
    in_every_venue(|user, venue| {
        write_codes(user, &["1"; 12]);
        user.ok(&format!("map habits.wasm {venue} --retries 200 --input codes.csv -- flaky {{code}}"));
        attempts.push(column(user, "attempts"));
        write_codes(user, &["3"]);
        user.run(&format!("map habits.wasm {venue} --retries 2 {SOLVE}")).exits(1);
        assert_eq!(column(user, "attempts"), ["3"]);
    });
    assert!(attempts.iter().all(|each| *each == attempts[0]) && attempts[0].iter().any(|count| count != "1"));
}

#[test]
fn rows_are_written_beside_one_that_hangs_and_survive_a_kill() {
    in_every_venue(|user, venue| {
        let mut codes = vec!["0"; 600];
        codes[1] = "hang";
        write_codes(user, &codes);
        let sweep = user.start(&format!("map habits.wasm {venue} {SOLVE}"));
        wait_for_rows(user, [1].into_iter().chain(3..=600));
        user.run(&format!("map habits.wasm {SOLVE}")).exits(2).says("another sweep");
        drop(sweep);
        user.run(&format!("map habits.wasm --call-timeout 0.2 {SOLVE}")).exits(1).says("0 done now, 599 done before");
    });
}

#[test]
fn a_row_whose_files_are_gone_or_empty_runs_again_in_its_place() {
    let user = scientist();
    write_codes(&user, &["0"; 5]);
    user.ok(&format!("map habits.wasm {SOLVE}"));
    user.write("results/1.txt", "");
    user.write("results/2/model", "");
    fs::remove_dir_all(user.path("results/3")).unwrap();
    fs::remove_file(user.path("results/4.txt")).unwrap();
    user.run(&format!("map habits.wasm {SOLVE}")).exits(0).says("4 done now, 1 done before");
    assert_eq!(column(&user, "output_file"), ["1.txt", "2.txt", "3.txt", "4.txt", "5.txt"]);
    assert!((1..=5).all(|row| user.read(&format!("results/{row}/model")) == "a model"));
}

#[test]
fn what_a_power_cut_leaves_does_not_pass_for_a_result() {
    let user = scientist();
    write_codes(&user, &["0"; 3]);
    user.ok(&format!("map habits.wasm {SOLVE}"));
    // No row was synced, the last line is torn, and two files have the wrong bytes.
    let index = user.read("results/.brownian-calls");
    let entries: String = index.split_inclusive('\n').filter(|line| !line.starts_with("synced")).collect();
    user.write("results/.brownian-calls", entries + "0123\0\0");
    user.write("results/1.txt", "answ");
    user.write("results/2/model", [0; 7]);
    // A sweep of other rows syncs the folder in between.
    user.ok("map habits.wasm --input runs.csv");
    user.run(&format!("map habits.wasm {SOLVE}")).exits(0).says("2 done now, 1 done before");
    assert_eq!(user.read("results/1.txt") + &user.read("results/2/model"), "answer 0\na model");
}

#[test]
fn a_name_that_went_to_another_call_is_not_taken_for_the_first() {
    let user = scientist();
    user.ok("map habits.wasm --input runs.csv -- first {seed}");
    fs::remove_file(user.path("results/1.txt")).unwrap();
    user.ok("map habits.wasm --input runs.csv -- second {seed}");
    assert_eq!(user.read("results/1.txt"), "[second][1]");
    user.run("map habits.wasm --input runs.csv -- first {seed}").exits(0).says("1 done now");
    assert_eq!(column(&user, "output"), ["[first][1]", "[first][2]", "[first][3]"]);
}

#[test]
fn status_shows_the_row_that_hangs_and_a_cancelled_sweeps_advice_works() {
    let grid = Grid::new(2);
    let user = &grid.submitter;
    with_tools(user);
    write_codes(user, &["0", "hang", "3", "0"]);
    let line = format!("map habits.wasm --grid {SOLVE}");
    let sweep = user.start(&line);
    wait_for_rows(user, [1, 4]);
    let is_stuck = || {
        let status = user.ok("status habits");
        status.contains("2 of 4 rows done, 1 failed") && status.contains("row 2 on worker")
    };
    eventually("the status to show the row", is_stuck);
    assert_eq!(user.job("habits")["sweep"]["failed"], 1);

    let advice = user.run("cancel habits").exits(0).stderr;
    sweep.wait().exits(1).says("2 done now, 0 done before, 1 failed, 1 not run").says("same command");
    user.ok(advice.split('`').nth(1).unwrap().strip_prefix("brownian ").unwrap());
    let sweep = user.start(&line);
    eventually("the job to be picked up", || sweep.stderr().contains("picking up"));
    user.ok("cancel habits");
    sweep.wait().exits(1).says("2 done before");

    let sweep = user.start(&line);
    eventually("the same command to go on in a new job", || user.job("habits")["state"] == "running");
    sweep.signal(Signal::INT);
    sweep.wait().exits(130).says("the job goes on");
    assert_eq!(column(user, "status")[..2], ["ok", "not run"]);
}

#[test]
fn rows_that_a_job_lacks_are_run_after_it() {
    let submitter = Node::new(0, "");
    with_tools(&submitter);
    write_codes(&submitter, &["0", "0"]);
    submitter.ok(&format!("map habits.wasm --threads 1 {SOLVE}"));
    write_codes(&submitter, &["0", "0", "0"]);
    let line = format!("map habits.wasm --grid {SOLVE}");
    let first = submitter.start(&line);
    eventually("the command to say why it waits", || first.stderr().contains("the job waits"));
    drop(first);
    fs::remove_file(submitter.path("results/1.txt")).unwrap();
    let _worker = submitter.invite("", "worker");
    assert_has(&submitter.run(&line).exits(0).stderr, &["picking up", "2 done now, 1 done before"]);
}

#[test]
fn rows_too_many_for_one_message_all_arrive() {
    let user = scientist();
    let long = "x".repeat(30_000);
    user.write("long.csv", (1..=300).fold("id,text\n".to_owned(), |rows, row| format!("{rows}{row},{row}{long}\n")));
    user.run("map habits.wasm --peers 2 --input long.csv -- {text}").exits(0).says("300 done now");
    assert!((1..=300).all(|row| user.read(&format!("results/{row}.txt")) == format!("[{row}{long}]")));
}

#[test]
fn a_folder_of_the_first_release_is_continued() {
    let user = scientist();
    for (name, contents) in [("texts/a.txt", "one"), ("texts/b.txt", "two"), ("ref/r", "r"), ("ref/.h", "h")] {
        user.write(name, contents);
    }
    // What version 0.1.0 wrote for `--each texts --with ref -- cat {} r`, with a mark in one file and another emptied.
    let index = [
        "0d8bd12e73afa4ec7757bf79b837a7207563b4066169025cfb566f339dbdaa5c 1\n",
        "fd66a6b4bf2a6b0e232cb36168323fc052ae32c2ca5f15b87065ec29f81d04bd 2\n",
    ];
    user.write("results/.brownian-calls", index.concat());
    user.write("results/1.txt", "mark");
    user.write("results/2.txt", "");
    for said in ["1 done now, 1 done before", "2 done before"] {
        user.run("map habits.wasm --each texts --with ref/. -- cat {} r").exits(0).says(said);
        assert_eq!([column(&user, "output"), column(&user, "output_file")], [["mark", "twor"], ["1.txt", "2.txt"]]);
    }
}
