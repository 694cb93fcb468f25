//! `resume`, of a job on a grid or of a local run.

use clap::Args;
use engine::Draft;
use model::{JobId, JobOptions};

use super::local::LocalArgs;
use super::prepare::LimitArgs;
use super::problem::{Problem, Result};
use super::report::ReportArgs;
use super::run::conclude;
use super::saved::Saved;
use super::terminal::say;
use super::{JobArgs, NodeArgs, remote, submit};
use crate::control::{Client, JobState, Limits};

/// Limits count from now; those that stopped the job no longer hold.
#[derive(Args)]
pub struct Resume {
    /// A job's name or the start of its id, or the name that `run` printed [default: the latest local run]
    job: Option<String>,
    #[command(flatten)]
    limits: LimitArgs,
    /// From now on, set a failed reaction's molecules aside and finish the rest
    #[arg(long)]
    keep_going: bool,
    /// Wait for a grid job's result and print it, as is always done for a local run
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    local: LocalArgs,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    node: NodeArgs,
}

impl Resume {
    pub fn run(self) -> Result {
        self.report.check()?;
        let Some(job) = self.job.clone() else { return self.resume_run(Saved::latest(&self.node)?) };
        let job = JobArgs { job, node: self.node.clone() };
        if let Some(saved) = Saved::find(&job) {
            return self.resume_run(saved);
        }
        if self.local.threads.or(self.local.peers).is_some() {
            return Err(Problem::wrong("--threads and --peers are for local runs, and no saved run has that name"));
        }
        let (mut client, mut id) = job.find()?;
        if self.keep_going && client.job(id)?.state == JobState::Failed {
            id = self.submit_again(&mut client, id)?;
        } else {
            let JobOptions { max_reactions, timeout_ms, .. } = self.limits.options();
            client.resume(id, Limits { max_reactions, timeout_ms })?;
        }
        submit::follow(&mut client, &self.node, id, None, self.wait.then_some(&self.report))
    }

    fn options(&self, earlier: JobOptions) -> JobOptions {
        let JobOptions { max_reactions, timeout_ms, .. } = self.limits.options();
        JobOptions { max_reactions, timeout_ms, keep_going: earlier.keep_going || self.keep_going, ..earlier }
    }

    fn resume_run(&self, saved: Saved) -> Result {
        let (earlier, options) = saved.load()?;
        let options = self.options(options);
        let mut outcome = self.local.run(Draft::resume(&earlier.job, earlier.contents.molecules)?, &options, true)?;
        outcome.tally.add(&earlier.tally);
        outcome.elapsed += earlier.elapsed;
        outcome.contents.failures.splice(..0, earlier.contents.failures);
        conclude(outcome, &options, &self.report, &self.node, Some(saved))
    }

    /// A job's id covers how it treats failures, so its state goes on as a new job.
    fn submit_again(&self, client: &mut Client, id: JobId) -> Result<JobId> {
        let spec = client.result(id, true)?.spec;
        let earlier = remote::collect(client, id, None, true)?;
        let draft = Draft::resume(&earlier.job, earlier.contents.molecules)?;
        let id = remote::submit(client, &draft, self.options(spec.options), spec.name)?;
        say(format!("it goes on as job {id:.12}"));
        Ok(id)
    }
}
