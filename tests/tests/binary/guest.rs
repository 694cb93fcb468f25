//! A node as its volunteer meets it: pause, settings, priority and the memory cap.

use crate::grid::{Grid, Node};
use crate::user::{ENDLESS, User, assert_has, eventually, sum_of_squares};

fn activity(node: &Node) -> String {
    node.ask("status --json")["activity"].as_str().unwrap().into()
}

#[test]
fn a_pause_stops_work_in_hand_outlasts_a_restart_and_loses_nothing() {
    let Grid { submitter, mut workers } = Grid::new(1);
    let worker = &mut workers[0];
    let endless = |job: &str| submitter.job(job)["reactions"].as_u64().unwrap();
    submitter.write("endless.hocl", ENDLESS);
    let job = submitter.submit("endless.hocl");
    eventually("the worker to work", || activity(worker).starts_with("Working"));
    worker.run("pause").exits(0).says("unpause");
    assert_has(&activity(worker), &["Not working", "paused"]);
    let before = endless(&job);
    worker.ok("unpause");
    eventually("the work to go on", || endless(&job) > before);
    submitter.ok(&format!("cancel {job}"));

    worker.ok("pause");
    worker.kill();
    worker.boot("");
    let job = submitter.submit("job.hocl");
    assert_has(&activity(worker), &["paused"]);
    assert_eq!(submitter.job(&job)["reactions"], 0);
    worker.ok("unpause");
    assert_eq!(submitter.ok(&format!("result {job} --wait")), sum_of_squares(100));
}

#[test]
fn another_member_finishes_what_a_paused_one_had_in_hand() {
    let Grid { submitter, workers } = Grid::new(1);
    let job = submitter.submit("job.hocl --set rounds=3000000");
    eventually("the worker to work", || {
        activity(&workers[0]).starts_with("Working") || submitter.job(&job)["state"] == "done"
    });
    workers[0].ok("pause");
    let _relief = submitter.invite("", "relief");
    assert_eq!(submitter.ok(&format!("result {job} --wait")), sum_of_squares(100));
}

#[test]
fn settings_apply_without_a_restart_and_replace_a_flag() {
    let node = Node::new(1, "");
    let threads = || node.ask("status --json")["threads"].as_u64().unwrap();
    node.run("config get threads").prints("1\n");
    node.run("config set Cores 3").exits(0).says("from now on");
    assert_eq!(threads(), 3);
    node.run("config set threads lots").exits(2).says("whole number");
    node.run("config set thread 2").exits(2).says("no setting `thread`");
    node.run("config set name lab 3").exits(0).says("next start");
    assert_has(&node.ok("config"), &["lab 3", "idle-after", "flag"]);

    let file = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let file = format!("{file}/brownian/settings.toml");
    node.write(&file, "threads = 5\n");
    eventually("the edited file to apply", || threads() == 5);
    node.write(&file, "threads = -5\n");
    node.run("config").exits(2).says("settings.toml");
    assert_eq!(threads(), 5);
    node.ok("config set threads 2");
    assert_eq!(threads(), 2);
}

#[test]
fn outside_its_hours_a_node_works_only_on_its_own_jobs() {
    let node = Node::new(1, "");
    // Today cannot be both.
    let is_outside = |day: &&str| {
        node.ok(&format!("config set hours {day}"));
        activity(&node).contains("outside its hours")
    };
    assert!(["Monday", "Thursday"].iter().any(is_outside));
    assert_eq!(node.ask("status --json")["threads"], 0);
    assert_eq!(node.ok("submit job.hocl --wait"), sum_of_squares(100));
    node.ok("config unset hours");
    assert_eq!(node.ask("status --json")["threads"], 1);
}

#[test]
fn settings_can_be_changed_before_any_node_has_run() {
    let user = User::new();
    user.run("config set memory 4 GB --data-dir new/place").exits(0).says("next start");
    assert_eq!(user.read("new/place/settings.toml"), "memory = \"4 GB\"\n");
    user.run("pause").exits(4).says("no node is running");
}

#[test]
fn config_takes_its_data_directory_before_or_after_the_action() {
    let user = User::new();
    user.ok("config --data-dir place set threads 3");
    assert_eq!(user.read("place/settings.toml"), "threads = 3\n");
    for line in ["config --data-dir place get threads", "config get --data-dir place threads"] {
        // The option outranks the variable, wherever it stands.
        crate::user::Process::start(user.command(line).env("BROWNIAN_DATA_DIR", "other")).wait().prints("3\n");
    }
    user.ok("config --data-dir place unset threads");
    assert_eq!(user.read("place/settings.toml"), "");
    user.run("config --json set threads 2").exits(2).says("--json");
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;

    use super::*;

    const CAP_BYTES: u64 = 300_000_000;
    const PRELUDE: &str = r#"
        let double(part, n) = if n == 0 then part else double(part @ part, n - 1) in
        let pad = double("x", 17) in
        let hoard(n, all) = hoard(n + 1, all @ [pad + n]) in"#;
    /// Growth by molecules, inside one molecule, inside one reaction, in one operation, and on being written out.
    const GROWING: [&str; 10] = [
        "replace Next:n:_ by Next:n + 1:0, Kept:(pad + n)",
        "replace Next:n:all by Next:n + 1:((pad + n):all)",
        "replace Next:n:_ by hoard(n, [])",
        "replace Next:_:_ by double(pad, 13)",
        "replace Next:_:_ by length(split(double(pad, 6), \"\"))",
        "replace Next:_:_ by length(join(1..5000, pad))",
        "replace Next:_:_ by length(str(double([pad], 12)))",
        "replace Next:_:_ by length(sort(double([2.5, 1.5], 24)))",
        "replace Next:_:_ by double([2.5, 1.5], 25)",
        "replace Next:_:_ by for i in 1..5000 yield [pad]:i",
    ];

    fn peak_bytes(node: &Node) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
        let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<u64>().unwrap() * 1024
    }

    #[test]
    fn a_job_that_grows_without_end_stays_under_the_cap_and_the_node_goes_on() {
        for program in GROWING {
            let node = Node::new(1, "");
            node.ok(&format!("config set memory {CAP_BYTES} B"));
            // Molecules that need no partner go to the disk, whose cap they meet instead.
            node.ok("config set disk 1 GB");
            node.write("grow.hocl", format!("{PRELUDE} < ({program}), Next:0:0 >"));
            let job = node.submit("grow.hocl");
            eventually("the cap to be met", || {
                let status = node.ok(&format!("status {job}"));
                assert!(peak_bytes(&node) < CAP_BYTES, "{program} took {} bytes", peak_bytes(&node));
                status.contains("more memory") || status.contains("`disk` setting")
            });
            assert_eq!(node.ok("submit job.hocl --wait"), sum_of_squares(100), "{program}");
        }
    }

    #[test]
    fn a_solution_larger_than_the_cap_is_joined_by_key_and_handed_on() {
        // 60,000 texts of 8 KiB, each with a partner from another block.
        let program = r#"
            let short = double("x", 13) in
            let make = replace Block:b by for i in 1..100 yield Half:(b % 300 * 100 + i):(short + b + "," + i) in
            let join = replace Half:k:a, Half:k:b by Whole:[a, b] in
            let measure = replace Whole:both by Count:length(both) in
            let add = replace Count:a, Count:b by Count:a + b in
            < (replace-one <make, join, ?w> by <measure, add, w>), (replace-one <measure, add, ?w> by w),
              < make, join, for b in 1..600 yield Block:b > >"#;
        let Grid { submitter, workers } = Grid::new(2);
        workers.iter().for_each(|worker| _ = worker.ok(&format!("config set memory {CAP_BYTES} B")));
        submitter.write("join.hocl", format!("{PRELUDE} {program}"));
        assert_eq!(submitter.ok("submit join.hocl --wait"), "Count:60000\n");
        workers.iter().for_each(|worker| assert!(peak_bytes(worker) < CAP_BYTES, "{}", peak_bytes(worker)));
    }

    #[test]
    fn workers_get_only_the_time_that_nothing_else_wants() {
        const SCHED_IDLE: &str = "5";
        let user = User::with(ENDLESS);
        let node = user.start("node --threads 1 --no-mdns --listen /ip4/127.0.0.1/tcp/0");
        eventually("the node to start", || user.run("peers").status == Some(0));
        user.ok("submit job.hocl");
        let is_idle = |name: &str| {
            let threads = fs::read_dir(format!("/proc/{}/task", node.id())).unwrap().flatten();
            let mut stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
            stats.any(|stat| stat.contains(name) && stat.split(' ').nth(40) == Some(SCHED_IDLE))
        };
        eventually("a worker in the idle class", || is_idle("(worker)"));
        assert!(!is_idle("(node)"));
    }
}
