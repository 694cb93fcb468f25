//! Someone who submits a job, steers it and waits for its result, and tries again whatever is not acknowledged.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use model::{JobId, JobOptions, JobSpec, Meta};
use protocol::{Command, Event, JobState, Limits, Refusal, Reply, Token};

use super::checker::Injected;
use super::grid::{Grid, Life};
use super::programs::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Submit,
    HandOver,
    Inject(usize),
    Close,
    Cancel,
    Resume,
    Collect,
}

pub struct User {
    pub machine: usize,
    pub job: JobId,
    pub spec: JobSpec,
    pub workload: Rc<Workload>,
    /// Each no earlier than its time, and after those before it.
    pub wishes: VecDeque<(Duration, Wish)>,
    pub injected: Injected,
    /// The job's last state, once it has been read in full.
    pub result: Option<(JobState, Vec<Meta>)>,
    /// The node has just said that it has no room for the last command's molecules.
    pub is_refused: bool,
    blobs: Vec<Bytes>,
    /// Submissions that were not acknowledged, and may have started all the same.
    orphans: Vec<JobId>,
    asking: Option<(Token, Life, Wish)>,
}

impl User {
    pub fn new(grid: &mut Grid, machine: usize, workload: Rc<Workload>, options: JobOptions, workers: u32) -> Self {
        let engine::Prepared { spec, blobs } = workload.draft.prepare(options.clone(), workers);
        // The simulated programs call no native command, so the options' needs stand in for those of one.
        let spec = JobSpec { options, submitter: grid.machines[machine].id, nonce: grid.rng.u64(..), ..spec };
        let job = spec.id();
        grid.workloads.insert(job, workload.clone());
        let wishes = VecDeque::from([(grid.now, Wish::Submit)]);
        Self {
            machine,
            job,
            spec,
            workload,
            wishes,
            injected: Injected::new(),
            result: None,
            is_refused: false,
            blobs,
            orphans: Vec::new(),
            asking: None,
        }
    }

    /// The size of the package and the first solution.
    pub fn bytes(&self) -> u64 {
        self.blobs.iter().map(|bytes| bytes.len() as u64).sum()
    }

    pub fn state(&self, grid: &Grid) -> Option<JobState> {
        grid.machines[self.machine].member.as_ref()?.status(self.job).map(|status| status.state)
    }

    /// Gives the next command, if its time has come.
    pub fn act(&mut self, grid: &mut Grid) -> Result<()> {
        let (life, frozen) = (grid.machines[self.machine].life, grid.machines[self.machine].frozen_until > grid.now);
        if let Some((.., wish)) = self.asking.take_if(|&mut (_, asked, _)| asked != life) {
            self.try_again(grid, wish);
        }
        if self.asking.is_some() || self.result.is_some() || !grid.is_up(self.machine) || frozen {
            return Ok(());
        }
        let wish = match self.wishes.front() {
            Some(&(time, _)) if time > grid.now => return Ok(()),
            Some(_) => self.wishes.pop_front().map(|(_, wish)| wish),
            None => match self.state(grid) {
                Some(JobState::Done | JobState::Failed) => Some(Wish::Collect),
                Some(state) if state.has_ended() => Some(Wish::Resume),
                Some(_) => None,
                None => bail!("the submitter has forgotten a job that it acknowledged"),
            },
        };
        let Some(wish) = wish else { return Ok(()) };
        let (command, blobs) = match wish {
            Wish::Submit => (Command::Submit(self.spec.clone()), self.blobs.clone()),
            Wish::HandOver => (Command::HandOver(self.job), Vec::new()),
            Wish::Inject(line) => {
                let injection = self.workload.injection(line)?;
                self.injected.extend(injection.receipt.made.iter().map(|made| (made.description.hash, false)));
                (Command::Inject(self.job, injection.receipt.made), injection.blobs)
            }
            Wish::Close => (Command::Close(self.job), Vec::new()),
            Wish::Cancel => (Command::Cancel(self.job), Vec::new()),
            Wish::Resume => (Command::Resume(self.job, Limits::default()), Vec::new()),
            Wish::Collect => (Command::Collect(self.job), Vec::new()),
        };
        if let Some(journal) = &mut grid.journal {
            journal.note_blobs(&blobs);
        }
        self.is_refused = !blobs.is_empty() && !grid.store(self.machine, self.job, blobs);
        if self.is_refused {
            self.try_again(grid, wish);
            return Ok(());
        }
        let token = grid.rng.u64(..);
        self.asking = Some((token, life, wish));
        tracing::debug!("{:.3}: the user asks to {wish:?}", grid.now.as_secs_f64());
        grid.handle(self.machine, Event::Command { token, command });
        Ok(())
    }

    pub fn has_submitted(&self, job: JobId) -> bool {
        job == self.job || self.orphans.contains(&job)
    }

    pub fn cancel_orphans(&self, grid: &mut Grid) {
        for &job in &self.orphans {
            let machine = &grid.machines[self.machine];
            let status = machine
                .member
                .as_ref()
                .filter(|_| machine.frozen_until <= grid.now)
                .and_then(|member| member.status(job));
            if status.is_some_and(|status| !status.state.has_ended()) {
                grid.handle(self.machine, Event::Command { token: 0, command: Command::Cancel(job) });
            }
        }
    }

    fn try_again(&mut self, grid: &mut Grid, wish: Wish) {
        if wish == Wish::Submit {
            self.spec.nonce = grid.rng.u64(..);
            self.orphans.push(std::mem::replace(&mut self.job, self.spec.id()));
            grid.workloads.insert(self.job, self.workload.clone());
        }
        // An injection that was not acknowledged may still have been applied.
        if !matches!(wish, Wish::Inject(_) | Wish::Collect) {
            self.wishes.push_front((grid.now + Duration::from_secs(1), wish));
        }
    }

    pub fn hear(&mut self, grid: &mut Grid, token: Token, reply: &Result<Reply, Refusal>) -> Result<()> {
        let Some((_, life, wish)) = self.asking.take_if(|(asked, ..)| *asked == token) else { return Ok(()) };
        match (wish, reply) {
            (Wish::Collect, Ok(Reply::Collected { state, buckets, .. }))
                if life == grid.machines[self.machine].life =>
            {
                let disk = &mut grid.machines[self.machine].disk;
                ensure!(
                    buckets.iter().all(|meta| disk.read(self.job, meta.hash).is_some()),
                    "a bucket of the result is not there"
                );
                self.result =
                    Some((*state, buckets.clone())).filter(|_| matches!(state, JobState::Done | JobState::Failed));
            }
            (Wish::Inject(line), Ok(_)) => {
                let made = self.workload.injection(line)?.receipt.made;
                self.injected.extend(made.iter().map(|made| (made.description.hash, true)));
            }
            (Wish::Cancel, Ok(_)) => grid.census.count("jobs cancelled"),
            (Wish::Resume, Ok(_)) => grid.census.count("jobs resumed"),
            (_, Ok(_)) | (Wish::Cancel | Wish::Resume, Err(Refusal::Ended | Refusal::Running)) => {}
            (_, Err(Refusal::NotDurable | Refusal::Unavailable))
            | (Wish::Close | Wish::Inject(_), Err(Refusal::Ended)) => {
                // A job that a limit has stopped takes nothing until it is resumed.
                self.try_again(grid, wish);
                if reply.as_ref().is_err_and(|refusal| *refusal == Refusal::Ended) {
                    self.wishes.push_front((grid.now, Wish::Resume));
                }
            }
            (_, Err(refusal)) => bail!("{wish:?} was refused: {refusal}"),
        }
        Ok(())
    }
}
