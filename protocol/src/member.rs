//! One machine's part in all its jobs: routes events to them, and shares its threads among them.

mod admission;
mod archive;
mod commands;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::{BlobHash, JobId, JobSpec, Meta, PeerId, Position, State};

use crate::attachment::Attachment;
use crate::job::Job;
use crate::pace::seconds;
use crate::world::{Awaited, World};
use crate::{
    Action, Contribution, Entry, Event, FetchOutcome, Gossip, JobState, JobStatus, Obstacle, Response, StepOutcome,
    StepRecord, StepUnderWay, Token, Trust,
};
use admission::Admission;
use archive::Shelved;

const STOP_PATIENCE: Duration = seconds(4);
/// Thread time counts half as much after this long, in sharing the machine.
const HALF_LIFE: Duration = seconds(30);

/// A member of a grid. Give it every [`Event`], perform what [`Self::poll`] returns, and honour its deadline.
pub struct Member {
    world: World,
    jobs: BTreeMap<JobId, Job>,
    shelf: BTreeMap<JobId, Shelved>,
    admission: Admission,
    attachment: Attachment,
    stop_by: Option<Duration>,
    halved_at: Duration,
}

/// Which of the open jobs that wait for molecules an event can concern. Each such job has a heartbeat, so advancing all of
/// them at every beat would cost the square of their number.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Audience {
    All,
    /// Those whose deadline has come.
    Due,
    DueAnd(JobId),
}

impl Member {
    /// `engine` is the version of the host's engine. `seed` must differ from one start to the next.
    pub fn new(me: PeerId, engine: u32, trust: Box<dyn Trust>, seed: u64) -> Self {
        Self {
            world: World::new(me, engine, trust, seed),
            jobs: BTreeMap::new(),
            shelf: BTreeMap::new(),
            admission: Admission::default(),
            attachment: Attachment::new(seed),
            stop_by: None,
            halved_at: Duration::ZERO,
        }
    }

    /// `now` counts from any moment, and never goes back.
    pub fn handle(&mut self, now: Duration, event: Event) {
        self.world.now = self.world.now.max(now);
        // This changes nothing that a job acts on, and comes with every step.
        if let Event::CpuUsed { .. } = event {
            return self.route(event);
        }
        self.world.wake = None;
        let audience = match &event {
            Event::Tick => Audience::Due,
            Event::Gossip { gossip: Gossip::Seal { seal, .. }, .. } => Audience::DueAnd(seal.job),
            _ => Audience::All,
        };
        self.route(event);
        self.advance_for(audience);
    }

    /// The job that an event is about, which the host must [restore](Self::restore) first if it has unloaded it.
    pub fn job_of(&self, event: &Event) -> Option<JobId> {
        match event {
            Event::Request { request, .. } => Some(request.job),
            Event::Command { command, .. } => Some(command.job()),
            Event::Response { token, .. } | Event::StepEnded { token, .. } | Event::Fetched { token, .. } => {
                self.world.awaited(*token).map(|(job, ..)| job)
            }
            _ => None,
        }
    }

    pub fn poll(&mut self) -> Option<Action> {
        self.world.actions.pop_front()
    }

    /// When the member wants an [`Event::Tick`]. None if only another event can give it anything to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.world.wake
    }

    pub fn jobs(&self) -> Vec<JobStatus> {
        let mut jobs: Vec<_> = self.jobs.keys().chain(self.shelf.keys()).filter_map(|&id| self.status(id)).collect();
        jobs.extend(self.attachment.tasks.statuses().filter(|job| !self.shelf.contains_key(&job.id)));
        jobs.sort_by_key(|job| (job.submitted, job.nonce, job.id));
        jobs
    }

    pub fn status(&self, job: JobId) -> Option<JobStatus> {
        let shelved = || self.shelf.get(&job).map(|shelved| shelved.archive.status.clone());
        self.jobs
            .get(&job)
            .map(|job| job.status(&self.world))
            .or_else(shelved)
            .or_else(|| self.attachment.tasks.statuses().find(|it| it.id == job))
    }

    pub fn spec(&self, job: JobId) -> Option<Arc<JobSpec>> {
        let shelved = || Some(&self.shelf.get(&job)?.archive.remains.as_ref()?.spec);
        self.jobs
            .get(&job)
            .map(|job| &job.spec)
            .or_else(shelved)
            .map(|spec| spec.body.clone())
            .or_else(|| self.attachment.tasks.spec(job))
    }

    /// The latest sealed state, whose buckets may be anywhere.
    pub fn state(&self, job: JobId) -> Option<&State> {
        let shelved = || Some(&self.shelf.get(&job)?.archive.remains.as_ref()?.last.projection);
        self.jobs.get(&job).map(|job| job.ledger.projection()).or_else(shelved).map(|projection| &projection.state)
    }

    /// The job's steps in the ledger's order: all of them at the submitter, the recent ones elsewhere.
    pub fn history(&self, job: JobId) -> Option<Vec<Arc<StepRecord>>> {
        self.jobs.get(&job).map(Job::history).or_else(|| self.shelf.get(&job).map(|shelved| shelved.history.clone()))
    }

    /// The sealed live buckets whose bytes are here, each with the member that made it, where that is known.
    /// There are none while any step is in doubt, since they might be built on it.
    pub fn held(&self, job: JobId) -> Vec<(Meta, Option<PeerId>)> {
        self.jobs.get(&job).map_or_else(Vec::new, Job::held_buckets)
    }

    pub fn steps_under_way(&self, job: JobId) -> Vec<StepUnderWay> {
        self.jobs.get(&job).map_or_else(Vec::new, |job| job.steps_under_way(&self.world))
    }

    /// The ledger's chain, newest first and back to its base: each entry with the positions before and after it.
    pub fn chain(&self, job: JobId) -> impl Iterator<Item = (Position, &Arc<Entry>, Position)> {
        self.jobs.get(&job).into_iter().flat_map(|job| job.ledger.chain().rev())
    }

    /// What each member has done in the jobs that this one has seen.
    pub fn credit(&self) -> BTreeMap<PeerId, Contribution> {
        let mut credit = self.world.credit.clone();
        for (peer, contribution) in self.jobs.values().flat_map(|job| &job.ledger.projection().peers) {
            credit.entry(*peer).or_default().add(contribution);
        }
        credit
    }

    /// What keeps this member from working on some job.
    pub fn own_obstacle(&self) -> Option<Obstacle> {
        self.jobs.values().find_map(|job| job.obstacle(&self.world)).or_else(|| self.attachment.tasks.obstacle())
    }

    pub fn steps_running(&self) -> u32 {
        self.jobs.values().map(Job::steps_running).sum::<u32>() + self.attachment.tasks.load().running
    }

    fn route(&mut self, event: Event) {
        let world = &mut self.world;
        match event {
            Event::Tick => {}
            Event::PeerUp(peer) => self.on_peer(peer, true),
            Event::PeerDown(peer) => self.on_peer(peer, false),
            Event::Request { token, from, request } => {
                world.heard_from(&from);
                if let Some(response) = self.on_request(token, from, request) {
                    self.world.respond(token, response);
                }
            }
            Event::Response { token, response } => self.on_response(token, Some(response)),
            Event::RequestFailed { token } => self.on_response(token, None),
            Event::Gossip { author, .. } if !world.is_trusted(&author) => {}
            Event::Gossip { author, gossip } => {
                if let Some(job) = self.jobs.get_mut(&gossip.job()) {
                    job.on_gossip(world, author, gossip);
                }
            }
            Event::StepEnded { token, outcome } => self.on_step_ended(token, outcome),
            Event::CpuUsed { token, cpu } => {
                self.attachment.tasks.on_cpu_used(token, cpu);
                if let Some(job) = world.awaited(token).and_then(|(id, ..)| self.jobs.get_mut(&id)) {
                    job.on_cpu_used(token, cpu);
                }
            }
            Event::Working { token, work, processor_percent } => {
                if let Some(job) = world.awaited(token).and_then(|(id, ..)| self.jobs.get_mut(&id)) {
                    job.on_working(world.now, token, work, processor_percent);
                }
            }
            Event::Fetching { token, bytes } => {
                let Some((id, from, awaited)) = world.awaited(token) else { return };
                world.heard_from(&from);
                if let (Some(job), Awaited::Fetch(blob)) = (self.jobs.get_mut(&id), awaited) {
                    job.on_fetching(world, token, blob, bytes);
                }
            }
            Event::Fetched { token, outcome } => self.on_fetched(token, outcome),
            Event::BlobLost(hash) => {
                tracing::warn!(blob = %hash, "a stored bucket is missing or damaged; it will be fetched or made again");
                self.jobs.values_mut().for_each(|job| _ = job.held.remove(&hash));
                self.shelf.values_mut().for_each(|shelved| shelved.lose(hash));
                self.attachment.tasks.on_blob_lost(hash);
            }
            Event::Flushed { token, durable } => {
                let Some((id, ..)) = world.settle(token) else { return };
                if durable {
                    self.jobs.get_mut(&id).into_iter().for_each(|job| job.on_flushed(world, token, true));
                    return;
                }
                // The write that failed may be any job's, and a flush that is under way would not say so again.
                for (id, token) in [(id, token)].into_iter().chain(world.abandon_flushes()) {
                    self.jobs.get_mut(&id).into_iter().for_each(|job| job.on_flushed(world, token, false));
                }
                self.jobs.values_mut().for_each(|job| job.disk.write_again());
            }
            Event::DiskLow => {
                self.jobs.values_mut().for_each(Job::on_disk_low);
                self.attachment.tasks.on_disk_low(world);
            }
            Event::Capacity(capacity) => world.capacity = capacity,
            Event::Command { token, command } => self.obey(token, command),
            Event::Stop => {
                if !std::mem::replace(&mut world.stopping, true) {
                    self.stop_by = Some(world.now + STOP_PATIENCE);
                }
            }
        }
    }

    fn on_peer(&mut self, peer: PeerId, up: bool) {
        let world = &mut self.world;
        // One that is up already may have new rights.
        if peer != world.me && (up || world.up.remove(&peer)) {
            world.up.extend(up.then_some(peer));
            world.comings_and_goings += 1;
            world.heard_from(&peer);
            world.pool.set_up(peer, up);
            if !up {
                self.attachment.on_peer_down(world, peer);
            }
            self.jobs.values_mut().for_each(|job| job.on_peer(world, peer, up));
        }
    }

    fn on_response(&mut self, token: Token, response: Option<Response>) {
        let Some((id, from, awaited)) = self.world.settle(token) else { return };
        if response.is_some() {
            self.world.heard_from(&from);
        }
        if let Some(Response::Ended(ending)) = &response {
            self.on_ending(ending);
        }
        match (self.jobs.get_mut(&id), awaited) {
            (_, Awaited::Attach) => self.attachment.on_answer(&mut self.world, token, response),
            (_, Awaited::Delivery(task)) => self.attachment.tasks.on_delivered(&mut self.world, task, response),
            (Some(job), awaited) => job.on_response(&mut self.world, token, from, awaited, response),
            (None, Awaited::Join) => self.join(id, from, response),
            (None, _) => {}
        }
    }

    fn on_step_ended(&mut self, token: Token, outcome: StepOutcome) {
        let Some((id, _, awaited)) = self.world.settle(token) else { return };
        if matches!(awaited, Awaited::TaskStep) {
            let strays = self.attachment.tasks.on_step_ended(&mut self.world, id, token, outcome);
            return strays.into_iter().for_each(|blobs| self.place_strays(id, blobs));
        }
        match (self.jobs.get_mut(&id), outcome) {
            (Some(job), outcome) => job.on_step_ended(&mut self.world, token, outcome),
            (None, StepOutcome::Finished(receipt)) => {
                self.release_strays(id, receipt.made.iter().map(|made| made.description.hash).collect())
            }
            (None, _) => self.release_strays(id, Vec::new()),
        }
    }

    fn on_fetched(&mut self, token: Token, outcome: FetchOutcome) {
        let (world, tasks) = (&mut self.world, &mut self.attachment.tasks);
        let Some((id, from, awaited)) = world.settle(token) else { return };
        world.heard_from(&from);
        match (self.jobs.get_mut(&id), awaited) {
            (_, Awaited::TaskInput(blob)) if tasks.on_fetched(world, id, blob, outcome) => {}
            (Some(job), Awaited::Fetch(blob)) => job.on_fetched(world, token, blob, outcome),
            (Some(job), Awaited::TaskOutput(task, blob)) => job.on_output_fetched(world, task, from, blob, outcome),
            (_, Awaited::Fetch(blob) | Awaited::TaskInput(blob) | Awaited::TaskOutput(_, blob)) => {
                self.place_strays(id, Vec::from_iter((outcome == FetchOutcome::Stored).then_some(blob.hash)));
            }
            _ => {}
        }
    }

    /// Blobs have been stored for a part that this member no longer has in a job. It may have another part by now.
    fn place_strays(&mut self, id: JobId, blobs: Vec<BlobHash>) {
        match self.jobs.get_mut(&id) {
            Some(job) => job.held.extend(blobs),
            None => self.release_strays(id, blobs),
        }
    }

    fn advance(&mut self) {
        self.advance_for(Audience::All);
    }

    fn advance_for(&mut self, audience: Audience) {
        let mut concerned = Vec::new();
        for (&id, job) in &self.jobs {
            let may_rest = audience != Audience::All && audience != Audience::DueAnd(id);
            if !(may_rest && job.rests_until.is_some_and(|time| !self.world.due(time))) {
                concerned.push(id);
            }
        }
        // A job that rests has no step, so only these can hold threads.
        let mut loaded: Vec<_> = concerned.iter().copied().filter(|id| self.jobs[id].load().reserved > 0).collect();
        self.world.load_elsewhere = loaded.iter().map(|id| self.jobs[id].load()).sum();
        self.attachment.advance(&mut self.world);
        self.world.has_several_jobs = self.jobs.len() > 1 || !self.attachment.tasks.is_empty();
        let mut starved = false;
        for id in self.fair_order(concerned) {
            loaded.retain(|other| *other != id);
            let loads = loaded.iter().filter_map(|other| self.jobs.get(other)).map(Job::load);
            self.world.load_elsewhere = loads.chain([self.attachment.tasks.load()]).sum();
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            if starved && job.yield_a_thread() {
                starved = false;
            }
            let others_wake = self.world.wake.take();
            job.advance(&mut self.world);
            let wake = self.world.wake;
            self.world.wake = wake.into_iter().chain(others_wake).min();
            loaded.extend((job.load().reserved > 0).then_some(id));
            starved |= job.is_starved(&self.world);
            if let Some(archive) = job.ended.take() {
                self.shelve(archive);
                // Its threads are free for the jobs that came before it.
                self.world.after(Duration::from_nanos(1));
                continue;
            }
            if job.is_forsaken(&mut self.world) {
                self.leave(id);
                continue;
            }
            let state = job.state();
            job.rests_until = wake.filter(|_| state == JobState::Waiting && job.load().reserved == 0);
            if job.reported.replace(state) != Some(state) {
                self.world.act(Action::Changed { job: id, state });
            }
        }
        if self.stop_by.is_some_and(|time| {
            self.world.due(time) || (self.attachment.tasks.is_empty() && self.jobs.values().all(Job::may_stop))
        }) {
            self.stop_by = None;
            self.world.act(Action::Stopped);
        }
    }

    /// A free thread goes to the submitter who has had the least of this machine lately. Among that submitter's
    /// jobs it goes to the highest priority, and then to the job that has had the least.
    fn fair_order(&mut self, among: Vec<JobId>) -> Vec<JobId> {
        if self.jobs.len() < 2 {
            return among;
        }
        let halvings = ((self.world.now - self.halved_at).as_secs() / HALF_LIFE.as_secs()).min(30) as u32;
        if halvings > 0 {
            self.halved_at = self.world.now;
            self.jobs.values_mut().for_each(|job| *job.used() /= 1 << halvings);
        }
        let mut by_submitter = BTreeMap::<PeerId, Duration>::new();
        let mut order = Vec::new();
        for id in among {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            // Steps under way count already, or one job would take every thread that frees at once.
            let used = *job.used() + seconds(job.load().reserved.min(self.world.capacity.threads.max(1)).into());
            *by_submitter.entry(job.spec.submitter).or_default() += used;
            order.push((job.spec.submitter, Reverse(job.spec.options.priority), used, job.id));
        }
        order.sort_by_key(|&place @ (submitter, ..)| (by_submitter[&submitter], place));
        order.into_iter().map(|(.., id)| id).collect()
    }
}
