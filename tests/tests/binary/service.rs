//! Set-up: the service, completions and manual pages. The only service managers on `PATH` are stand-ins.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::grid::Node;
use crate::user::{Done, Process, User, assert_has, eventually};

const UNIT: &str = ".config/systemd/user/brownian.service";

/// A user whose service managers note their arguments in `calls`, and fail if those contain `failing`.
fn user_with_managers(failing: &str) -> User {
    let user = User::new();
    let script =
        format!("#!/bin/sh\necho \"$*\" >> calls\ncase \"$*\" in *{failing}*) echo no bus >&2; exit 1; esac\n");
    for name in ["bin/systemctl", "bin/launchctl", "bin/schtasks"] {
        user.write(name, &script);
        fs::set_permissions(user.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    user
}

fn service(user: &User, line: &str) -> Done {
    Process::start(user.command(&format!("service {line}")).env("PATH", user.path("bin")).env("DISPLAY", ":7")).wait()
}

#[test]
fn installing_joins_the_grid_and_leaves_the_ticket_nowhere() {
    let (founder, user) = (Node::new(0, ""), user_with_managers("is-active"));
    let ticket = founder.ok("invite");
    service(&user, &format!("install --manager systemd --join {ticket} --data-dir '100% \"mine\"'")).exits(0);
    let unit = user.read(UNIT);
    assert_has(&unit, &["CPUWeight=idle", "WantedBy=default.target", r#"/100%% \"mine\"""#, "\"DISPLAY=:7\""]);
    assert!(!unit.contains(ticket.trim()));
    assert!(user.read("calls").ends_with("--user daemon-reload\n--user enable --now brownian.service\n"));

    let _node = user.start("node --data-dir '100% \"mine\"' --no-mdns --listen /ip4/127.0.0.1/tcp/0");
    eventually("the node to find its grid", || founder.peers() == 1);

    service(&user, "uninstall --manager systemd").exits(0);
    assert!(user.read("calls").ends_with("--user disable --now brownian.service\n--user daemon-reload\n"));
    assert!(!user.path(UNIT).exists() && user.path("100% \"mine\"/node.key").exists());
    service(&user, "uninstall --manager systemd").exits(0).says("no service");
}

#[test]
fn a_desktop_that_systemd_manages_starts_the_node_and_names_its_display() {
    let user = user_with_managers("nothing");
    service(&user, "install --manager systemd").exits(0);
    assert_has(&user.read(UNIT), &["WantedBy=graphical-session.target"]);
    assert!(!user.read(UNIT).contains("DISPLAY"));
}

#[test]
fn an_install_that_fails_leaves_no_service() {
    let user = user_with_managers("enable");
    service(&user, "install --manager systemd --join nonsense").exits(2).says("ticket");
    assert!(!user.path("calls").exists());
    service(&user, "install --manager systemd").exits(4).says("no bus").says("brownian node");
    assert!(!user.path(UNIT).exists());
}

#[test]
fn launchd_and_windows_get_their_own_descriptions() {
    for (manager, file, calls) in [
        ("launchd", "Library/LaunchAgents/brownian.node.plist", ["bootstrap gui/", "bootout gui/"]),
        ("windows", "AppData/Local/brownian/task.xml", ["/Create /F /TN Brownian /XML", "/Delete /F /TN Brownian"]),
    ] {
        let user = user_with_managers("nothing");
        service(&user, &format!("install --manager {manager} --data-dir R&D<1>")).exits(0);
        let text = String::from_utf8_lossy(&fs::read(user.path(file)).unwrap()).replace('\0', "");
        assert_has(&text, &["R&amp;D&lt;1&gt;", "brownian-under-test"]);
        service(&user, &format!("uninstall --manager {manager}")).exits(0);
        assert_has(&user.read("calls"), &calls);
        assert!(!user.path(file).exists());
    }
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    let user = User::new();
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&user.ok(&format!("completions {shell}")), &["unpause", "max-reactions"]);
    }
    assert_has(&user.ok("man"), &[".TH brownian 1", "unpause"]);
    user.ok("man --output pages");
    assert_has(&user.read("pages/brownian-service-install.1"), &["TICKET"]);
}
