//! Input at the machine's seats, from systemd-logind, for a node that runs outside every user's session.
//!
//! A desktop tells logind when it goes idle. One that never does counts as in use until its screen is locked or its user
//! logs out. Reading the input devices would be finer, but would let the node read what is typed.

use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use super::{Desktop, polled};

const PROPERTIES: [&str; 6] = ["Class", "Seat", "Active", "LockedHint", "IdleHint", "IdleSinceHint"];

fn loginctl<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let output = Command::new("loginctl").args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

/// How long the people at the seats have rested, given `loginctl show-session` and the time since 1970.
fn rest(sessions: &str, now: Duration) -> Duration {
    let rest_of = |session: &str| {
        let property = |name: &str| session.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        // That leaves out login screens, remote shells, and users who have switched away.
        let is_seated =
            property("Class")?.starts_with("user") && !property("Seat")?.is_empty() && property("Active")? == "yes";
        if !is_seated || property("LockedHint") == Some("yes") {
            return None;
        }
        let since = property("IdleSinceHint").filter(|_| property("IdleHint") == Some("yes"));
        let since = since.and_then(|micros| micros.parse().ok()).map(Duration::from_micros);
        Some(since.map_or(Duration::ZERO, |since| now.saturating_sub(since)))
    };
    sessions.split("\n\n").filter_map(rest_of).min().unwrap_or(Duration::MAX)
}

fn ask() -> Option<Duration> {
    let list = loginctl(["list-sessions", "--no-legend"])?;
    let ids: Vec<_> = list.lines().filter_map(|line| line.split_whitespace().next()).collect();
    if ids.is_empty() {
        return Some(Duration::MAX);
    }
    let properties = PROPERTIES.into_iter().flat_map(|name| ["--property", name]);
    // This fails if a session has just ended. Until the next answer, somebody may be there.
    let sessions = loginctl(["show-session"].into_iter().chain(properties).chain(ids));
    Some(
        sessions
            .map_or(Duration::ZERO, |sessions| rest(&sessions, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())),
    )
}

pub fn connect() -> Option<Desktop> {
    polled(ask)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unlocked_session_at_a_seat_counts() {
        let typing = "Seat=seat0\nClass=user\nActive=yes\nIdleHint=no\nIdleSinceHint=7000000\nLockedHint=no\n";
        let rest = |sessions: &[&str]| rest(&sessions.join("\n"), Duration::from_secs(100));
        let idle = typing.replace("IdleHint=no", "IdleHint=yes");
        assert_eq!([rest(&[&idle]), rest(&[&idle, typing])], [Duration::from_secs(93), Duration::ZERO]);
        for (from, to) in
            [("=user", "=greeter"), ("=seat0", "="), ("Active=yes", "Active=no"), ("LockedHint=no", "LockedHint=yes")]
        {
            assert_eq!(rest(&[&typing.replace(from, to)]), Duration::MAX, "{to}");
        }
    }
}
