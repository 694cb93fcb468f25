//! Takes a job to its end on this machine: on its threads, or on a throw-away grid.

use std::time::Instant;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use engine::{Draft, Ending};
use model::{Failure, JobOptions, RuleId};
use protocol::{JobState, Traffic};

use super::outcome::Outcome;
use super::problem::Result;
use super::progress::Progress;
use super::remote;
use super::terminal::{catch_interrupt, is_interrupted, start_logs};
use crate::daemon::LocalGrid;

#[derive(Args, Clone, Copy, Default)]
pub struct LocalArgs {
    /// Worker threads [default: one a core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub threads: Option<usize>,
    /// Run on a throw-away grid of N real nodes on loopback, with one worker thread each
    #[arg(long, value_name = "N", conflicts_with = "threads")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=64))]
    pub peers: Option<usize>,
}

impl LocalArgs {
    /// Ctrl-C cancels the job. However it ends, the outcome holds its state.
    pub fn run(self, mut draft: Draft, options: &JobOptions, shows_progress: bool) -> Result<Outcome> {
        catch_interrupt()?;
        super::native::prepare_here(draft.job().kernels())?;
        if let Some(peers) = self.peers {
            start_logs("brownian=error");
            let grid = LocalGrid::start_for(peers, &draft.job().kernels().needs())?;
            let mut client = grid.client()?;
            let id = remote::submit(&mut client, &draft, options.clone(), "run".into())?;
            // Cancelling fails only if the job has ended or the node is gone, and the wait then ends too.
            remote::wait(&mut client, grid.client()?, id, |spare| drop(spare.cancel(id)))?;
            return remote::collect(&mut client, id, Some(draft.job().clone()), true);
        }

        let threads = super::native::calls_at_once(self.threads, &draft.job().kernels().needs());
        let (job, started) = (draft.job().clone(), Instant::now());
        let memory = super::scratch::memory()?;
        draft.limit_memory(usize::try_from(memory).unwrap_or(usize::MAX));
        let mut progress = Progress::new();
        let finished = draft.run(options, threads, |tally| {
            if shows_progress && progress.is_due() {
                progress.show(tally.reactions(), None);
            }
            !is_interrupted()
        })?;
        let (state, failure) = match finished.ending {
            Ending::Inert => (JobState::Done, None),
            Ending::Failed(failure) => (JobState::Failed, Some(failure)),
            Ending::ReactionLimit => (JobState::OutOfReactions, None),
            Ending::TimedOut => (JobState::OutOfTime, None),
            Ending::Cancelled => (JobState::Cancelled, None),
            Ending::OutOfMemory => {
                let (message, rule) = (format!("the `memory` setting of {} MiB", memory >> 20), RuleId::default());
                (JobState::Cancelled, Some(Failure { rule, span: (0, 0), message, molecules: Vec::new() }))
            }
        };
        Ok(Outcome {
            job,
            state,
            failure,
            peers: vec![("local".into(), finished.tally.reactions())],
            tally: finished.tally,
            at_work: finished.at_work,
            traffic: Traffic::default(),
            elapsed: started.elapsed(),
            contents: finished.contents,
        })
    }
}
