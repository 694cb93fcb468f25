//! Input under GNOME on Wayland, which tells of it only over D-Bus. `gdbus` comes with every GNOME.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::Desktop;

const CALL: &str = "call --session --timeout 1 --dest org.gnome.Mutter.IdleMonitor \
    --object-path /org/gnome/Mutter/IdleMonitor/Core --method org.gnome.Mutter.IdleMonitor.GetIdletime";
/// Each question starts a process, so a node with no work to give up asks seldom.
const PERIOD_AT_WORK: Duration = Duration::from_millis(600);
const PERIOD_AT_REST: Duration = Duration::from_secs(10);

fn ask() -> Option<(Instant, Duration)> {
    let output = Command::new("gdbus").args(CALL.split_whitespace()).stdin(Stdio::null()).output().ok()?;
    let millis = str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("(uint64 ")?.strip_suffix(",)")?;
    Some((Instant::now(), Duration::from_millis(millis.parse().ok()?)))
}

pub fn connect() -> Option<Desktop> {
    let (mut asked, mut rest) = ask()?;
    Some(Box::new(move |is_at_work| {
        if asked.elapsed() >= if is_at_work { PERIOD_AT_WORK } else { PERIOD_AT_REST } {
            (asked, rest) = ask()?;
        }
        Some(rest)
    }))
}
