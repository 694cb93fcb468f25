//! What the machine's own user asks.

use model::trust::Rights;
use model::{JobId, JobSpec};

use super::Member;
use crate::job::Job;
use crate::{Command, JobState, Limits, Order, Refusal, Reply, Token};

impl Member {
    pub(super) fn obey(&mut self, token: Token, command: Command) {
        if let Some(reply) = self.try_to_obey(token, command).transpose() {
            self.world.reply(token, reply);
        }
    }

    /// Returns the reply, unless it comes later.
    fn try_to_obey(&mut self, token: Token, command: Command) -> Result<Option<Reply>, Refusal> {
        if let Command::Submit(spec) = command {
            return self.submit(token, spec);
        }
        let id = command.job();
        let Some(job) = self.jobs.get_mut(&id) else { return self.obey_shelved(token, id, command) };
        let world = &mut self.world;
        match command {
            Command::HandOver(_) => job.hand_over(world, token)?,
            Command::Cancel(_) if job.spec.submitter != world.me => job.cancel_as_sponsor(world, token)?,
            Command::Cancel(_) => job.order(world, token, Order::Cancel)?,
            Command::Close(_) => job.order(world, token, Order::Close)?,
            Command::Resume(_, limits) => job.resume(world, token, limits)?,
            Command::Inject(_, made) => job.inject(world, token, made)?,
            Command::Collect(_) => job.collect(world, token),
            Command::Forget(_) => {
                let archive = job.give_up(world)?;
                self.shelve(archive);
                self.forget(id);
                return Ok(Some(Reply::Done));
            }
            Command::Submit(_) => return Err(Refusal::Running),
        }
        Ok(None)
    }

    fn submit(&mut self, token: Token, spec: JobSpec) -> Result<Option<Reply>, Refusal> {
        let id = spec.id();
        if self.jobs.contains_key(&id) || self.shelf.contains_key(&id) {
            return Ok(Some(Reply::Done));
        }
        let allowed = spec.submitter == self.world.me && self.world.has_right(&spec.submitter, Rights::SUBMIT);
        let job = if allowed { Job::submit(&mut self.world, token, spec) } else { Err(Refusal::MayNotSubmit) };
        self.jobs.insert(id, job.inspect_err(|_| self.world.act(crate::Action::ReleaseAll(id)))?);
        Ok(None)
    }

    fn obey_shelved(&mut self, token: Token, id: JobId, command: Command) -> Result<Option<Reply>, Refusal> {
        let shelved = self.shelf.get(&id).ok_or(Refusal::UnknownJob)?;
        let state = shelved.archive.ending.state;
        match command {
            Command::Collect(_) => shelved.collected().map(Some),
            Command::HandOver(_) => Ok(Some(Reply::HandedOver(true))),
            Command::Cancel(_) if state == JobState::Cancelled => Ok(Some(Reply::Done)),
            Command::Close(_) if state == JobState::Done => Ok(Some(Reply::Done)),
            Command::Resume(_, limits) if state != JobState::Done => self.resume(token, id, limits),
            Command::Forget(_) => {
                self.forget(id);
                Ok(Some(Reply::Done))
            }
            Command::Inject(_, made) => {
                self.release_strays(id, made.iter().map(|made| made.description.hash).collect());
                Err(Refusal::Ended)
            }
            _ => Err(Refusal::Ended),
        }
    }

    fn resume(&mut self, token: Token, id: JobId, limits: Limits) -> Result<Option<Reply>, Refusal> {
        let shelved = self.shelf.get(&id).ok_or(Refusal::UnknownJob)?;
        let remains =
            shelved.remains().map_err(|why| if why == Refusal::Damaged { why } else { Refusal::NotSubmitter })?;
        let mut job = Job::revive(&mut self.world, remains);
        if let Some(shelved) = self.unshelve(id) {
            job.disk.keys.extend(shelved.keys);
            job.disk.history = shelved.history;
        }
        self.jobs.entry(id).or_insert(job).resume(&mut self.world, token, limits).map(|()| None)
    }
}
