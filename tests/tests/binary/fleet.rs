//! What members see of each other's machines.

use serde_json::Value;

use crate::grid::Node;
use crate::user::{ENDLESS, assert_has, eventually};

fn find(node: &Node, list: &str, name: &str) -> Value {
    let members = node.ask(&format!("{list} --json"));
    members.as_array().unwrap().iter().find(|member| member["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn a_member_is_shown_as_idle_working_paused_gone_or_revoked() {
    let founder = Node::new(0, "--name founder");
    let mut desktop = founder.invite("", "desktop");
    let becomes = |state: &str| {
        eventually(state, || find(&founder, "peers", "desktop")["state"] == state);
        assert_has(&founder.ok("peers"), &[state]);
        assert_has(&founder.ok("members"), &[state]);
    };
    becomes("idle");
    eventually("the founder's state", || find(&desktop, "peers", "founder")["state"] == "not lending");
    founder.write("endless.hocl", ENDLESS);
    founder.submit("endless.hocl");
    eventually("work", || find(&founder, "members", "desktop")["activity"] == "working");
    desktop.ok("pause");
    becomes("paused");

    desktop.kill();
    eventually("the desktop to be gone", || founder.ok("members").contains("gone, seen"));
    let member = find(&founder, "members", "desktop");
    assert_eq!(member["activity"], Value::Null);
    assert_eq!(member["cores"], std::thread::available_parallelism().unwrap().get());
    assert!(member["memory"].as_u64().unwrap() > 100 << 20);
    assert_eq!(member["platform"], format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH));
    assert_eq!(member["version"], env!("CARGO_PKG_VERSION"));
    founder.ok("revoke desktop");
    assert_eq!(find(&founder, "members", "desktop")["state"], "revoked");
}

#[test]
fn a_holder_of_a_public_ticket_tells_of_its_machine_and_hears_of_none() {
    let founder = Node::new(1, "--name founder");
    let volunteer = founder.invite("--public", "volunteer");
    founder.ok("pause");
    eventually("the founder's own state", || find(&founder, "members", "founder")["activity"] == "paused");
    volunteer.ok("pause");
    eventually("the volunteer's state", || find(&founder, "peers", "volunteer")["state"] == "paused");
    for list in ["peers", "members"] {
        let seen = find(&volunteer, list, "founder");
        assert_eq!(seen["state"], "up");
        assert!(["activity", "cores", "memory", "platform", "version"].iter().all(|key| seen[key].is_null()), "{seen}");
    }
}

#[test]
fn time_given_counts_a_step_under_way_but_no_pause_and_outlasts_a_restart() {
    let mut node = Node::new(1, "");
    let given = |node: &Node, what: &str| node.ask("status --json")["given"][what].as_u64().unwrap();
    node.submit("job.hocl --set n=1 --set rounds=1_000_000_000_000");
    eventually("time to be counted in mid-step", || given(&node, "cpu_ms") > 500);
    assert_eq!(given(&node, "reactions"), 0);

    node.ok("pause");
    eventually("the pause to be sampled", || find(&node, "members", "")["activity"] == "paused");
    let at_the_pause = given(&node, "cpu_ms");
    std::thread::sleep(std::time::Duration::from_millis(2500));
    assert_eq!(given(&node, "cpu_ms"), at_the_pause);

    node.ok("cancel job");
    node.ok("unpause");
    node.ok("submit job.hocl --wait");
    node.signal(rustix::process::Signal::TERM);
    node.wait_to_stop();
    node.boot("");
    assert!(given(&node, "cpu_ms") >= at_the_pause && given(&node, "reactions") >= 199);
    assert_has(&node.ok("status"), &["0 reactions in 0 steps since it started", "s of CPU time and"]);
}
