//! The steps that an attached worker has been sent: fetching their inputs, running them, and returning the receipts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::trust::Rights;
use model::{Blob, BlobHash, JobId, JobSpec, PeerId, Receipt};

use crate::pace::{RETRY, in_millis, millis, seconds};
use crate::world::{Awaited, Load, World};
use crate::{
    Action, Ask, Assignment, FetchOutcome, JobStatus, Obstacle, Response, Signed, StepOutcome, Task, TaskId,
    TaskResult, Testimony, Token,
};

/// A job's program and the last step's buckets are kept for this long after that step.
const LINGERING: Duration = seconds(60);
/// How many tasks may wait for a thread or for their outputs to be fetched, beyond four for each thread.
const MOST_WAITING: usize = 32;
const MOST_FETCH_FAILURES: u32 = 3;

#[derive(Debug, Default)]
pub struct Tasks {
    /// The oldest first.
    held: Vec<Held>,
    jobs: BTreeMap<JobId, Stock>,
}

#[derive(Debug)]
struct Held {
    job: JobId,
    task: Task,
    since: Duration,
    phase: Phase,
    /// The threads that it takes up.
    width: u32,
    wrap_up: Option<u32>,
    cpu: Duration,
    /// It was among the tasks of the last offer, so the answer says whether it is still wanted.
    is_offered: bool,
}

#[derive(Debug)]
enum Phase {
    Waiting,
    Running(Token),
    /// The run has been cancelled, and still has its thread.
    Dropped(Token),
    /// With when to send the result, unless that is under way or done.
    Ended(TaskResult, Option<Duration>),
}

/// The blobs that this worker has of one job.
#[derive(Debug)]
struct Stock {
    spec: Arc<JobSpec>,
    blobs: BTreeSet<BlobHash>,
    fetching: BTreeSet<BlobHash>,
    failures: u32,
    /// The outputs of the last step that was dropped, which the next one is likely to spend.
    recent: Vec<BlobHash>,
    used_at: Duration,
    obstacle: Option<Obstacle>,
}

impl Held {
    fn inputs(&self) -> impl Iterator<Item = Blob> + '_ {
        let buckets = self.task.metas.iter().map(|meta| Blob { hash: meta.hash, bytes: meta.bytes });
        self.task.spec.package.iter().copied().chain(buckets)
    }

    fn outputs(&self) -> impl Iterator<Item = BlobHash> + '_ {
        let receipt =
            if let Phase::Ended(TaskResult::Finished(receipt, ..), _) = &self.phase { Some(receipt) } else { None };
        receipt.into_iter().flat_map(|receipt| &receipt.made).map(|made| made.description.hash)
    }

    fn end(&mut self, result: TaskResult) {
        self.phase = Phase::Ended(result, Some(Duration::ZERO));
    }
}

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn ids(&self) -> Vec<TaskId> {
        self.held.iter().map(|held| held.task.id).collect()
    }

    pub fn load(&self) -> Load {
        let threads =
            |counts: fn(&Phase) -> bool| self.held.iter().filter(|it| counts(&it.phase)).map(|it| it.width).sum();
        let running = threads(|phase| matches!(phase, Phase::Running(_) | Phase::Dropped(_)));
        Load { running, reserved: threads(|phase| !matches!(phase, Phase::Ended(..))) }
    }

    /// When the oldest task came, and how often the member wants to hear of the tasks.
    pub fn report_period(&self) -> Option<(Duration, Duration)> {
        let period = self.held.iter().map(|held| millis(held.task.report_millis.clamp(1000, 3_600_000))).min();
        self.held.first().map(|oldest| oldest.since).zip(period)
    }

    pub fn spec(&self, job: JobId) -> Option<Arc<JobSpec>> {
        self.jobs.get(&job).map(|stock| stock.spec.clone())
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        self.jobs.values().find_map(|stock| stock.obstacle.clone())
    }

    /// The little that this worker knows of each job that it is working on.
    pub fn statuses(&self) -> impl Iterator<Item = JobStatus> + '_ {
        self.jobs.iter().filter(|(id, _)| self.held.iter().any(|held| held.job == **id)).map(|(&id, stock)| JobStatus {
            id,
            name: stock.spec.name.clone(),
            submitter: stock.spec.submitter,
            submitted: stock.spec.submitted,
            steps_here: self
                .held
                .iter()
                .filter(|held| held.job == id && matches!(held.phase, Phase::Running(_)))
                .count() as u32,
            ..JobStatus::default()
        })
    }

    pub fn take(&mut self, world: &World, job: JobId, task: Task) -> Response {
        if self.held.iter().any(|held| held.task.id == task.id) {
            return Response::Noted;
        }
        let (spec, capacity) = (&task.spec, world.capacity);
        let is_welcome = world.has_right(&spec.submitter, Rights::SUBMIT)
            && spec.submitter != world.me
            && (!spec.options.needs.is_native() || world.is_trusted(&world.me))
            && capacity.misfit(&spec.options.needs, &world.platform, false).is_none();
        let is_well_formed = task.metas.len() == 1 + task.step.inputs().count();
        let has_room = !world.stopping && self.held.len() < capacity.threads as usize * 4 + MOST_WAITING;
        if !(is_welcome && is_well_formed && has_room) {
            return Response::Refused;
        }
        self.jobs.entry(job).or_insert_with(|| Stock {
            spec: spec.clone(),
            blobs: BTreeSet::new(),
            fetching: BTreeSet::new(),
            failures: 0,
            recent: Vec::new(),
            used_at: world.now,
            obstacle: None,
        });
        let width = capacity.width(&spec.options.needs, capacity.threads);
        self.held.push(Held {
            job,
            task,
            since: world.now,
            phase: Phase::Waiting,
            width,
            wrap_up: None,
            cpu: Duration::ZERO,
            is_offered: false,
        });
        Response::Noted
    }

    pub fn wrap_up(&mut self, world: &mut World, task: TaskId, ways: u32) {
        let Some(held) = self.held.iter_mut().find(|held| held.task.id == task && !held.task.is_confirmation) else {
            return;
        };
        if let (Phase::Running(token), None) = (&held.phase, held.wrap_up.replace(ways)) {
            world.act(Action::WrapUp { token: *token, ways });
        }
    }

    pub fn on_cpu_used(&mut self, token: Token, cpu: Duration) {
        self.held
            .iter_mut()
            .filter(|held| matches!(held.phase, Phase::Running(it) if it == token))
            .for_each(|held| held.cpu = cpu);
    }

    pub fn note_offered(&mut self) {
        self.held.iter_mut().for_each(|held| held.is_offered = true);
    }

    pub fn drop_unwanted(&mut self, world: &mut World, wanted: &[TaskId]) {
        let new: Vec<_> = self.held.iter().filter(|held| !held.is_offered).map(|held| held.task.id).collect();
        self.keep_only(world, |task| wanted.contains(&task) || new.contains(&task));
    }

    pub fn keep_only(&mut self, world: &mut World, keeps: impl Fn(TaskId) -> bool) {
        let mut touched = BTreeSet::new();
        self.held.retain_mut(|held| match held.phase {
            _ if keeps(held.task.id) => true,
            Phase::Running(token) => {
                world.act(Action::Cancel { token });
                held.phase = Phase::Dropped(token);
                true
            }
            Phase::Dropped(_) => true,
            Phase::Waiting | Phase::Ended(..) => {
                self.jobs.entry(held.job).and_modify(|stock| {
                    stock.recent = held.outputs().chain([held.task.metas[0].hash]).collect();
                    stock.used_at = world.now;
                });
                touched.insert(held.job);
                false
            }
        });
        touched.into_iter().for_each(|job| self.release_spare(world, job));
    }

    fn release_spare(&mut self, world: &mut World, job: JobId) {
        let Some(stock) = self.jobs.get_mut(&job) else { return };
        let tasks = self.held.iter().filter(|held| held.job == job);
        let in_use = tasks.flat_map(|held| held.inputs().map(|blob| blob.hash).chain(held.outputs()));
        let package = stock.spec.package.iter().map(|blob| blob.hash);
        let needed: BTreeSet<_> = in_use.chain(package).chain(stock.recent.iter().copied()).collect();
        let blobs: Vec<_> = stock.blobs.extract_if(.., |hash| !needed.contains(hash)).collect();
        if !blobs.is_empty() {
            world.act(Action::Release { job, blobs });
        }
    }

    pub fn on_disk_low(&mut self, world: &mut World) {
        self.jobs.values_mut().for_each(|stock| stock.recent.clear());
        self.jobs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|job| self.release_spare(world, job));
    }

    pub fn on_blob_lost(&mut self, hash: BlobHash) {
        self.jobs.values_mut().for_each(|stock| _ = stock.blobs.remove(&hash));
    }

    /// Gives up a job's tasks and hands its blobs over, since this machine has become a full member of the job.
    pub fn leave(&mut self, world: &mut World, job: JobId) -> BTreeSet<BlobHash> {
        let blobs = self.jobs.remove(&job).map(|stock| stock.blobs).unwrap_or_default();
        let others: Vec<_> = self.held.iter().filter(|held| held.job != job).map(|held| held.task.id).collect();
        self.keep_only(world, |task| others.contains(&task));
        blobs
    }

    /// Returns false if the blob belongs to no job of this worker's any more.
    pub fn on_fetched(&mut self, world: &World, job: JobId, blob: Blob, outcome: FetchOutcome) -> bool {
        let Some(stock) = self.jobs.get_mut(&job) else { return false };
        stock.fetching.remove(&blob.hash);
        stock.failures = if outcome == FetchOutcome::Failed { stock.failures + 1 } else { 0 };
        let obstacle = match outcome {
            FetchOutcome::Stored => {
                stock.blobs.insert(blob.hash);
                return true;
            }
            FetchOutcome::Failed if stock.failures < MOST_FETCH_FAILURES => return true,
            FetchOutcome::Failed => None,
            FetchOutcome::NoRoom => Some(Obstacle::DiskFull(world.capacity.disk)),
        };
        stock.obstacle = obstacle.clone();
        let needs_it =
            |held: &&mut Held| matches!(held.phase, Phase::Waiting) && held.inputs().any(|input| input == blob);
        self.held.iter_mut().filter(needs_it).for_each(|held| held.end(TaskResult::Undone(obstacle.clone())));
        true
    }

    /// Returns the step's outputs if they belong to no job of this worker's any more.
    pub fn on_step_ended(
        &mut self,
        world: &mut World,
        job: JobId,
        token: Token,
        outcome: StepOutcome,
    ) -> Option<Vec<BlobHash>> {
        let made = if let StepOutcome::Finished(receipt) = &outcome { &receipt.made[..] } else { &[] };
        let outputs: Vec<_> = made.iter().map(|made| made.description.hash).collect();
        let is_its = |held: &Held| matches!(held.phase, Phase::Running(it) | Phase::Dropped(it) if it == token);
        let place = self.held.iter().position(is_its);
        let place = place.filter(|&place| matches!(self.held[place].phase, Phase::Running(_)));
        self.held.retain(|held| !matches!(held.phase, Phase::Dropped(it) if it == token));
        let Some(stock) = self.jobs.get_mut(&job) else { return Some(outputs) };
        stock.blobs.extend(outputs);
        let held = &mut self.held[place?];
        let obstacle = match outcome {
            StepOutcome::Finished(receipt) => {
                let testimony = Signed::new(Testimony { worker: world.me, job, receipt: receipt.id() }, &*world.trust);
                stock.obstacle = None;
                held.end(TaskResult::Finished(Arc::new(receipt), testimony.into(), in_millis(held.cpu)));
                return None;
            }
            StepOutcome::Invalid(_) => {
                held.end(TaskResult::Invalid);
                return None;
            }
            // A damaged input is fetched again, and a step that was crowded is taken again alone.
            StepOutcome::Trouble(_) if held.inputs().any(|blob| !stock.blobs.contains(&blob.hash)) => {
                held.phase = Phase::Waiting;
                return None;
            }
            StepOutcome::OutOfMemory if held.width < world.capacity.threads => {
                (held.phase, held.width) = (Phase::Waiting, world.capacity.threads);
                return None;
            }
            StepOutcome::OutOfMemory => Some(Obstacle::OutOfMemory(world.capacity.memory)),
            StepOutcome::NoRoom => Some(Obstacle::DiskFull(world.capacity.disk)),
            StepOutcome::Trouble(why) => Some(Obstacle::fault(&why)),
            StepOutcome::Cancelled => None,
        };
        stock.obstacle = obstacle.clone();
        held.end(TaskResult::Undone(obstacle));
        None
    }

    /// The member has answered a result, or has not.
    pub fn on_delivered(&mut self, world: &mut World, task: TaskId, response: Option<Response>) {
        match (response, self.held.iter_mut().find(|held| held.task.id == task).map(|held| &mut held.phase)) {
            (None, Some(Phase::Ended(_, send_at))) => *send_at = Some(world.after(RETRY)),
            (None | Some(Response::Noted), _) => {}
            _ => self.keep_only(world, |other| other != task),
        }
    }

    pub fn advance(&mut self, world: &mut World, member: Option<PeerId>) {
        let is_refused = |held: &&Held| !world.has_right(&held.task.spec.submitter, Rights::SUBMIT);
        let refused: Vec<_> = self.held.iter().filter(is_refused).map(|held| held.task.id).collect();
        self.keep_only(world, |task| !refused.contains(&task));
        if let Some(member) = member {
            self.fetch_inputs(world, member);
            self.start_steps(world);
            self.deliver(world, member);
        }
        self.jobs.retain(|&job, stock| {
            let is_in_use = self.held.iter().any(|held| held.job == job) || !world.due(stock.used_at + LINGERING);
            if !is_in_use {
                world.act(Action::ReleaseAll(job));
            }
            is_in_use
        });
    }

    fn fetch_inputs(&mut self, world: &mut World, member: PeerId) {
        for held in self.held.iter().filter(|held| matches!(held.phase, Phase::Waiting)) {
            let Some(stock) = self.jobs.get_mut(&held.job) else { continue };
            for blob in held.inputs().filter(|blob| !stock.blobs.contains(&blob.hash)) {
                if stock.fetching.insert(blob.hash) {
                    world.fetch(held.job, blob, member, Awaited::TaskInput(blob));
                }
            }
        }
    }

    fn start_steps(&mut self, world: &mut World) {
        let threads = if world.stopping { 0 } else { world.capacity.threads };
        let mut busy = self.load().running.saturating_add(world.load_elsewhere.running);
        for held in self.held.iter_mut().filter(|held| matches!(held.phase, Phase::Waiting)) {
            let is_ready = |stock: &Stock| held.inputs().all(|blob| stock.blobs.contains(&blob.hash));
            if threads == 0 {
                held.end(TaskResult::Undone(None));
            } else if self.jobs.get(&held.job).is_some_and(is_ready) {
                busy = busy.saturating_add(held.width.min(threads));
                if busy > threads {
                    return;
                }
                let (token, task) = (world.expect(held.job, world.me, Awaited::TaskStep), &held.task);
                let assignment = Assignment {
                    job: held.job,
                    spec: task.spec.clone(),
                    step: task.step.clone(),
                    shared: task.metas[0].clone(),
                    inputs: task.metas[1..].to_vec(),
                    replay_of: task
                        .is_confirmation
                        .then(|| Receipt { step: task.step.clone(), ..Receipt::default() }.into()),
                    max_reactions: task.max_reactions,
                    last_resort: false,
                    is_check: false,
                };
                world.act(Action::Run { token, assignment: Box::new(assignment) });
                held.wrap_up.into_iter().for_each(|ways| world.act(Action::WrapUp { token, ways }));
                held.phase = Phase::Running(token);
            }
        }
    }

    fn deliver(&mut self, world: &mut World, member: PeerId) {
        for held in &mut self.held {
            if let Phase::Ended(result, send_at) = &mut held.phase
                && send_at.take_if(|time| world.due(*time)).is_some()
            {
                let (task, result) = (held.task.id, result.clone());
                world.ask(held.job, member, Ask::Done { task, result }, Awaited::Delivery(task));
            }
        }
    }
}
