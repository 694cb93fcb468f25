//! A systemd unit for the whole machine: it starts at boot, under an account of its own.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use config::{Dirs, Key, SettingsFile};
use model::trust::Ticket;

use super::systemd::{UNIT, describe_unit};
use super::{Launch, Manager, Problem, Result, call, call_command};
use crate::daemon::Daemon;
use crate::guest::WATCH_SEATS;

const ACCOUNT: &str = "brownian";
pub const ACCOUNT_HOME: &str = "/var/lib/brownian";
/// The node's files are in its account's usual places, so this reaches it with no option.
pub const AS_ACCOUNT: &str = "sudo -u brownian brownian";

pub struct SystemUnit;

/// How to reach the machine's own node, if it has one.
pub fn hint() -> Option<String> {
    let is_installed = SystemUnit.file(Path::new("/")).exists();
    is_installed.then(|| format!("this machine has a system service; reach its node with `{AS_ACCOUNT} COMMAND`"))
}

impl Manager for SystemUnit {
    fn file(&self, root: &Path) -> PathBuf {
        root.join("etc/systemd/system").join(UNIT)
    }

    fn describe(&self, launch: &Launch, _: &Path) -> Vec<u8> {
        let settings = format!(
            "User={ACCOUNT}
Environment={WATCH_SEATS}=1
# Weights count only among siblings. Inside system.slice the node would share the processor equally with the users.
Slice=-.slice
ProtectSystem=full
PrivateTmp=yes
UMask=0077
"
        );
        describe_unit(launch, "After=network.target\n", &settings, "multi-user.target")
    }

    /// Another process joins, as the account, so that root never writes where the account can.
    fn join(&self, launch: &Launch, _: &Dirs, ticket: Option<&Ticket>, native: bool) -> Result {
        if call("id", &[ACCOUNT]).is_err() {
            let options = ["--system", "--user-group", "--create-home", "--shell", "/usr/sbin/nologin", "--home-dir"];
            call("useradd", &[&options[..], &[ACCOUNT_HOME, ACCOUNT]].concat())
                .map_err(|problem| problem.help("a system service is installed by root: try sudo"))?;
        }
        let mut command = Command::new("runuser");
        command.args(["-u", ACCOUNT, "--", &launch.program, "service", "enrol"]).args(native.then_some("--native"));
        command.env_remove("XDG_DATA_HOME").env_remove("XDG_CONFIG_HOME").env_remove("BROWNIAN_DATA_DIR");
        let mut input = tempfile::tempfile().map_err(Problem::wrong)?;
        if let Some(ticket) = ticket {
            write!(input, "{ticket}").and_then(|()| input.rewind()).map_err(Problem::wrong)?;
            command.args(["--join", "-"]);
        }
        call_command(command.stdin(input)).map_err(|problem| {
            problem.help(format!("this needs root, and a program that `{ACCOUNT}` may run, as in /usr/local/bin"))
        })
    }

    fn start(&self, _: &Path) -> Result {
        call("systemctl", &["daemon-reload"]).and_then(|()| call("systemctl", &["enable", "--now", UNIT]))
    }

    fn stop(&self) -> Result {
        call("systemctl", &["disable", "--now", UNIT])
    }

    fn forget(&self) -> Result {
        call("systemctl", &["daemon-reload"])
    }
}

/// What the account does for itself: it joins the grid and, unless it has a name, takes the machine's.
pub fn enrol(ticket: Option<&Ticket>, native: bool) -> Result {
    let dirs = Dirs::new(None)?;
    let (mut settings, name) = (SettingsFile::open(&dirs)?, Key::find("name").map_err(Problem::wrong)?);
    Daemon::join(&dirs, ticket)?;
    if settings.get(name).is_none() {
        settings.set(name, sysinfo::System::host_name().ok().as_deref())?;
    }
    settings.save()?;
    if native { super::consent_to_native(&dirs) } else { Ok(()) }
}
