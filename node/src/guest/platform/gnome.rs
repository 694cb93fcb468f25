//! Input under GNOME on Wayland, which tells of it only over D-Bus. `gdbus` comes with every GNOME.

use std::process::{Command, Stdio};
use std::time::Duration;

use super::{Desktop, polled};

const CALL: &str = "call --session --timeout 1 --dest org.gnome.Mutter.IdleMonitor \
    --object-path /org/gnome/Mutter/IdleMonitor/Core --method org.gnome.Mutter.IdleMonitor.GetIdletime";

fn ask() -> Option<Duration> {
    let output = Command::new("gdbus").args(CALL.split_whitespace()).stdin(Stdio::null()).output().ok()?;
    let millis = str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("(uint64 ")?.strip_suffix(",)")?;
    Some(Duration::from_millis(millis.parse().ok()?))
}

pub fn connect() -> Option<Desktop> {
    polled(ask)
}
