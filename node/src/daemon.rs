//! A running node. The [`protocol`] decides; this module performs.
//!
//! One thread owns the swarm and the member's state machine, and never blocks. Steps run on worker threads, large reads
//! and writes on a blocking pool, and each control connection on a thread of its own. They all reach the owner through
//! one bounded channel, the [`Handle`].

mod allowance;
mod copies;
mod cpu;
mod disk;
mod frontend;
mod given;
mod handle;
mod home;
mod host;
mod local_grid;
mod long_call;
mod network;
mod presence;
mod reports;
mod results;
mod server;
mod shelf;
mod steps;
mod tap;
#[cfg(test)]
mod tests;
mod transfer;
mod worker;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::SystemTime;
use std::{io, thread};

use config::{Dirs, Multiaddr, Settings};
use model::PeerId;
use model::trust::{Ticket, TicketError};
use storage::Durability;

pub use self::allowance::Allowance;
pub use self::frontend::Frontend;
pub use self::handle::Handle;
use self::home::Home;
use self::host::Host;
pub use self::local_grid::LocalGrid;
use self::server::Server;
pub use self::tap::Tap;
use crate::control;

/// Enough for a commit, a save and some reads at once, beside the two that wait on copies of results. More would only
/// make the disk seek.
const DISK_THREADS: usize = 8;

/// Why a node could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a node is already running in {}; give a second one its own --data-dir", .0.display())]
    AlreadyRunning(PathBuf),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: Multiaddr, cause: io::Error },
    #[error("this node's key has no certificate in its grid; join again with `brownian node --join TICKET`")]
    NoCredential,
    #[error("{0}; restore it from a backup, or join again with `brownian node --join TICKET`")]
    Membership(storage::Error),
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Ticket(#[from] TicketError),
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Storage(#[from] storage::Error),
    #[error(transparent)]
    Control(#[from] control::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Default)]
struct Hooks {
    tap: Option<Arc<dyn Tap>>,
    frontend: Option<Arc<dyn Frontend>>,
}

/// Dropping it stops the node at once.
pub struct Daemon {
    id: PeerId,
    dirs: Dirs,
    handle: Handle,
    thread: Option<thread::JoinHandle<()>>,
}

/// Stops a node from any thread.
#[derive(Clone)]
pub struct Stopper(Handle);

impl Stopper {
    /// The first call lets the node hand its work on. A second stops it at once.
    pub fn stop(&self) {
        self.0.tell(Host::stop);
    }
}

impl Daemon {
    /// Returns once the node is listening and its control socket is up.
    pub fn start(dirs: &Dirs, settings: Settings, join: Option<Ticket>) -> Result<Self, Error> {
        Self::launch(dirs, settings, join, Durability::PowerLoss, Hooks::default())
    }

    /// As [`start`](Self::start), for a node that has its process to itself.
    pub fn start_attended(
        dirs: &Dirs,
        settings: Settings,
        join: Option<Ticket>,
        frontend: Arc<dyn Frontend>,
    ) -> Result<Self, Error> {
        Self::launch(dirs, settings, join, Durability::PowerLoss, Hooks { frontend: Some(frontend), tap: None })
    }

    /// Founds or joins a grid as a start would, and starts nothing.
    pub fn join(dirs: &Dirs, ticket: Option<&Ticket>) -> Result<(), Error> {
        Home::open(&dirs.data, ticket, Durability::PowerLoss).map(drop)
    }

    pub fn start_tapped(
        dirs: &Dirs,
        settings: Settings,
        join: Option<Ticket>,
        tap: Arc<dyn Tap>,
    ) -> Result<Self, Error> {
        Self::launch(dirs, settings, join, Durability::PowerLoss, Hooks { tap: Some(tap), frontend: None })
    }

    fn launch(
        dirs: &Dirs,
        settings: Settings,
        join: Option<Ticket>,
        durability: Durability,
        Hooks { tap, frontend }: Hooks,
    ) -> Result<Self, Error> {
        settings.validate().map_err(Error::Settings)?;
        let (home, membership) = Home::open(&dirs.data, join.as_ref(), durability)?;
        let id = home.key.id();
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(DISK_THREADS).build()?;
        let ((handle, calls), (started, outcome)) = (Handle::new(), mpsc::channel());
        let (own_handle, data_dir) = (handle.clone(), dirs.data.clone());
        let thread = thread::Builder::new().name("node".into()).spawn(move || {
            let start = Host::start(home.clone(), membership, settings, own_handle.clone());
            let serve = |host: Host| Ok((Server::start(data_dir, own_handle, host.store.clone(), frontend)?, host));
            match runtime.block_on(start).and_then(serve) {
                Ok((server, mut host)) => {
                    host.tap = tap;
                    _ = started.send(Ok(()));
                    runtime.block_on(async move {
                        host.run(calls).await;
                        drop(server);
                        host.shut_down();
                    });
                }
                Err(error) => _ = started.send(Err(error)),
            }
            // The data directory stays locked until nothing writes to it.
            drop((runtime, home));
        })?;
        let daemon = Self { id, dirs: dirs.clone(), handle, thread: Some(thread) };
        outcome.recv().map_err(|_| io::Error::other("the node failed while starting"))?.map(|()| daemon)
    }

    pub fn id(&self) -> PeerId {
        self.id
    }

    pub fn client(&self) -> Result<control::Client, control::Error> {
        control::Client::connect(&self.dirs)
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.handle())
    }

    /// Blocks until the node has stopped.
    pub fn wait(mut self) {
        if let Some(Err(panic)) = self.thread.take().map(thread::JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.handle.tell(Host::halt);
        // A panic has been reported by the thread itself.
        _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
