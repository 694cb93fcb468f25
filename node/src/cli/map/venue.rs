//! Where a sweep's rows run: on this machine's threads, on a throw-away grid, or on the local node's grid.

use std::time::{Duration, Instant};

use model::{JobId, JobOptions};

use super::Map;
use super::index::Key;
use super::run::Run;
use super::status::remember_folder;
use crate::cli::calls::{GridJob, Threads};
use crate::cli::native::calls_at_once;
use crate::cli::obstacles::Obstacles;
use crate::cli::prepare::default_name;
use crate::cli::problem::{Problem, Result, Status};
use crate::cli::terminal::{is_interrupted, start_logs};
use crate::cli::words::count;
use crate::control::{Client, JobState, JobStatus};
use crate::daemon::LocalGrid;

/// A job that has had no thread for this long is said to wait.
const PATIENCE: Duration = Duration::from_secs(2);

/// What to say of a sweep that ended so, with rows left.
fn verdict(state: JobState) -> Result {
    let problem = match state {
        JobState::Cancelled => Problem::new(Status::Failed, "the sweep was cancelled"),
        JobState::OutOfReactions => Problem::new(Status::Limit, "stopped by --max-reactions"),
        JobState::OutOfTime => Problem::new(Status::Limit, "stopped by --timeout"),
        _ => Problem::new(Status::Failed, format!("the job is {state}, but some rows have no answer")),
    };
    Err(problem.help("the same command goes on with the rows that are left"))
}

impl Map {
    /// Runs the rows that wait. `fingerprint` tells this sweep's calls from any others.
    pub(super) fn run_rows(&self, run: &Run, fingerprint: u64) -> Result {
        if !self.grid && run.counts().waiting() > 0 {
            run.tool.prepare_here()?;
        }
        let state = match self.local.peers {
            _ if self.grid => self.on_the_grid(run, fingerprint)?,
            _ if run.counts().waiting() == 0 => JobState::Done,
            Some(peers) => self.on_peers(run, peers)?,
            None => self.on_threads(run)?,
        };
        if run.counts().waiting() == 0 { Ok(()) } else { verdict(state) }
    }

    fn on_threads(&self, run: &Run) -> Result<JobState> {
        let count = calls_at_once(self.local.threads, &run.tool.needs);
        let deadline = self.limits.timeout.map(|timeout| Instant::now() + timeout);
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let must_stop = || is_interrupted() || is_late();
        let most = self.limits.max_reactions.and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX);
        let threads = Threads { tool: run.tool, count, scratch: run.summary.scratch, must_stop: &must_stop };
        threads.run(run.requests()?.take(most), &|answer| run.deliver(answer))?;
        Ok(match () {
            () if is_interrupted() => JobState::Cancelled,
            () if is_late() => JobState::OutOfTime,
            () => JobState::OutOfReactions,
        })
    }

    fn on_peers(&self, run: &Run, peers: usize) -> Result<JobState> {
        start_logs("brownian=error");
        let grid = LocalGrid::start_for(peers, &run.tool.needs)?;
        let mut job = self.submit(run, grid.client()?, 0)?;
        if let Some(status) = follow(run, &mut job, &is_interrupted)? {
            return Ok(status.state);
        }
        // Cancelling fails only if the job has ended, and its last rows are read either way.
        _ = job.client.cancel(job.id);
        Ok(follow(run, &mut job, &|| false)?.map_or(JobState::Cancelled, |status| status.state))
    }

    fn on_the_grid(&self, run: &Run, fingerprint: u64) -> Result<JobState> {
        let (policy, mut client) = (&run.tool.policy, self.node.connect()?);
        let seed =
            Key::of(&(fingerprint, &policy.ok_status, policy.call_timeout, policy.retries, &run.tool.needs)).short();
        if let Some(earlier) = self.find_job(&mut client, seed)? {
            let is_reported = run.results.lock().has_remark(&stopped(&earlier));
            if is_reported || run.counts().waiting() == 0 && earlier.state.has_ended() {
                client.forget(earlier.id)?;
            } else if run.counts().waiting() > 0 {
                run.progress.lock().say(format!("picking up job {:.12}", earlier.id));
                // The command that submitted it was killed before it had sent every row.
                if earlier.open && !earlier.state.has_ended() {
                    client.close(earlier.id)?;
                }
                match self.see_through(run, GridJob::attach(self.node.connect()?, run.tool, earlier.id)?)? {
                    JobState::Done => {}
                    stopped => return Ok(stopped),
                }
            }
        }
        if run.counts().waiting() == 0 {
            Ok(JobState::Done)
        } else {
            self.see_through(run, self.submit(run, client, seed)?)
        }
    }

    fn job_name(&self) -> String {
        self.on_grid.name.clone().unwrap_or_else(|| default_name(&self.tool.tool))
    }

    /// A sweep's job is known again by its name, and by its seed, which is a hash of its calls and their options.
    fn find_job(&self, client: &mut Client, seed: u64) -> Result<Option<JobStatus>> {
        let (me, name) = (client.status()?.id, self.job_name());
        let mut own = client.jobs()?.into_iter().rev().filter(|job| job.submitter == me && job.name == name);
        Ok(own.find(|job| client.view(job.id).is_ok_and(|(spec, _)| spec.options.seed == seed)))
    }

    fn submit<'a>(&self, run: &Run<'a>, client: Client, seed: u64) -> Result<GridJob<'a>> {
        let options = self.on_grid.options(JobOptions { seed, ..self.limits.options() });
        let requests = (run.requests()?.take_while(|_| !is_interrupted()), run.counts().waiting());
        GridJob::submit(client, run.tool, (self.job_name(), options), requests, &|answer| run.deliver(answer))
    }

    /// The grid forgets a job only when it is done and its rows are on the disk. One that has stopped can be resumed.
    fn see_through(&self, run: &Run, mut job: GridJob) -> Result<JobState> {
        remember_folder(&self.node.dirs()?, job.id, &self.output);
        let again = |problem: Problem| problem.help("the job is kept, and the same command picks it up again");
        let Some(status) = follow(run, &mut job, &is_interrupted).map_err(again)? else {
            return Err(self.farewell(job.id));
        };
        run.sync().map_err(again)?;
        match status.state {
            JobState::Done => job.client.forget(job.id)?,
            _ => run.results.lock().remark(stopped(&status))?,
        }
        Ok(status.state)
    }

    fn farewell(&self, job: JobId) -> Problem {
        let cancel = self.node.suggest(format!("cancel {job:.12}"));
        let text = format!("the job goes on: the same command picks it up again, and {cancel} stops it");
        Problem::rendered(Status::Interrupted, text)
    }
}

/// What a folder remembers of a job that stopped short and has given it all its rows, so that the next sweep goes on.
fn stopped(job: &JobStatus) -> String {
    format!("stopped {} {} {}", job.id, job.tally.steps, job.state)
}

/// Stores the job's answers until it has ended. There is no status if `must_leave` says so first.
fn follow(run: &Run, job: &mut GridJob, must_leave: &dyn Fn() -> bool) -> Result<Option<JobStatus>> {
    let (mut last_thread, mut obstacles) = (Instant::now(), Obstacles::new());
    loop {
        let status = job.poll(&|answer| run.deliver(answer))?;
        if status.state.has_ended() {
            return Ok(Some(status));
        } else if must_leave() {
            return Ok(None);
        }
        let mut progress = run.progress.lock();
        obstacles.news(&mut job.client, &status).into_iter().for_each(|note| progress.say(note));
        progress.detail = format!(", {} at work", count(status.peers_at_work.into(), "peer"));
        if status.threads > 0 || !status.obstacles.is_empty() {
            last_thread = Instant::now();
        } else if last_thread.elapsed() >= PATIENCE {
            progress.say_once("note: the job waits for a member that lends it a thread".into());
        }
    }
}
