//! Every program under `cases/` and `kernel-cases/`, whose closing comments say what must happen, in each way of running it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::grid::Grid;
use crate::user::{Process, User, eventually, repository};

fn programs_under(folder: &Path) -> Vec<PathBuf> {
    let mut programs = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            programs.extend(programs_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "hocl") {
            programs.push(path);
        }
    }
    programs.sort();
    programs
}

/// How the case differs from what its comments say, if it does.
fn fault(user: &User, case: &Path, command: &str) -> Option<String> {
    let source = fs::read_to_string(case).unwrap();
    let said = |prefix| source.lines().filter_map(|line| line.strip_prefix(prefix)).collect::<Vec<_>>();
    let mut command = user.command(&format!("{command} {}", said("// args: ").join(" ").replace('"', "'")));
    let done = Process::start(command.arg(case.file_name().unwrap()).current_dir(case.parent().unwrap())).wait();

    let status = said("// exit: ").first().map_or(0, |status| status.parse().unwrap());
    let is_idiomatic = case.parent().unwrap().ends_with("jobs");
    let holds = done.status == Some(status)
        && done.stdout.lines().eq(said("//> "))
        && said("// stderr: ").iter().all(|text| done.stderr.contains(text))
        && !(is_idiomatic && done.stderr.contains("warning"));
    (!holds).then(|| format!("{}: {done:#?}", case.display()))
}

fn check_all(user: &User, command: &str, mut after_each: impl FnMut()) {
    let cases = ["tests/cases", "tests/kernel-cases"].map(|folder| programs_under(&repository(folder))).concat();
    assert!(cases.len() > 50, "the cases are missing");
    let faults: Vec<_> =
        cases.iter().map(|case| fault(user, case, command)).inspect(|_| after_each()).flatten().collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn on_one_thread() {
    check_all(&User::new(), "run --threads 1", || ());
}

#[test]
fn on_two_threads() {
    check_all(&User::new(), "run --threads 2", || ());
}

#[test]
fn on_two_threads_with_buckets_of_one_molecule() {
    check_all(&User::new(), "run --threads 2 --bucket-size 1", || ());
}

#[test]
fn on_a_throw_away_grid() {
    check_all(&User::new(), "run --peers 3", || ());
}

#[test]
fn on_real_nodes_with_buckets_of_one_molecule() {
    let grid = Grid::new(3);
    let stats = grid.submitter.path("stats.json");
    let (mut optimistic, mut pessimistic) = (0, 0);
    let command = format!("submit --wait --bucket-size 1 --stats '{}'", stats.display());
    // Peers turn pessimistic only where they happen to collide, so one pass may not show it.
    eventually("both capture sub-protocols to come into play", || {
        check_all(&grid.submitter, &command, || {
            if stats.exists() {
                let captures = &grid.submitter.json("stats.json")["captures"];
                optimistic += captures["optimistic"].as_u64().unwrap();
                pessimistic += captures["pessimistic"].as_u64().unwrap();
                fs::remove_file(&stats).unwrap();
            }
        });
        println!("{optimistic} optimistic and {pessimistic} pessimistic captures");
        optimistic > 0 && pessimistic > 0
    });
}
