//! How a job went, wherever it ran, and what to tell the user about that.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use engine::{Contents, Job};
use language::ir::Span;
use language::{Diagnostic, Program};
use model::{Failure, RuleId, Tally};
use protocol::{JobState, Traffic};

use super::prepare::render;
use super::problem::{Problem, Result, Status};
use super::terminal::say;
use super::words::count;

const BUSIEST_RULES: usize = 5;

pub struct Outcome {
    pub job: Job,
    pub state: JobState,
    /// The error that stopped the job or, for a local run that was cancelled, the limit of this machine that it met.
    pub failure: Option<Failure>,
    pub tally: Tally,
    /// The rules that could still fire.
    pub at_work: Vec<RuleId>,
    /// Each peer's id and reactions.
    pub peers: Vec<(String, u64)>,
    pub traffic: Traffic,
    pub elapsed: Duration,
    /// Left empty for an unfinished job, unless its state was asked for.
    pub contents: Contents,
}

/// A rule's name, or for one that has none the line that it is on.
pub fn rule_name(program: &Program, rule: usize) -> String {
    match program.rules.get(rule) {
        Some(definition) => definition.name.as_deref().map_or_else(
            || format!("the rule at {}", language::locate(&program.source_name, &program.source, definition.span)),
            String::from,
        ),
        None => "an unknown rule".into(),
    }
}

/// A named rule's name and place.
pub fn rule_and_place(program: &Program, rule: usize) -> String {
    let name = rule_name(program, rule);
    match program.rules.get(rule).filter(|definition| definition.name.is_some()) {
        Some(named) => format!("{name} ({})", language::locate(&program.source_name, &program.source, named.span)),
        None => name,
    }
}

pub fn failure_span(failure: &Failure) -> Span {
    Span { start: failure.span.0 as usize, end: failure.span.1 as usize }
}

fn describe(program: &Program, failure: &Failure) -> String {
    let rule = rule_name(program, failure.rule.0 as usize);
    let error = Diagnostic::error(failure_span(failure), &failure.message);
    render(program, &error.note(format!("{rule} failed on {}", failure.molecules.join(", "))))
}

impl Outcome {
    /// Warns of each condition that was false only because it never met the types that it is written for.
    pub fn warn_of_wrong_types(&self) {
        let program = self.job.program();
        for tally in self.tally.rules.iter().filter(|tally| tally.mistyped && !tally.well_typed) {
            let rule = tally.rule.0 as usize;
            let Some(condition) = program.rules.get(rule).and_then(|rule| rule.condition.as_ref()) else { continue };
            let message = format!("the condition of {} only met values of the wrong type", rule_name(program, rule));
            let warning = Diagnostic::warning(condition.span, message)
                .help("that makes it false; convert with `int`, `float` or `str`, or see `brownian explain`");
            say(render(program, &warning) + "\n");
        }
    }

    /// Lists the reactions that were set aside: the first at each place in full, and the others a line each.
    pub fn list_failures(&self) {
        let program = self.job.program();
        let mut places = HashSet::new();
        for failure in &self.contents.failures {
            if places.insert(failure.span) {
                say(describe(program, failure) + "\n");
            } else {
                let rule = rule_name(program, failure.rule.0 as usize);
                say(format!("error: {rule} failed on {}: {}", failure.molecules.join(", "), failure.message));
            }
        }
    }

    /// Nothing, if the job is inert and no reaction failed, or if it still runs.
    pub fn verdict(&self) -> Result {
        let reactions = count(self.tally.reactions(), "reaction");
        Err(match (self.state, &self.failure) {
            (JobState::Failed, Some(failure)) => {
                Problem::rendered(Status::Failed, describe(self.job.program(), failure))
            }
            (JobState::Failed, None) => Problem::new(Status::Failed, "a reaction failed"),
            (JobState::Cancelled, Some(limit)) => self
                .at_limit(format!("stopped by {} after {reactions}", limit.message))
                .help("if the solution is meant to grow so large, raise it with `brownian config set memory SIZE`"),
            (JobState::Cancelled, _) => Problem::new(Status::Failed, format!("cancelled after {reactions}")),
            (JobState::OutOfReactions, _) => self.at_limit(format!("stopped by --max-reactions after {reactions}")),
            (JobState::OutOfTime, _) => self.at_limit(format!("stopped by --timeout after {reactions}")),
            _ if self.contents.failures.is_empty() => return Ok(()),
            _ => {
                let failed = count(self.contents.failures.len() as u64, "failed reaction");
                Problem::new(Status::Failed, format!("set aside the molecules of {failed}"))
            }
        })
    }

    /// For commands that show a job's state, however the job stands.
    pub fn mention_verdict(&self) {
        if let Err(problem) = self.verdict() {
            say(problem.text);
        }
        if self.state != JobState::Done {
            say(format!("note: this is the job's latest state, and not its result; it stands as `{}`", self.state));
        }
    }

    fn at_limit(&self, mut message: String) -> Problem {
        let mut rules: Vec<_> = self.tally.rules.iter().map(|tally| (tally.rule, tally.reactions)).collect();
        rules.retain(|&(_, reactions)| reactions > 0);
        rules.sort_by_key(|&(_, reactions)| Reverse(reactions));
        rules.truncate(BUSIEST_RULES);
        // A rule that is stuck in one long reaction has counted few, or none.
        let unlisted = |rule: &&RuleId| !rules.iter().any(|(listed, _)| listed == *rule);
        let stuck: Vec<_> = self.at_work.iter().filter(unlisted).take(BUSIEST_RULES).collect();

        let name = |rule: &RuleId| rule_and_place(self.job.program(), rule.0 as usize);
        if !(rules.is_empty() && stuck.is_empty()) {
            message += "; the busiest rules:";
        }
        message.extend(
            rules.iter().map(|(rule, reactions)| format!("\n  {}: {}", name(rule), count(*reactions, "reaction"))),
        );
        message.extend(stuck.into_iter().map(|rule| format!("\n  {}: still at work", name(rule))));
        Problem::new(Status::Limit, message)
    }
}
