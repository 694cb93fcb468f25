//! Input under compositors with the `ext-idle-notify-v1` protocol, such as KDE's, Sway and Hyprland.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use wayrs_client::protocol::WlSeat;
use wayrs_client::{Connection, IoMode};
use wayrs_protocols::ext_idle_notify_v1::ExtIdleNotifierV1;
use wayrs_protocols::ext_idle_notify_v1::ext_idle_notification_v1::Event;

use super::Desktop;

/// The compositor tells when input has rested this long, and when it resumes. A playing film counts as input.
const NOTICE_MS: u32 = 1000;

pub fn connect() -> Option<Desktop> {
    let mut connection = Connection::<Option<Instant>>::connect().ok()?;
    connection.blocking_roundtrip().ok()?;
    let seat: WlSeat = connection.bind_singleton(1).ok()?;
    let notifier: ExtIdleNotifierV1 = connection.bind_singleton(1).ok()?;
    notifier.get_idle_notification_with_cb(&mut connection, NOTICE_MS, seat, |context| {
        *context.state = matches!(context.event, Event::Idled).then(Instant::now);
    });
    connection.flush(IoMode::Blocking).ok()?;
    let mut noticed = None;
    Some(Box::new(move |_| {
        match connection.recv_events(IoMode::NonBlocking) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return None,
            _ => connection.dispatch_events(&mut noticed),
        }
        Some(noticed.map_or(Duration::ZERO, |at| at.elapsed() + Duration::from_millis(NOTICE_MS.into())))
    }))
}
