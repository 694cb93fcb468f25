//! Who is heard, and how a member comes into a job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::trust::Rights;
use model::{JobId, PeerId, Seal};

use super::Member;
use crate::job::Job;
use crate::pace::{ANSWER, seconds};
use crate::world::{Awaited, World};
use crate::{Action, Ask, Ending, JobState, Pull, Request, Response, Signed, Snapshot, SyncAsk, Token, wire};

const MOST_MESSAGES_A_SECOND: u32 = 5000;
const MOST_JOBS: usize = 1000;

#[derive(Debug, Default)]
pub struct Door {
    /// Messages from each peer in the present second.
    counts: BTreeMap<PeerId, u32>,
    counted_until: Duration,
    /// The jobs whose ledger has been asked for, and when.
    joining: BTreeMap<JobId, Duration>,
}

impl Door {
    pub fn admits(&mut self, world: &World, peer: PeerId) -> bool {
        if world.now >= self.counted_until {
            self.counts.clear();
            self.counted_until = world.now + seconds(1);
        }
        let count = self.counts.entry(peer).or_default();
        *count = count.saturating_add(1);
        if *count == MOST_MESSAGES_A_SECOND + 1 {
            tracing::warn!(%peer, "a member sent over {MOST_MESSAGES_A_SECOND} messages in a second; dropping the rest");
        }
        *count <= MOST_MESSAGES_A_SECOND
            && !world.is_banned(&peer)
            && world.trust.clearance(&peer).rights != Rights::NONE
    }
}

impl Member {
    pub(super) fn on_request(&mut self, token: Token, from: PeerId, request: Request) -> Option<Response> {
        if request.version != wire::VERSION {
            tracing::warn!(peer = %from, "a member speaks version {} of the protocol, not {}", request.version, wire::VERSION);
            return Some(Response::Refused);
        }
        if !self.door.admits(&self.world, from) {
            return Some(Response::Refused);
        }
        if let Ask::End(ending) = &request.ask {
            self.on_ending(ending);
        }
        if let Some(job) = self.jobs.get_mut(&request.job) {
            return job.on_request(&mut self.world, token, from, request.ask);
        }
        let shelved = self.shelf.get(&request.job).map(|shelved| &shelved.archive);
        Some(match (request.ask, shelved) {
            (Ask::Nudge { seal, via }, _) if shelved.is_none_or(|archive| archive.is_outlived_by(&seal)) => {
                self.on_invitation(from, &seal, via)
            }
            (_, Some(archive)) => Response::Ended(Box::new(archive.ending)),
            (_, None) => Response::Unknown,
        })
    }

    fn on_invitation(&mut self, from: PeerId, seal: &Signed<Seal>, via: Option<PeerId>) -> Response {
        let world = &mut self.world;
        if !world.is_trusted(&from) {
            if seal.authority.keeper != world.me || !seal.verifies(&*world.trust) {
                return Response::Unknown;
            }
            // A crash took the job before it was written. Only its submitter's word counts, so any other keeper's is harmless.
            let ending =
                Ending { job: seal.job, submitter: world.me, run: seal.authority.run, state: JobState::Cancelled };
            return Response::Ended(Box::new(Signed::new(ending, &*world.trust)));
        }
        if world.stopping || self.jobs.len() >= MOST_JOBS {
            return Response::Refused;
        }
        if self.door.joining.get(&seal.job).is_none_or(|&asked| asked + ANSWER <= world.now) {
            self.door.joining.insert(seal.job, world.now);
            // Subscribing first leaves no gap between the ledger that is pulled and the gossip that follows.
            world.act(Action::Subscribe(seal.job));
            let source = via.filter(|via| world.is_reachable(via) && world.is_trusted(via) && *via != world.me);
            let ask = SyncAsk { pull: Some(Pull::Everything), ..SyncAsk::default() };
            world.ask(seal.job, source.unwrap_or(from), Ask::Sync(Box::new(ask)), Awaited::Join);
        }
        Response::Noted
    }

    pub(super) fn join(&mut self, id: JobId, from: PeerId, response: Option<Response>) {
        self.door.joining.remove(&id);
        match self.job_from(id, from, response) {
            Some(job) => {
                self.unshelve(id);
                self.jobs.insert(id, job);
            }
            None => self.world.act(Action::Unsubscribe(id)),
        }
    }

    fn job_from(&mut self, id: JobId, from: PeerId, response: Option<Response>) -> Option<Job> {
        let Some(Response::Synced { seal, page: Some(mut page), .. }) = response else { return None };
        let (world, spec) = (&mut self.world, page.spec.take()?);
        if self.shelf.get(&id).is_some_and(|shelved| !shelved.archive.is_outlived_by(&seal)) {
            return None;
        }
        let keeper = seal.authority.keeper;
        let signed = spec.id() == id && spec.verifies(&*world.trust) && seal.job == id && seal.verifies(&*world.trust);
        let may_keep =
            keeper == spec.submitter || (world.is_trusted(&keeper) && world.has_right(&keeper, Rights::KEEP));
        if !(signed && may_keep && world.has_right(&spec.submitter, Rights::SUBMIT)) {
            tracing::info!(job = %id, peer = %from, "declined a job that no member who may submit here has signed");
            return None;
        }
        let base = page.base.clone().or_else(|| Snapshot::first(&spec).ok().map(Arc::new))?;
        let mut job = Job::new(world, spec, *seal, base);
        job.take_page(world, &seal, *page);
        Some(job)
    }
}
