//! Who is heard, and how a member comes into a job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::trust::Rights;
use model::{JobId, PeerId, Seal};

use super::Member;
use crate::base::BaseDownload;
use crate::job::Job;
use crate::pace::ANSWER;
use crate::world::Awaited;
use crate::{Action, Ask, Offer, Pull, Request, Response, Signed, Snapshot, SyncAsk, TaskId, TaskResult, Token, wire};

const MOST_JOBS: usize = 1000;

#[derive(Debug, Default)]
pub struct Admission {
    /// The jobs whose ledger has been asked for.
    joining: BTreeMap<JobId, Joining>,
}

#[derive(Debug, Default)]
struct Joining {
    asked: Duration,
    base: BaseDownload,
}

impl Member {
    pub(super) fn on_request(&mut self, token: Token, from: PeerId, request: Request) -> Option<Response> {
        if request.version != wire::VERSION {
            tracing::warn!(peer = %from, "a member speaks version {} of the protocol, not {}", request.version, wire::VERSION);
            return Some(Response::Refused);
        }
        let (world, tasks) =
            (&mut self.world, self.attachment.is_attached_to(&from).then_some(&mut self.attachment.tasks));
        match (request.ask, tasks) {
            _ if world.is_banned(&from) => Some(Response::Refused),
            (Ask::Attach(offer), _) => Some(self.on_offer(from, *offer)),
            (Ask::Done { task, result }, _) => Some(self.on_task_result(from, task, result)),
            (Ask::Take(_), Some(_)) if self.jobs.contains_key(&request.job) => Some(Response::Refused),
            (Ask::Take(task), Some(tasks)) => Some(tasks.take(world, request.job, *task)),
            (Ask::WrapUp { task, ways }, Some(tasks)) => {
                tasks.wrap_up(world, task, ways);
                Some(Response::Noted)
            }
            (Ask::Drop(task), Some(tasks)) => {
                tasks.keep_only(world, |other| other != task);
                Some(Response::Noted)
            }
            (Ask::Take(_) | Ask::WrapUp { .. } | Ask::Drop(_), None) => Some(Response::Unknown),
            // Only privately invited members have a part in ledgers.
            _ if !world.is_trusted(&from) || !world.is_trusted(&world.me) => Some(Response::Refused),
            (ask, _) => self.on_ledger_request(token, from, Request { ask, ..request }),
        }
    }

    fn on_offer(&mut self, from: PeerId, offer: Offer) -> Response {
        let world = &mut self.world;
        let is_welcome = world.may_keep(&world.me) && world.has_right(&from, Rights::WORK) && !world.stopping;
        let Some(lost) = is_welcome.then(|| world.pool.hear(world.now, from, offer)).flatten() else {
            return Response::Refused;
        };
        lost.into_iter().for_each(|task| _ = self.on_task_result(from, task, TaskResult::Undone(None)));
        Response::Wanted(self.world.pool.tasks_of(&from))
    }

    fn on_task_result(&mut self, from: PeerId, task: TaskId, result: TaskResult) -> Response {
        let assigned = self.world.pool.task(task).filter(|assigned| assigned.worker == from);
        if let Some(job) = assigned.and_then(|assigned| self.jobs.get_mut(&assigned.job)) {
            job.on_task_result(&mut self.world, task, result);
        }
        if assigned.and(self.world.pool.task(task)).is_some() { Response::Noted } else { Response::Unknown }
    }

    fn on_ledger_request(&mut self, token: Token, from: PeerId, request: Request) -> Option<Response> {
        if let Ask::End(ending) = &request.ask {
            self.on_ending(ending);
        }
        if let Some(job) = self.jobs.get_mut(&request.job) {
            return job.on_request(&mut self.world, token, from, request.ask);
        }
        let shelved = self.shelf.get(&request.job).map(|shelved| &shelved.archive);
        Some(match (request.ask, shelved) {
            (Ask::Announce { seal, via }, _) if shelved.is_none_or(|archive| archive.is_outlived_by(&seal)) => {
                self.on_invitation(from, &seal, via)
            }
            (_, Some(archive)) => Response::Ended(Box::new(archive.ending)),
            (_, None) => Response::Unknown,
        })
    }

    fn on_invitation(&mut self, from: PeerId, seal: &Signed<Seal>, via: Option<PeerId>) -> Response {
        let world = &mut self.world;
        if world.stopping || self.jobs.len() >= MOST_JOBS {
            return Response::Refused;
        }
        if self.admission.joining.get(&seal.job).is_none_or(|joining| joining.asked + ANSWER <= world.now) {
            // Subscribing first leaves no gap between the ledger that is pulled and the gossip that follows.
            world.act(Action::Subscribe(seal.job));
            let source = via.filter(|via| world.is_reachable(via) && world.is_trusted(via) && *via != world.me);
            self.pull_ledger(seal.job, source.unwrap_or(from));
        }
        Response::Noted
    }

    fn pull_ledger(&mut self, id: JobId, source: PeerId) {
        let joining = self.admission.joining.entry(id).or_default();
        joining.asked = self.world.now;
        let ask = SyncAsk { pull: Some(Pull::Everything), base: joining.base.cursor(), ..SyncAsk::default() };
        self.world.ask(id, source, Ask::Sync(Box::new(ask)), Awaited::Join);
    }

    pub(super) fn join(&mut self, id: JobId, from: PeerId, response: Option<Response>) {
        let mut joining = self.admission.joining.remove(&id).unwrap_or_default();
        let had = joining.base.cursor();
        let part = match &response {
            Some(Response::Synced { page: Some(page), .. }) => page.base.as_ref(),
            _ => None,
        };
        let base = part.and_then(|part| joining.base.take_in(part));
        // A member joins only with a whole base, or it could take over the job with none of the work done so far.
        if let Some(cursor) = part.and(joining.base.cursor()) {
            self.admission.joining.insert(id, joining);
            // A part with nothing new answers a repeated pull, and the first answer has been followed up already.
            if had != Some(cursor) {
                self.pull_ledger(id, from);
            }
            return;
        }
        match self.job_from(id, from, response, base) {
            Some(mut job) => {
                job.held = self.attachment.tasks.leave(&mut self.world, id);
                self.unshelve(id);
                self.jobs.insert(id, job);
            }
            None => self.world.act(Action::Unsubscribe(id)),
        }
    }

    fn job_from(
        &mut self,
        id: JobId,
        from: PeerId,
        response: Option<Response>,
        base: Option<Arc<Snapshot>>,
    ) -> Option<Job> {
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
        let base = if page.base.take().is_some() { base? } else { Arc::new(Snapshot::first(&spec).ok()?) };
        let mut job = Job::new(world, spec, *seal, base);
        job.take_page(world, &seal, *page);
        Some(job)
    }
}
