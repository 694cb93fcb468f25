//! Real nodes on loopback, driven through their control sockets.

mod copies;
mod faults;
mod membership;
mod volunteers;

use std::net::TcpListener;
use std::time::{Duration, Instant};

use config::{Dirs, Settings};
use model::trust::Ticket;
use tempfile::TempDir;

use super::Daemon;
use crate::control::{Client, Terms};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let end = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < end, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A data directory and an address, which outlast the node that runs there.
struct Node {
    daemon: Option<Daemon>,
    settings: Settings,
    dirs: Dirs,
    _dir: TempDir,
}

impl Node {
    fn new(name: &str, threads: usize, join: Option<Ticket>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { name: name.into(), ..Settings::loopback(threads) };
        let mut node = Self { daemon: None, settings, dirs: Dirs::within(dir.path().into()), _dir: dir };
        node.move_house();
        node.start(join);
        node
    }

    /// Takes a new address at the next start.
    fn move_house(&mut self) {
        // Below the ports that the system hands out, which another test could take between two starts.
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
            .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        self.settings.listen = vec![format!("/ip4/127.0.0.1/tcp/{}", port.unwrap()).parse().unwrap()];
    }

    fn start(&mut self, join: Option<Ticket>) {
        self.stop();
        self.daemon = Some(Daemon::start(&self.dirs, self.settings.clone(), join).unwrap());
    }

    fn stop(&mut self) {
        self.daemon = None;
    }

    fn ask(&self) -> Client {
        Client::connect(&self.dirs).unwrap()
    }

    fn invite(&self, terms: Terms) -> Option<Ticket> {
        self.ask().invite(terms).unwrap().ticket.parse().ok()
    }

    fn sees(&self, names: &[&str]) {
        let what = format!("{} to see {names:?}", self.settings.name);
        eventually(&what, || self.ask().peers().unwrap().iter().map(|peer| &peer.name).eq(names));
    }
}
