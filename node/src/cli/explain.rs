//! `explain`: why rules do not fire.

mod probe;

use std::path::Path;
use std::time::Duration;

use clap::Args;
use language::ir::{Pattern, RuleDef, Span};
use language::{Program, Value};
use model::JobOptions;
use protocol::JobState;

use super::local::LocalArgs;
use super::outcome::{Outcome, rule_and_place};
use super::prepare::{LimitArgs, Source, ValueArgs};
use super::problem::{Problem, Result};
use super::progress::tag_of;
use super::run::listed;
use super::saved::Saved;
use super::terminal::print;
use super::words::{count, shortened};
use super::{JobArgs, remote};
use probe::{Finding, Obstacle};

const RUN_FOR: Duration = Duration::from_secs(10);
/// How many of a rule's molecules are explained, where it has several.
const PLACES_A_RULE: usize = 3;
const EXAMPLES: usize = 3;

/// A program is run first, until it is inert or for ten seconds. A job is taken as it is now.
#[derive(Args)]
pub struct Explain {
    /// A .hocl file; or a job's name, or the start of its id
    #[arg(value_name = "PROGRAM|JOB")]
    subject: String,
    /// Explain only the rules of this name
    rule: Option<String>,
    #[command(flatten)]
    values: ValueArgs,
    #[command(flatten)]
    native: super::native::NativeArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    node: super::NodeArgs,
}

/// Visits a solution's molecules and those of every solution inside them, each with its depth.
pub fn for_each_solution(molecules: Vec<Value>, mut visit: impl FnMut(&[Value], usize)) {
    let holds_more = |value: &Value| matches!(value, Value::Solution(_) | Value::Tuple(_) | Value::List(_));
    let mut solutions = vec![(molecules, 0)];
    while let Some((mut values, depth)) = solutions.pop() {
        visit(&values, depth);
        while let Some(value) = values.pop() {
            match value {
                Value::Solution(inner) => solutions.push((inner.molecules().to_vec(), depth + 1)),
                Value::Tuple(fields) => values.extend(fields.iter().filter(|field| holds_more(field)).cloned()),
                Value::List(elements) => values.extend(elements.iter().filter(holds_more)),
                _ => {}
            }
        }
    }
}

impl Explain {
    pub fn run(self) -> Result {
        let outcome = self.outcome()?;
        let program = outcome.job.program();
        let is_asked = |rule: &RuleDef| self.rule.is_none() || rule.name.as_deref() == self.rule.as_deref();
        let asked: Vec<_> = (0..program.rules.len()).filter(|&rule| is_asked(&program.rules[rule])).collect();
        if let (Some(name), []) = (&self.rule, &asked[..]) {
            return Err(Problem::wrong(format!("the program has no rule named `{name}`")));
        }
        outcome.list_failures();
        outcome.mention_verdict();

        let is_inert = matches!(outcome.state, JobState::Done | JobState::Waiting);
        let worker = outcome.job.worker()?;
        let mut reasons = vec![Vec::new(); program.rules.len()];
        for_each_solution(outcome.contents.molecules.iter().collect(), |molecules, depth| {
            for (position, molecule) in molecules.iter().enumerate() {
                let Value::Rule(rule) = molecule else { continue };
                let reasons = &mut reasons[rule.definition()];
                if asked.contains(&rule.definition()) && reasons.len() < PLACES_A_RULE {
                    let others = [&molecules[..position], &molecules[position + 1..]].concat();
                    let finding = probe::examine(&worker, rule, &others);
                    let reason = describe(program, &program.rules[rule.definition()], &finding, &others, is_inert);
                    reasons.push(if depth == 0 { reason } else { format!("in a sub-solution, {reason}") });
                }
            }
        });

        for rule in asked {
            let tally = outcome.tally.rules.iter().find(|tally| tally.rule.0 as usize == rule);
            let fired = tally.map_or(0, |tally| tally.reactions);
            print(format!("{} has fired {}", rule_and_place(program, rule), count(fired, "time")))?;
            reasons[rule].dedup();
            reasons[rule].iter().try_for_each(|reason| print(format!("  {reason}")))?;
            if reasons[rule].is_empty() {
                print(match fired {
                    0 => "  it is in no solution: nothing has put it there, or a rule has taken it out",
                    _ if program.rules[rule].one_shot => "  it is used up",
                    _ => "  it is in no solution any more",
                })?;
            }
        }
        Ok(())
    }

    fn outcome(&self) -> Result<Outcome> {
        let path = Path::new(&self.subject);
        if path.is_file() || path.extension().is_some_and(|extension| extension == "hocl") {
            let limits = LimitArgs { timeout: self.limits.timeout.or(Some(RUN_FOR)), ..self.limits };
            let draft = Source::read(path, false, &self.native)?.draft_with(&self.values, limits.timeout)?;
            let options = JobOptions { keep_going: true, ..limits.options() };
            return LocalArgs::default().run(draft, &options, true);
        }
        let job = JobArgs { job: self.subject.clone(), node: self.node.clone() };
        if let Some(saved) = Saved::find(&job) {
            return Ok(saved.load()?.0);
        }
        let (mut client, id) = job.find()?;
        remote::collect(&mut client, id, None, true)
    }
}

/// A part of the program, on one line, with its place.
fn quote(program: &Program, span: Span) -> String {
    let text = program.source.get(span.start..span.end).unwrap_or_default();
    let text = shortened(&text.split_whitespace().collect::<Vec<_>>().join(" "), 100);
    format!("`{text}` ({})", language::locate(&program.source_name, &program.source, span))
}

fn describe(program: &Program, rule: &RuleDef, finding: &Finding, molecules: &[Value], is_inert: bool) -> String {
    let patterns = &rule.reactants.patterns;
    let witness = listed(&finding.witness);
    match &finding.obstacle {
        Obstacle::Pattern(index) => {
            let pattern = &patterns[*index];
            format!("no molecule matches {}\n  {}", quote(program, pattern.span), near_misses(pattern, molecules))
        }
        Obstacle::Together(index) => format!(
            "{} finds no partner: too few molecules match, or they differ in a variable that the patterns share\n  \
             the patterns before it match {witness}",
            quote(program, patterns[*index].span)
        ),
        Obstacle::Condition { part, wrong_types } => {
            let why = if *wrong_types { "gets only values of the wrong type, so it is false" } else { "is never true" };
            format!("{} {why}\n  all that comes before it holds for {witness}", quote(program, *part))
        }
        Obstacle::Error(span, message) => format!("{} fails on {witness}: {message}", quote(program, *span)),
        Obstacle::TooManyCombinations => "there are too many combinations to try them all".into(),
        Obstacle::None if is_inert => format!("it matches {witness}, but would give back just what it took"),
        Obstacle::None => format!("nothing stops it: it matches {witness}"),
    }
}

/// What is there in place of a match.
fn near_misses(pattern: &Pattern, molecules: &[Value]) -> String {
    if let Some(busy) = molecules.iter().find(|molecule| molecule.traits().is_active()) {
        return format!("{} cannot react until every solution in it is inert", language::ops::brief(busy));
    }
    let data = || molecules.iter().filter(|molecule| !matches!(molecule, Value::Rule(_)));
    let is_alike = |molecule: &&Value| tag_of(pattern).is_some() && language::output::tag(molecule) == tag_of(pattern);
    match (data().filter(is_alike).take(EXAMPLES).cloned().collect::<Vec<_>>(), data().count()) {
        (alike, _) if !alike.is_empty() => format!("these have its tag: {}", listed(&alike)),
        (_, 0) => "the solution holds only rules".into(),
        (_, all) => {
            let some = listed(&data().take(EXAMPLES).cloned().collect::<Vec<_>>());
            format!("the solution holds {some}{}", if all > EXAMPLES { " and more" } else { "" })
        }
    }
}
