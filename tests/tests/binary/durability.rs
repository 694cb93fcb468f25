//! What a node has acknowledged survives a power failure, going by a trace of its system calls.

mod trace;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use self::trace::{Call, Disk};
use crate::grid::Node;
use crate::user::{Process, User, eventually};

/// The test asks for a job of this name after each command, which marks the command's end in the trace.
const MARK: &str = "end-of-command";

/// A node with no worker threads, so that all it writes is on a command's account.
struct Traced {
    _process: Process,
    user: User,
    data: PathBuf,
    commands: usize,
}

impl Traced {
    fn start() -> Self {
        let user = User::with("let add = replace x::Int, y::Int by x + y in < add, 1, 2, \"first-molecule\" >");
        let data = user.path("").canonicalize().unwrap().join("new/data");
        let node = user.command("node --always --threads 0 --no-mdns --listen /ip4/127.0.0.1/tcp/0 --data-dir");
        let mut strace = Command::new("strace");
        strace.args(trace::OPTIONS.split(' ')).arg("-o").arg(user.path("trace"));
        let process = Process::start(strace.arg(node.get_program()).args(node.get_args()).arg(&data));
        eventually("the node to start", || user.run("peers --data-dir new/data").status == Some(0));
        let mut node = Self { _process: process, user, data, commands: 0 };
        node.run("peers");
        node
    }

    /// Returns what the command printed, and the trace up to its end.
    fn run(&mut self, line: &str) -> (String, String) {
        let printed = self.user.ok(&format!("{line} --data-dir new/data"));
        self.commands += 1;
        let mark = format!("{MARK}-{}.", self.commands);
        self.user.run(&format!("status {mark} --data-dir new/data")).exits(2);
        eventually("the trace to be written", || self.user.read("trace").contains(&mark));
        let trace = self.user.read("trace");
        (printed, trace[..trace[..trace.find(&mark).unwrap()].rfind('\n').unwrap()].into())
    }

    /// Checks that, before its last reply, the command has changed each of `places` and synced it whole, and that
    /// `texts` are on disk for good.
    #[track_caller]
    fn acknowledges(&mut self, line: &str, places: &[&str], texts: &[&str]) {
        let (_, trace) = self.run(line);
        let calls: Vec<_> = trace.lines().filter_map(Call::parse).collect();
        let start = calls.iter().rposition(|call| matches!(call, Call::Request(text) if text.contains(MARK))).unwrap();
        let reply = calls.iter().rposition(|call| matches!(call, Call::Reply)).unwrap();
        let mut disk = Disk::default();
        // A write in the background may have begun by the time of the reply, so one safe moment before it is enough.
        let mut waiting: Vec<_> = places.iter().map(|place| (self.data.join(place), false)).collect();
        for (index, call) in calls[..reply].iter().enumerate() {
            disk.apply(call);
            waiting.retain_mut(|(place, is_changed)| {
                *is_changed |= index > start && call.changes(place);
                !*is_changed || !disk.at_risk(place).is_empty()
            });
        }
        if let Some((place, is_changed)) = waiting.first() {
            panic!("`{line:.60}`: {place:?} changed: {is_changed}; not synced: {:?}", disk.at_risk(place));
        }
        for text in texts {
            assert!(disk.keeps(text), "`{line:.60}` was acknowledged before {text} was synced");
        }
    }
}

#[test]
fn each_order_is_synced_before_it_is_acknowledged() {
    let mut node = Traced::start();
    let records = ["grid/records"];
    node.acknowledges("submit job.hocl --open --name job-name", &records, &["job-name", "first-molecule"]);
    node.acknowledges("inject job-name '\"small-molecule\"'", &records, &["small-molecule"]);
    let large = format!("inject job-name '\"{}\"'", "large-molecule".repeat(2000));
    node.acknowledges(&large, &records, &["large-molecule"]);
    for order in ["close", "cancel", "resume", "cancel"] {
        node.acknowledges(&format!("{order} job-name"), &records, &[]);
        let state = if order == "cancel" { "cancelled" } else { "" };
        eventually("the order to take effect", || node.run("jobs").0.contains(state));
    }
    let results = node.data.join("grid/results");
    let is_archived = |file: fs::DirEntry| fs::read(file.path()).is_ok_and(|bytes| bytes.len() > 100);
    eventually("the result's file", || fs::read_dir(&results).unwrap().flatten().any(is_archived));
    node.acknowledges("forget job-name", &["grid/records", "grid/results"], &[]);
}

#[test]
fn a_record_too_large_for_the_log_is_synced_too() {
    let mut node = Traced::start();
    // A job's record names its rules.
    let rule = "longRuleName".repeat(20_000);
    node.user.write("long.hocl", format!("let {rule} = replace x, y by x in < {rule}, 1, 2 >"));
    node.acknowledges("submit long.hocl --name long-job", &["grid/records"], &["long-job"]);
    assert!(node.user.read("trace").contains("records/blobs/"), "no page got a file of its own");
}

#[test]
fn the_owners_choices_and_revocations_are_synced() {
    let mut node = Traced::start();
    let _member = Node::new(0, &format!("--name guest --join {}", node.run("invite --submit").0));
    eventually("the member to join", || node.run("peers").0.contains("guest"));
    node.acknowledges("pause", &["choices"], &["paused"]);
    node.acknowledges("refuse guest", &["choices"], &[]);
    node.acknowledges("revoke guest", &["grid/roster"], &["signature"]);
}

#[test]
fn compaction_syncs_the_new_database_before_it_gives_up_the_old() {
    let mut node = Traced::start();
    let [records, new, old] = ["", ".new", ".old"].map(|end| node.data.join(format!("grid/records{end}")));
    // As a page that sled no longer needs, and has not deleted.
    let dead = records.join("blobs/0");
    fs::write(&dead, vec![0; 8 << 20]).unwrap();
    node.run("submit job.hocl --name kept-job");
    node.run("submit job.hocl --name ended-job");
    node.run("cancel ended-job");
    eventually("a compaction", || !dead.exists() && records.exists() && !old.exists());
    node.acknowledges("submit job.hocl --name later-job", &["grid/records"], &["kept-job", "later-job"]);

    let (trace, mut disk, mut checked) = (node.user.read("trace"), Disk::default(), 0);
    for call in trace.lines().filter_map(Call::parse) {
        let successor = match &call {
            Call::Rename(from, _) if *from == records => Some(&new),
            Call::Delete(path) if *path == old.join("db") => Some(&records),
            _ => None,
        };
        if let Some(successor) = successor {
            assert_eq!(disk.at_risk(successor), Vec::<&PathBuf>::new(), "at {call:?}");
            checked += 1;
        }
        disk.apply(&call);
    }
    assert!(checked >= 2);
}
