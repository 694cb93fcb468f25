//! `map`: runs a tool once for each row of a table, or each file, by way of a small generated program.

mod results;
mod sweep;
mod template;

use std::collections::HashSet;
use std::path::PathBuf;

use clap::Args;
use engine::Draft;
use model::{JobId, JobOptions};
use protocol::JobState;

use super::local::LocalArgs;
use super::prepare::{LimitArgs, default_name};
use super::problem::{Problem, Result, Status};
use super::submit::GridArgs;
use super::terminal::{print, say};
use super::words::count;
use super::{NodeArgs, remote};
use crate::control::Client;
use results::Results;
use sweep::Sweep;

const FAILURES_SHOWN: usize = 10;
/// Rows are dealt into this many buckets at least, so that one that never ends holds up few others.
const BUCKETS: usize = 256;

#[derive(Args)]
#[command(after_help = "Example: brownian map tool.wasm --input runs.csv -- --beta {beta} --seed {seed}")]
pub struct Map {
    /// A WASI command-line program
    tool: PathBuf,
    /// A table with a header (CSV, TSV or JSON Lines): a file, a directory, a glob or `-`
    #[arg(long, value_name = "TABLE", required_unless_present = "each")]
    input: Option<String>,
    /// In place of a table, run once for each file of this directory or glob; the tool finds it under the name {}
    #[arg(long, value_name = "FILES", conflicts_with = "input")]
    each: Option<String>,
    /// Give each of those files to the tool as its standard input
    #[arg(long, requires = "each", conflicts_with = "input")]
    stdin: bool,
    /// A file, directory or glob that every run finds in its working directory; may be repeated
    #[arg(long, value_name = "FILES")]
    with: Vec<String>,
    /// The folder for the runs' outputs and summary.csv; runs that it holds already are skipped
    #[arg(long, value_name = "DIR", default_value = "results")]
    output: PathBuf,
    /// Print the program that this sweep stands for, and run nothing
    #[arg(long, alias = "print-hocl")]
    hocl: bool,
    #[command(flatten)]
    local: LocalArgs,
    /// Run on the local node's grid
    #[arg(long, conflicts_with_all = ["threads", "peers"])]
    grid: bool,
    #[command(flatten)]
    on_grid: GridArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    node: NodeArgs,
    /// The tool's arguments. {NAME} or {2} is a column, {} the first, {#} the row's number; with none, all are added
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Map {
    pub fn run(self) -> Result {
        let sweep = Sweep::read(&self)?;
        if self.hocl {
            return print(sweep.program_to_show(&self));
        }
        let mut results = Results::open(&self.output, sweep.keys())?;
        let mut seen = HashSet::new();
        let wanted: Vec<_> = results.missing().filter(|&row| seen.insert(results.key(row))).collect();
        let skipped = sweep.len() - results.missing().count();

        let mut stopped = Ok(());
        if !wanted.is_empty() {
            let draft = sweep.draft(&wanted)?;
            let options = JobOptions {
                keep_going: true,
                bucket_molecules: Some(wanted.len().div_ceil(BUCKETS) as u64),
                seed: results.fingerprint(&wanted),
                ..self.limits.options()
            };
            let mut on_grid = None;
            let outcome = if self.grid {
                let mut client = self.node.connect()?;
                let id = self.find_or_submit(&mut client, &draft, self.on_grid.options(options))?;
                let cancel = self.node.suggest(format!("cancel {id:.12}"));
                let farewell = format!("the job goes on: the same command picks it up again, and {cancel} stops it");
                remote::wait_or_leave(&mut client, self.node.connect()?, id, farewell)?;
                remote::collect(&mut on_grid.insert((client, id)).0, id, Some(draft.job().clone()), true)?
            } else {
                self.local.run(draft, &options, true)?
            };
            results.store(outcome.contents.molecules.iter().filter_map(|molecule| sweep::answer(&molecule)))?;
            on_grid.map_or(Ok(()), |(mut client, id)| client.forget(id))?;
            outcome.list_failures();
            stopped = outcome.verdict().map_err(|problem| match outcome.state {
                JobState::Done => problem,
                _ => problem.help("the same command goes on with the rows that are left"),
            });
        }

        let summary = results.summarise(&sweep)?;
        let failures: Vec<_> = results.failures().collect();
        for (row, message) in failures.iter().take(FAILURES_SHOWN) {
            say(format!("error: row {}: {message}", row + 1));
        }
        let (missing, failed) = (results.missing().count(), failures.len());
        let mut counts =
            format!("{} done now, {skipped} done before, {failed} failed", sweep.len() - skipped - missing);
        if missing > failed {
            counts += &format!(", {} not run", missing - failed);
        }
        say(format!("{}: {counts}; see {}", count(sweep.len() as u64, "row"), summary.display()));
        stopped.and(if failures.is_empty() { Ok(()) } else { Err(Problem::rendered(Status::Failed, "")) })
    }

    /// A sweep's job is known again by its name and its seed, which is the fingerprint of its calls.
    fn find_or_submit(&self, client: &mut Client, draft: &Draft, options: JobOptions) -> Result<JobId> {
        let name = self.on_grid.name.clone().unwrap_or_else(|| default_name(&self.tool));
        let me = client.status()?.id;
        for job in client.jobs()?.iter().filter(|job| job.submitter == me && job.name == name) {
            if client.view(job.id).is_ok_and(|(spec, _)| spec.options.seed == options.seed) {
                say(format!("picking up job {:.12}", job.id));
                return Ok(job.id);
            }
        }
        remote::submit(client, draft, options, name)
    }
}
