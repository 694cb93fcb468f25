//! `run`.

use std::time::Duration;

use clap::Args;
use engine::{Draft, Reaction};
use language::Value;
use model::JobOptions;
use protocol::JobState;

use super::NodeArgs;
use super::local::LocalArgs;
use super::outcome::{Outcome, rule_name};
use super::prepare::ProgramArgs;
use super::problem::{Problem, Result};
use super::report::ReportArgs;
use super::saved::Saved;
use super::submit::{advise, advise_on_delivery};
use super::terminal::say;

/// A run that fails sooner than this is quicker to run again than to resume.
const WORTH_SAVING: Duration = Duration::from_secs(1);
const MOLECULES_TRACED: usize = 20;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    local: LocalArgs,
    /// Print each reaction to standard error, using one thread
    #[arg(long, conflicts_with_all = ["peers", "threads"])]
    trace: bool,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    node: NodeArgs,
}

impl Run {
    pub fn run(self) -> Result {
        self.report.check()?;
        let mut draft = self.program.draft(false)?;
        // The engine's heap is not the allocator's, so it can use the inputs' memory only once that is given back.
        mimalloc::collect(true);
        if self.trace {
            trace(&mut draft);
        }
        let options = self.program.options();
        let outcome = self.local.run(draft, &options, !self.trace)?;
        conclude(outcome, &options, &self.report, &self.node, None)
    }
}

fn trace(draft: &mut Draft) {
    let job = draft.job().clone();
    draft.trace(move |reaction: &Reaction| {
        let (indent, rule) = ("  ".repeat(reaction.depth.min(20)), rule_name(job.program(), reaction.rule));
        say(format!("{indent}{rule}: {} -> {}", listed(&reaction.consumed), listed(&reaction.produced)));
    });
}

/// Molecules as a rule would list them, cut short if they are long or many.
pub fn listed(molecules: &[Value]) -> String {
    let shown: Vec<_> = molecules.iter().take(MOLECULES_TRACED).map(language::ops::brief).collect();
    match molecules.len() - shown.len() {
        _ if shown.is_empty() => "nothing".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Delivers and judges a local run. Work that would otherwise be lost is saved, in place of `earlier` if there is one.
pub fn conclude(
    outcome: Outcome,
    options: &JobOptions,
    report: &ReportArgs,
    node: &NodeArgs,
    earlier: Option<Saved>,
) -> Result {
    // Freeing millions of molecules one by one only delays the exit.
    let outcome = std::mem::ManuallyDrop::new(outcome);
    let delivered = report.deliver(&outcome, false);
    let is_worth_saving = match outcome.state {
        _ if delivered.is_err() => true,
        JobState::Done => false,
        JobState::Failed => earlier.is_some() || outcome.elapsed >= WORTH_SAVING,
        _ => true,
    };
    if !is_worth_saving {
        earlier.map(Saved::delete).transpose()?;
        return outcome.verdict();
    }
    let saved = earlier.map_or_else(|| Saved::new(node), Ok).and_then(|saved| saved.store(&outcome, options));
    let with_advice = |problem: Problem, advise: &dyn Fn(Problem, &str) -> Problem| match &saved {
        Ok(name) => advise(problem, name),
        Err(why) => Problem { text: format!("{}\nthe run could not be saved: {}", problem.text, why.text), ..problem },
    };
    delivered.map_err(|problem| with_advice(problem, &|problem, name| advise_on_delivery(problem, node, name)))?;
    outcome
        .verdict()
        .map_err(|problem| with_advice(problem, &|problem, name| advise(problem, outcome.state, node, name)))
}
