//! `submit` and `result`.

use clap::{Args, ValueEnum};
use engine::Job;
use model::{JobId, JobOptions};

use super::prepare::{ProgramArgs, default_name};
use super::problem::{Problem, Result, Status};
use super::report::ReportArgs;
use super::saved::Saved;
use super::terminal::{print, say};
use super::{JobArgs, NodeArgs, remote};
use crate::control::{Client, JobState};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Verify {
    /// A second machine takes each step again before it counts
    Confirm,
    /// A trusted member replays all of a newcomer's steps, and a falling share as its record grows
    Sample,
    /// A trusted member replays every step, of trusted workers too
    All,
}

/// How a grid is to run a job.
#[derive(Args)]
pub struct GridArgs {
    /// What to call the job [default: the name of its file]
    #[arg(long, value_parser = parse_name)]
    pub name: Option<String>,
    /// Run each step on this many peers; the first to finish wins
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=16))]
    redundancy: u32,
    /// How to check the steps of untrusted workers
    #[arg(long, value_enum, default_value_t = Verify::Confirm)]
    verify: Verify,
    /// Among your own jobs, a higher one gets each free thread first; it may be negative
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let fits = (1..=64).contains(&text.chars().count()) && !text.contains(char::is_control);
    fits.then(|| text.into()).ok_or("a name is one line of at most 64 characters")
}

impl GridArgs {
    pub fn check(&self, needs: &model::Needs) -> Result {
        if needs.is_native() && self.verify == Verify::All {
            let problem =
                Problem::wrong("--verify all cannot check a native command, since a second run may give other bytes");
            return Err(problem.help("leave it out: native commands go only to members that were invited privately"));
        }
        Ok(())
    }

    pub fn options(&self, others: JobOptions) -> JobOptions {
        JobOptions {
            priority: self.priority,
            redundancy: self.redundancy,
            verify_all: self.verify == Verify::All,
            verify_sample: self.verify == Verify::Sample,
            ..others
        }
    }
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    program: ProgramArgs,
    /// Wait for the result, and print it in place of the id
    #[arg(long)]
    wait: bool,
    /// When inert, wait for `inject` until `close`
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    grid: GridArgs,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    node: NodeArgs,
}

impl Submit {
    pub fn run(self) -> Result {
        if self.report.are_given() && !self.wait {
            say("note: without --wait there is no result to deliver yet; give those options to `brownian result`");
        } else {
            self.report.check()?;
        }
        let draft = self.program.draft(self.open)?;
        self.grid.check(&draft.job().kernels().needs())?;
        let mut client = self.node.connect()?;
        let options = self.grid.options(JobOptions { open: self.open, ..self.program.options() });
        let name = self.grid.name.unwrap_or_else(|| default_name(&self.program.program));
        let id = remote::submit(&mut client, &draft, options, name)?;
        follow(&mut client, &self.node, id, Some(draft.job().clone()), self.wait.then_some(&self.report))
    }
}

/// Sees a job that has just started through to its `report`, or with none to the point where the submitter may leave.
pub fn follow(
    client: &mut Client,
    node: &NodeArgs,
    id: JobId,
    job: Option<Job>,
    report: Option<&ReportArgs>,
) -> Result {
    if let Some(report) = report {
        wait(client, node, id)?;
        return deliver(client, node, id, job, report);
    }
    print(id)?;
    say(if client.status()?.peers > 0 && client.hand_over(id)? {
        "the job no longer needs this machine, which may leave"
    } else {
        "no other member that is up can keep the job, so this node must stay until one joins or the job ends"
    });
    say(format!("to get the result: {}", node.suggest(format!("result {id:.12} --wait"))));
    Ok(())
}

#[derive(Args)]
pub struct Fetch {
    #[command(flatten)]
    job: JobArgs,
    /// Wait for the job to end
    #[arg(long)]
    wait: bool,
    /// Print the latest sealed state, also of a job that is running, failed, ran out or was cancelled
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    report: ReportArgs,
}

impl Fetch {
    pub fn run(self) -> Result {
        self.report.check()?;
        let node = &self.job.node;
        let outcome = if let Some(saved) = Saved::find(&self.job) {
            let outcome = saved.load()?.0;
            if !self.partial {
                self.report.deliver(&outcome, false)?;
                return outcome.verdict().map_err(|problem| advise(problem, outcome.state, node, &self.job.job));
            }
            outcome
        } else {
            let (mut client, id) = self.job.find()?;
            if self.wait {
                wait(&mut client, node, id)?;
            } else if !self.partial && !client.job(id)?.state.has_ended() {
                let problem = Problem::new(Status::Refused, "the job has not ended");
                return Err(problem.help("add --wait to wait for it, or --partial to see how far it is"));
            }
            if !self.partial {
                return deliver(&mut client, node, id, None, &self.report);
            }
            remote::collect(&mut client, id, None, true)?
        };
        self.report.deliver(&outcome, true)?;
        outcome.mention_verdict();
        Ok(())
    }
}

fn wait(client: &mut Client, node: &NodeArgs, id: JobId) -> Result {
    let [again, cancel] = [format!("result {id:.12} --wait"), format!("cancel {id:.12}")].map(|it| node.suggest(it));
    let farewell = format!("the job goes on: {again} waits again, and {cancel} stops it");
    remote::wait_or_leave(client, node.connect()?, id, farewell)
        .map_err(|problem| problem.help(format!("once the node runs, try {again}")))
}

/// Delivers and judges a job that has ended.
fn deliver(client: &mut Client, node: &NodeArgs, id: JobId, job: Option<Job>, report: &ReportArgs) -> Result {
    let outcome = remote::collect(client, id, job, false)?;
    let name = format!("{id:.12}");
    report.deliver(&outcome, false).map_err(|problem| advise_on_delivery(problem, node, &name))?;
    outcome.verdict().map_err(|problem| advise(problem, outcome.state, node, &name))
}

pub fn advise_on_delivery(problem: Problem, node: &NodeArgs, job: &str) -> Problem {
    problem.help(format!(
        "the result is kept: {} delivers it again, with any --format, --output or --overwrite",
        node.suggest(format!("result {job}"))
    ))
}

/// Says what can be done with a job that stopped short.
pub fn advise(problem: Problem, state: JobState, node: &NodeArgs, job: &str) -> Problem {
    let past_failure = if state == JobState::Failed { " --keep-going" } else { "" };
    let [resume, partial] =
        [format!("resume {job}{past_failure}"), format!("result {job} --partial")].map(|it| node.suggest(it));
    if state == JobState::Done {
        problem
    } else {
        problem.help(format!("{resume} goes on, and {partial} prints the state"))
    }
}
