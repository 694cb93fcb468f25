//! How other threads reach the one that owns the node.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use model::PeerId;
use tokio::sync::mpsc;

use super::network::{Request, Response};
use super::{Allowance, Host};
use crate::control::{NodeStatus, Objection};

/// Senders block when this many calls wait, which slows workers and clients to the owner's pace.
const BACKLOG: usize = 256;

pub(super) type Call = Box<dyn FnOnce(&mut Host) + Send>;

/// Its methods block, so they are for ordinary threads, not for async tasks.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<Call>);

impl Handle {
    pub(super) fn new() -> (Self, mpsc::Receiver<Call>) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self(sender), receiver)
    }

    /// Changes how much of the machine the node may use, at once.
    pub fn allow(&self, allowance: Allowance) {
        self.tell(|host| host.allow(allowance));
    }

    /// `None` once the node has stopped.
    pub fn status(&self) -> Option<NodeStatus> {
        self.ask(|host| Ok(host.status())).ok()
    }

    /// Does nothing once the node has stopped.
    pub(super) fn tell(&self, call: impl FnOnce(&mut Host) + Send + 'static) {
        _ = self.0.blocking_send(Box::new(call));
    }

    pub(super) fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Host) -> Result<T, Objection> + Send + 'static,
    ) -> Result<T, Objection> {
        self.ask_later(|host, answer| _ = answer.send(question(host)))
    }

    /// For a question that the owner answers when some other event has come.
    pub(super) fn ask_later<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Host, SyncSender<Result<T, Objection>>) + Send + 'static,
    ) -> Result<T, Objection> {
        let (answer, answered) = sync_channel(1);
        self.tell(|host| question(host, answer));
        answered.recv().unwrap_or_else(|_| Err(Objection::Refused("the node has stopped".into())))
    }

    /// Asks these members at once, and returns the answers that come within `patience`.
    pub(super) fn survey(&self, requests: Vec<(PeerId, Request)>, patience: Duration) -> Vec<(PeerId, Response)> {
        let (sender, answers) = channel();
        self.tell(move |host| {
            requests.into_iter().for_each(|(to, request)| host.network.survey(to, request, sender.clone()))
        });
        arrivals(answers, patience).collect()
    }

    /// Runs `work` on the blocking pool, then `finish` on the owner's thread.
    pub(super) fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        finish: impl FnOnce(&mut Host, T) + Send + 'static,
    ) {
        let handle = self.clone();
        tokio::task::spawn_blocking(move || {
            let outcome = work();
            handle.tell(|host| finish(host, outcome));
            give_memory_back();
        });
    }
}

/// The allocator keeps a heap for each thread, and what other threads free there is returned only when this one looks.
fn give_memory_back() {
    thread_local!(static GIVEN_AT: Cell<Instant> = Cell::new(Instant::now()));
    if GIVEN_AT.get().elapsed() > Duration::from_millis(250) {
        GIVEN_AT.set(Instant::now());
        mimalloc::collect(true);
    }
}

/// What comes until every sender is dropped, or `patience` runs out.
pub(super) fn arrivals<T>(receiver: Receiver<T>, patience: Duration) -> impl Iterator<Item = T> {
    let end = Instant::now() + patience;
    std::iter::from_fn(move || receiver.recv_timeout(end.saturating_duration_since(Instant::now())).ok())
}
