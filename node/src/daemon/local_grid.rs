//! A throw-away grid of real nodes inside this process.

use std::time::{Duration, Instant};
use std::{io, thread};

use config::{Dirs, Settings};
use storage::Durability;
use tempfile::TempDir;

use super::network::allow_open_files;
use super::{Daemon, Error, Hooks};
use crate::control::{self, Client, Terms};

/// Each node has a connection to every other, so the files open grow with the square of their number.
pub const MAX_NODES: usize = 64;
const MEETING_TIME: Duration = Duration::from_secs(60);

/// Nodes on loopback with one worker thread each. Dropping it stops them and deletes their files.
pub struct LocalGrid {
    nodes: Vec<Daemon>,
    _dir: TempDir,
}

impl LocalGrid {
    /// Returns once every node has met every other.
    pub fn start(size: usize) -> Result<Self, Error> {
        Self::start_for(size, &model::Needs::default())
    }

    /// Gives each node the cores that one call needs.
    pub fn start_for(size: usize, needs: &model::Needs) -> Result<Self, Error> {
        if !(1..=MAX_NODES).contains(&size) {
            return Err(Error::Settings(format!("a throw-away grid has from 1 to {MAX_NODES} nodes, not {size}")));
        }
        // The usual soft limit would stop at about thirty nodes. If it cannot be raised, they fail to meet.
        allow_open_files(2 * size * (size + 16));
        let dir = tempfile::Builder::new().prefix("brownian-").tempdir()?;
        let start = |number: usize, ticket| {
            let settings =
                Settings { name: format!("node{number}"), ..Settings::loopback(needs.cores.max(1) as usize) };
            Daemon::launch(
                &Dirs::within(dir.path().join(number.to_string())),
                settings,
                ticket,
                Durability::None,
                Hooks::default(),
            )
        };
        let mut nodes = vec![start(1, None)?];
        let ticket = nodes[0].client()?.invite(Terms::default())?.ticket;
        for number in 2..=size {
            nodes.push(start(number, Some(ticket.parse()?))?);
        }
        let end = Instant::now() + MEETING_TIME;
        while !nodes.iter().all(|node| node.handle.status().is_some_and(|status| status.peers == size - 1)) {
            if Instant::now() > end {
                return Err(io::Error::other("the nodes did not all meet; is the limit on open files too low?").into());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(Self { nodes, _dir: dir })
    }

    /// A client of the node that founded the grid, and so may submit.
    pub fn client(&self) -> Result<Client, control::Error> {
        self.nodes[0].client()
    }
}

impl Drop for LocalGrid {
    fn drop(&mut self) {
        self.nodes.iter().for_each(|node| node.handle.tell(super::Host::halt));
    }
}
