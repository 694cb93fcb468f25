//! `map`: runs a tool once for each row of a table, or each file.
//!
//! `sweep` turns the options into rows, and `inputs` hashes each row's files to learn which call it is. Those that
//! `results` lacks go to a `venue`, and `run` stores each answer as it comes.

mod hocl;
mod index;
mod inputs;
mod progress;
mod results;
mod rows;
mod run;
mod sources;
pub(crate) mod status;
pub(crate) mod summary;
mod sweep;
mod template;
mod venue;

use std::path::PathBuf;

use clap::Args;

use super::NodeArgs;
use super::calls::ToolArgs;
use super::local::LocalArgs;
use super::prepare::{LimitArgs, TableArgs};
use super::problem::{Problem, Result, Status};
use super::submit::GridArgs;
use super::terminal::{catch_interrupt, print, say};
use super::words::count;
use inputs::{Hasher, read_rows};
use progress::Progress;
use results::{Counts, Results};
use run::Run;
use summary::{SUMMARY, Summary};
use sweep::Sweep;

#[derive(Args)]
#[command(after_help = "Example: brownian map tool.wasm --input runs.csv -- --beta {beta} --seed {seed}")]
pub struct Map {
    /// A table (CSV, TSV or JSON Lines): a file, a directory, a glob or `-`
    #[arg(long, value_name = "TABLE", required_unless_present = "each")]
    input: Option<String>,
    #[command(flatten)]
    table: TableArgs,
    /// In place of a table, run once for each file of this directory or glob, or with a glob that ends in / for each
    /// folder; the tool finds it under the name {}
    #[arg(long, value_name = "FILES", conflicts_with = "input")]
    each: Option<String>,
    /// Give each of those files to the tool as its standard input
    #[arg(long, requires = "each", conflicts_with = "input")]
    stdin: bool,
    /// A file, directory or glob that every run finds under the same path, or with {COLUMN} a row's own; may be repeated
    #[arg(long, value_name = "FILES")]
    with: Vec<String>,
    /// The folder for the runs' outputs and summary.csv; runs that it holds already are skipped
    #[arg(long, value_name = "DIR", default_value = "results")]
    output: PathBuf,
    /// What to call each row's outputs, such as {sample} or {/.} [default: the row's number]
    #[arg(long, value_name = "NAME")]
    output_name: Option<String>,
    #[command(flatten)]
    tool: ToolArgs,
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
    /// Words that are neither the tool nor its arguments, which are refused with advice.
    #[arg(hide = true)]
    stray: Vec<String>,
    /// The tool's arguments. {NAME} or {2} is a column, {} the first, {#} the row's number; {.} drops an extension and
    /// {/} a directory. With none of these, the row's cells are added
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Map {
    pub fn run(mut self) -> Result {
        if let Some(word) = self.stray.first() {
            let advice = "put a glob in quotes, so that the shell leaves it alone, and the tool's arguments after `--`";
            return Err(Problem::wrong(format!("unexpected argument {word}")).help(advice));
        }
        let sweep = Sweep::read(&self)?;
        if self.hocl {
            return print(hocl::program(&self, &sweep)?);
        }
        self.tool.native.results = Some(self.output.clone());
        let mut tool = self.tool.load(&super::scratch::files())?;
        self.on_grid.check(&tool.needs)?;
        if self.grid {
            // Better now than after every file has been read.
            self.node.connect()?;
        }
        let mut results = Results::open(&self.output, sweep.len())?;
        let (scratch, mut progress) = (results.scratch(), Progress::new());
        let mut hasher = Hasher::new(&scratch);
        let common = hasher.common(&sweep)?;
        tool.common = common.placed.clone().into_iter().collect();
        let (rows, fingerprint) =
            read_rows(&sweep, &tool, (hasher, common), &self.output, &mut results, &mut progress)?;

        let columns = sweep.into_columns();
        let summary = Summary { folder: &self.output, scratch: &scratch, columns: &columns };
        let run = Run::new(&tool, summary, results, rows, progress);
        catch_interrupt()?;
        let ran = run.attend(|| self.run_rows(&run, fingerprint));
        let (kept, counts) = (run.finish(), run.counts());
        self.report(counts, kept.is_ok());
        if let (Err(_), Err(problem)) = (&kept, &ran) {
            say(&problem.text);
        }
        kept.and(ran).and(if counts.failed == 0 { Ok(()) } else { Err(Problem::rendered(Status::Failed, "")) })
    }

    fn report(&self, counts: Counts, has_summary: bool) {
        let Counts { rows, done_now, done_before, failed, displaced } = counts;
        if displaced > 0 {
            let rows = count(displaced, "row");
            say(format!(
                "note: earlier outputs have the names of {rows}; the summary's output_file gives the new ones"
            ));
        }
        let mut line =
            format!("{}: {done_now} done now, {done_before} done before, {failed} failed", count(rows, "row"));
        if counts.waiting() > 0 {
            line += &format!(", {} not run", counts.waiting());
        }
        if has_summary {
            line += &format!("; see {}", self.output.join(SUMMARY).display());
        }
        say(line);
    }
}
