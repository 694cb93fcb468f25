//! A systemd user unit.

use std::env;
use std::path::{Path, PathBuf};

use super::{Launch, Manager, Result, call};

pub const UNIT: &str = "brownian.service";
const DESKTOP: &str = "graphical-session.target";

pub struct Systemd;

fn systemctl(arguments: &[&str]) -> Result {
    call("systemctl", &[&["--user"], arguments].concat())
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

/// `order` and `settings` are whole lines, for the sections `Unit` and `Service`.
pub fn describe_unit(launch: &Launch, order: &str, settings: &str, target: &str) -> Vec<u8> {
    // The colon keeps a `$` from being read as a variable.
    let program = quoted(&format!(":{}", launch.program));
    let arguments = launch.arguments.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    let unit = format!(
        "[Unit]
Description=Brownian node
Documentation=man:brownian(1)
{order}
[Service]
ExecStart={program} {arguments}
{settings}Restart=on-failure
RestartSec=10
# A systemd too old to know `idle` keeps the line before it.
CPUWeight=1
CPUWeight=idle
IOWeight=1
IOSchedulingClass=idle
OOMScoreAdjust=500
NoNewPrivileges=yes

[Install]
WantedBy={target}
"
    );
    unit.into()
}

impl Manager for Systemd {
    fn file(&self, home: &Path) -> PathBuf {
        let config = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        config.unwrap_or_else(|| home.join(".config")).join("systemd/user").join(UNIT)
    }

    fn describe(&self, launch: &Launch, _: &Path) -> Vec<u8> {
        // A desktop that systemd manages tells its units where its display is, which changes from login to login.
        let with_desktop = systemctl(&["is-active", "--quiet", DESKTOP]).is_ok();
        let (order, target) = if with_desktop {
            (format!("After={DESKTOP}\nPartOf={DESKTOP}\n"), DESKTOP)
        } else {
            ("".into(), "default.target")
        };
        let variables = launch.variables.iter().filter(|(name, _)| !with_desktop || name.starts_with("XDG_"));
        let variables: String =
            variables.map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}")))).collect();
        describe_unit(launch, &order, &variables, target)
    }

    fn start(&self, _: &Path) -> Result {
        systemctl(&["daemon-reload"]).and_then(|()| systemctl(&["enable", "--now", UNIT]))
    }

    fn stop(&self) -> Result {
        systemctl(&["disable", "--now", UNIT])
    }

    fn forget(&self) -> Result {
        systemctl(&["daemon-reload"])
    }
}
