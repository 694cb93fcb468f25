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
    for name in ["bin/systemctl", "bin/launchctl", "bin/schtasks", "bin/useradd"] {
        install(&user, name, &script);
    }
    user
}

fn install(user: &User, name: &str, script: &str) {
    user.write(name, script);
    fs::set_permissions(user.path(name), fs::Permissions::from_mode(0o755)).unwrap();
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
fn a_system_service_joins_under_an_account_of_its_own_and_starts_at_boot() {
    let (founder, root) = (Node::new(0, ""), user_with_managers("nothing"));
    let runuser = "#!/bin/sh\necho \"$*\" >> calls\nshift 3\nHOME=$HOME/account exec \"$@\"\n";
    install(&root, "bin/runuser", runuser);
    let (ticket, unit) = (founder.ok("invite"), "etc/systemd/system/brownian.service");
    let system = |line: &str| service(&root, &format!("{line} --system --root ."));
    system("install --manager launchd").exits(2).says("needs systemd");
    system("install --manager systemd --data-dir here").exits(2).says("its own data directory");
    system(&format!("install --manager systemd --join {ticket}")).exits(0).says("every boot").says("sudo -u brownian");

    assert_has(&root.read(unit), &["User=brownian", "WantedBy=multi-user.target", "Slice=-.slice", "WATCH_SEATS"]);
    let calls = root.read("calls");
    assert_has(&calls, &["--system --user-group", "-u brownian -- ", "\ndaemon-reload\nenable --now brownian.service"]);
    assert!(!(calls + &root.read(unit)).contains(ticket.trim()) && !root.path(".local").exists());
    let mut node = root.command("node --no-mdns --listen /ip4/127.0.0.1/tcp/0");
    let _node = Process::start(node.env("HOME", root.path("account")));
    eventually("the node to find its grid", || founder.peers() == 1);
    assert_ne!(founder.ask("peers --json")[0]["name"], "", "it takes the machine's name");

    system("uninstall --manager systemd").exits(0).says("/var/lib/brownian");
    assert!(
        root.read("calls").ends_with("\ndisable --now brownian.service\ndaemon-reload\n") && !root.path(unit).exists()
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_system_service_gives_way_to_whoever_sits_down() {
    let user = User::new();
    let loginctl = "#!/bin/sh\ncase $1 in list-sessions) echo '  2 1000 ada seat0';; *) exec /bin/cat session; esac\n";
    install(&user, "bin/loginctl", loginctl);
    let log_in = |class: &str| user.write("session", format!("Seat=seat0\nClass={class}\nActive=yes\nIdleHint=no\n"));
    let activity = || user.run("status --json").stdout;
    log_in("user");
    let mut node = user.command("node --no-mdns --listen /ip4/127.0.0.1/tcp/0");
    let _node = Process::start(node.env("PATH", user.path("bin")).env("BROWNIAN_WATCH_SEATS", "1"));
    eventually("the node to give way", || activity().contains("the machine is in use"));
    log_in("greeter");
    eventually("the node to see the seat empty", || !activity().contains("the machine is in use"));
}

#[test]
fn the_debian_package_enrols_a_machine_and_stops_it_on_removal() {
    let user = user_with_managers("nothing");
    install(&user, "bin/brownian", "#!/bin/sh\nread -r input\necho \"$* <$input\" >> calls\n");
    user.write("ticket", "the-ticket\n");
    let calls = |script: &str, action: &str, ticket: &str| {
        user.write("calls", "");
        let mut shell = std::process::Command::new("/bin/sh");
        shell.arg(crate::user::repository(&format!("packaging/debian/{script}.sh"))).arg(action);
        shell.env("PATH", user.path("bin")).env("DPKG_ROOT", user.path("")).env("BROWNIAN_TICKET_FILE", ticket);
        Process::start(shell.current_dir(user.path("")).stdin(std::process::Stdio::null())).wait().exits(0);
        user.read("calls")
    };
    assert_eq!(calls("postinst", "configure", ""), "");
    assert_eq!(calls("postinst", "configure", "ticket"), "service install --system --join - <the-ticket\n");
    ["etc/systemd/system/brownian.service", "run/systemd/system/x"].iter().for_each(|file| user.write(file, ""));
    assert_eq!(calls("postinst", "configure", ""), "try-restart brownian.service\n");
    assert_eq!([calls("prerm", "upgrade", ""), calls("prerm", "remove", "")], ["", "service uninstall --system <\n"]);

    for tool in ["ln", "rm"] {
        std::os::unix::fs::symlink(format!("/bin/{tool}"), user.path(&format!("bin/{tool}"))).unwrap();
    }
    let has_profile = |script, action| (calls(script, action, ""), user.path("etc/apparmor.d/brownian").is_symlink()).1;
    user.write("etc/apparmor.d/abi/3.0", "");
    assert!(!has_profile("postinst", "configure"));
    user.write("etc/apparmor.d/abi/4.0", "");
    assert!(has_profile("postinst", "configure") && !has_profile("prerm", "remove"));
    assert_has(
        &user.ok("doctor --apparmor '/opt/a b/brownian'"),
        &["profile brownian \"/opt/a b/brownian\"", "userns,"],
    );
}

#[test]
fn a_service_takes_native_commands_only_if_it_is_installed_so() {
    let user = user_with_managers("nothing");
    for (option, setting) in [("", "false\n"), ("--native", "true\n")] {
        service(&user, &format!("install --manager systemd {option}")).exits(0);
        assert_eq!(user.ok("config get native"), setting);
    }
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
