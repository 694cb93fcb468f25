//! Results that are kept in the grid, so that they outlive their submitter's disk.
//!
//! When a job has ended, its submitter signs a [`Record`] and offers it to the members that may keep, the nearest to the
//! job's id first ([`publish`]). One that has room fetches the result, and then serves the record through Kademlia
//! ([`hold`]). The submitter, and any member that may submit, can list those results and bring one back ([`recover`]).
//! `forget` replaces the record with a withdrawal.
//!
//! All of it runs off the node's own thread, and keeps nothing in memory for each job.

mod hold;
mod publish;
mod record;
mod recover;

use std::ops::RangeInclusive;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use model::trust::Rights;
use model::{Blob, JobId, PeerId};
use protocol::JobStatus;
use serde::{Deserialize, Serialize};
use storage::{Pin, Store};

pub use self::record::{Parcel, Record};
use super::network::{Request, Response};
use super::{Handle, Home, Host};

/// How many members keep each result, beside its submitter.
const COPIES: usize = 2;
/// How long after a job has ended.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// A user waits for these answers, so a member that hangs is soon passed over.
const QUICK_ANSWER: Duration = Duration::from_secs(3);
/// Longer than the request's own time-out.
const ANY_ANSWER: Duration = Duration::from_secs(60);
const FETCHES_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    /// From a job's submitter: keep this result, or delete it if the record is a withdrawal.
    Keep(Record),
    Parcel(JobId),
    Records {
        jobs: RangeInclusive<JobId>,
        only_mine: bool,
    },
    Statuses(Vec<JobId>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Kept,
    /// The member is still fetching this result, or another.
    Busy,
    Declined,
    Parcel(Parcel),
    /// With the job from which to ask for the rest.
    Records(Vec<Record>, Option<JobId>),
    Statuses(Vec<JobStatus>),
}

#[derive(Default)]
pub struct Copies {
    publisher: publish::Publisher,
    incoming: Option<hold::Incoming>,
    /// A copy that failed after its submitter was told to ask again. That next offer is declined.
    failed: Option<JobId>,
}

/// The means of a thread that deals with copies. Its methods block.
#[derive(Clone)]
pub struct Agent {
    handle: Handle,
    store: Store,
    home: Arc<Home>,
}

impl Host {
    pub(super) fn copy_agent(&self) -> Agent {
        Agent { handle: self.handle.clone(), store: self.store.clone(), home: self.home.clone() }
    }

    /// Whether a privately invited member has this right.
    pub(super) fn is_trusted_to(&self, peer: &PeerId, right: Rights) -> bool {
        self.network
            .gate
            .lock()
            .standing(peer)
            .is_ok_and(|standing| !standing.public && standing.rights.contains(right))
    }
}

impl Agent {
    fn me(&self) -> PeerId {
        self.home.key.id()
    }

    fn keepers_up(&self) -> Vec<PeerId> {
        self.handle.ask(|host| Ok(host.network.keepers_up())).unwrap_or_default()
    }

    fn survey(&self, asks: impl IntoIterator<Item = (PeerId, Ask)>, patience: Duration) -> Vec<(PeerId, Answer)> {
        let requests = asks.into_iter().map(|(peer, ask)| (peer, Request::Copies(ask))).collect();
        let answer =
            |(peer, response)| if let Response::Copies(answer) = response { Some((peer, answer)) } else { None };
        self.handle.survey(requests, patience).into_iter().filter_map(answer).collect()
    }

    fn ask(&self, peer: PeerId, ask: Ask) -> Option<Answer> {
        self.survey([(peer, ask)], ANY_ANSWER).pop().map(|(_, answer)| answer)
    }

    /// The records that the other members that may keep have of these jobs, each with its holder.
    fn catalogue(&self, jobs: RangeInclusive<JobId>, only_mine: bool, patience: Duration) -> Vec<(PeerId, Record)> {
        let mut pages: Vec<_> = self.keepers_up().into_iter().map(|keeper| (keeper, *jobs.start())).collect();
        let mut found = Vec::new();
        while !pages.is_empty() {
            let asks = pages.iter().map(|&(peer, from)| (peer, Ask::Records { jobs: from..=*jobs.end(), only_mine }));
            let (answers, asked) = (self.survey(asks, patience), std::mem::take(&mut pages));
            for (peer, answer) in answers {
                let Answer::Records(records, rest) = answer else { continue };
                found.extend(records.into_iter().map(|record| (peer, record)));
                let moves_on = |rest: &JobId| asked.iter().any(|(other, from)| *other == peer && from < rest);
                pages.extend(rest.filter(moves_on).map(|rest| (peer, rest)));
            }
        }
        found
    }

    /// The record that is here, unless it has expired.
    fn own_record(&self, job: JobId) -> Option<Record> {
        Record::decode(&self.store.copy_record(job)?).filter(|record| !record.has_expired())
    }

    /// Brings blobs here, with their files. `start` begins each fetch, and drops the sender if that fails.
    fn fetch(
        &self,
        blobs: &[Blob],
        start: impl Fn(&mut Host, Blob, mpsc::Sender<Pin>) + Send + 'static,
    ) -> Option<Vec<Pin>> {
        let ((sender, pins), wanted) = (mpsc::channel(), blobs.to_vec());
        self.handle.tell(move |host| wanted.into_iter().for_each(|blob| start(host, blob, sender.clone())));
        Some(Vec::from_iter(pins)).filter(|pins| pins.len() == blobs.len())
    }
}

fn all_jobs() -> RangeInclusive<JobId> {
    JobId([0; 20])..=JobId([0xff; 20])
}
