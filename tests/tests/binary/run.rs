//! `run` and `check`: options, exit statuses and messages.

use std::io::Read;
use std::process::Stdio;

use crate::user::{ENDLESS, SQUARES, User, assert_has, sum_of_squares};

#[test]
fn options_settle_how_each_table_is_read() {
    let user = User::new();
    user.write("job.hocl", "input a(x::Int, y::Int?) in input b(s::String) in < ...a, ...b >");
    user.write("a.txt", "p q\n1 NA\n");
    user.write("b.txt", "name\nann\n");
    let run = "run job.hocl --input a=a.txt --input b=b.txt";
    user.run(run).exits(2).says("a.txt:1").says("--header");
    let settled = user.run(&format!("{run} --header --no-header=b --separator a=space"));
    settled.exits(0).prints("\"ann\"\n\"name\"\n1:Missing\n").says("`p` as `x`").says("\"NA\" was read as Missing");
    user.run(&format!("{run} --skip c=1")).exits(2).says("no table called `c`");
    user.run(&format!("{run} --header --no-header")).exits(2).says("twice");
}

#[test]
fn a_correct_program_prints_its_result_and_nothing_else() {
    let user = User::with(SQUARES);
    let done = user.run("run job.hocl --set n=12").exits(0).prints(&sum_of_squares(12));
    assert_eq!(done.stderr, "");
    assert_eq!(std::fs::read_dir(user.path("")).unwrap().count(), 1, "a run leaves no file behind");
}

#[test]
fn wrong_commands_exit_with_2_and_name_the_cause() {
    let user = User::with(SQUARES);
    user.write("two.hocl", "input left in input right in < ...left, ...right >");
    user.write("constant.hocl", "let broken = 1 / 0 in < broken >");
    for (line, cause) in [
        ("run absent.hocl", "absent.hocl"),
        ("run job.hocl --set m=1", "n, rounds"),
        ("run job.hocl --set n", "NAME=VALUE"),
        ("run job.hocl --set n=ten", "ten"),
        ("run job.hocl --input job.hocl", "no input"),
        ("run job.hocl --format xml", "xml"),
        ("run job.hocl --threads 0", "--threads"),
        ("run job.hocl --peers 0", "--peers"),
        ("run job.hocl --timeout soon", "soon"),
        ("run job.hocl --stats absent/stats.json", "absent/stats.json"),
        ("run two.hocl --input job.hocl", "left, right"),
        ("run two.hocl --input left=job.hocl", "--input right=FILE"),
        ("run two.hocl --input left=job.hocl --input left=two.hocl", "twice"),
        ("run two.hocl --input left=- --input right=-", "standard input"),
        ("run constant.hocl", "constant.hocl:1:14"),
        ("check constant.hoc", "constant.hoc"),
    ] {
        user.run(line).exits(2).prints("").says(cause);
    }
}

#[test]
fn commands_that_need_a_node_exit_with_4_without_one() {
    let user = User::with(SQUARES);
    for line in ["submit job.hocl", "result 12ab", "jobs", "peers", "status", "invite", "cancel 12ab", "members"] {
        user.run(line).exits(4).prints("").says("brownian node");
    }
}

#[test]
fn the_only_input_needs_no_name_and_can_be_piped() {
    let user = User::with("input amounts(amount::Int) in < sum(amounts) >");
    user.write("year=2024.csv", "amount\n1\n2\n");
    assert_eq!(user.ok("run job.hocl --input year=2024.csv"), "3\n");
    assert_eq!(user.ok("run job.hocl --input amounts=year=2024.csv"), "3\n");
    user.pipe("4\n5\n", "run job.hocl --input -").exits(0).prints("9\n");
}

#[test]
fn a_default_may_depend_on_a_parameter_that_is_set() {
    let user = User::with("param a = 1 in param b = a * 2 in param c = 1 / (a - 1) in < b, c >");
    assert_eq!(user.ok("run job.hocl --set c=7 --set a=5"), "7\n10\n");
}

#[test]
fn limits_exit_with_3_and_name_the_busiest_rules() {
    let user = User::with(ENDLESS);
    user.run("run job.hocl --max-reactions 500").exits(3).prints("").says("tick").says("job.hocl:1:");
    user.run("run job.hocl --timeout 0.2").exits(3).says("tick");
    user.run("run job.hocl --timeout 0.2 --peers 2").exits(3).says("tick");
    user.write("first.hocl", "let spin(n) = spin(n) in < spin(1) >");
    user.run("run first.hocl --timeout 0.2").exits(3).says("first solution");
}

#[test]
fn a_seed_fixes_the_order_on_one_thread() {
    let user = User::with("let mix = replace a::Int, b::Int by (a * 3 + b) mod 1000003 in < mix, 1..300 >");
    let first = user.ok("run job.hocl --threads 1 --seed 5");
    assert!((0..3).all(|_| user.ok("run job.hocl --threads 1 --seed 5") == first));
}

#[test]
fn a_condition_that_met_only_wrong_types_is_warned_of() {
    let user = User::with("input words in\nlet big = replace Word:w by nothing if w > 3 in\n< big, Word:words[0] >");
    user.write("words.txt", "seven\n");
    for way in ["", "--peers 2"] {
        user.run(&format!("run job.hocl --input words.txt {way}")).exits(0).says("warning").says("job.hocl:2:40");
    }
}

#[test]
fn stats_count_reactions_by_peer() {
    let user = User::with(SQUARES);
    for way in ["", "--peers 3"] {
        user.ok(&format!("run job.hocl --stats stats.json {way}"));
        let stats = user.json("stats.json");
        assert_eq!(stats["reactions"], 199);
        let peers = stats["peers"].as_array().unwrap();
        assert_eq!(peers.iter().map(|peer| peer["reactions"].as_u64().unwrap()).sum::<u64>(), 199);
        assert!(peers.iter().all(|peer| peer["id"].is_string()));
        let counts = [&stats["steps"], &stats["bytes_sent"], &stats["captures"]["aborted"]];
        assert!(counts.iter().all(|count| count.is_u64()), "{stats}");
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let user = User::with("< 1..300000 >");
    let mut child = user.command("run job.hocl").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    let done = child.wait_with_output().unwrap();
    assert_eq!((done.status.code(), &done.stderr[..]), (Some(0), &[][..]));
}

#[test]
fn check_says_how_rules_spread_without_running_them() {
    let user = User::with(ENDLESS);
    assert_has(&user.ok("check job.hocl"), &["tick", "job.hocl:1:"]);
    user.write("wrong.hocl", "< x >");
    user.run("check wrong.hocl").exits(2).says("wrong.hocl:1:3");
    user.write("kernel.hocl", "extern tool from \"absent.wasm\" in < 1 >");
    user.run("check kernel.hocl").exits(2).says("absent.wasm").says("kernel.hocl:1:");
}

#[test]
fn a_map_that_grows_without_end_stops_at_the_memory_setting() {
    let user = User::with(
        "let fill(m, n) = fill(put(m, n, n), n + 1) in let swell = replace N:n by fill({}, n) in < swell, N:1 >",
    );
    user.ok("config set memory 256MB");
    user.run("run job.hocl").exits(3).says("swell");
}
