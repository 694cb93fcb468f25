//! Delivers a job's outcome: its molecules on standard output or in files, and its figures.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use clap::Args;
use language::Value;
use language::output::{self, Csv, Format};
use language::value::Data;
use protocol::{JobState, Traffic};
use serde_json::json;

use super::folder::{Folder, Name};
use super::outcome::{Outcome, failure_span, rule_name};
use super::problem::{Problem, Result, Status};
use super::terminal::{print_with, say};
use super::words::count;

/// How to deliver a result.
#[derive(Args)]
pub struct ReportArgs {
    /// text (one molecule a line, in canonical order), jsonl or csv
    #[arg(long, default_value_t, conflicts_with = "output")]
    format: Format,
    /// Write one CSV per tag into this folder, and each File:name:contents molecule as that file
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Let --output replace files that exist
    #[arg(long, requires = "output")]
    overwrite: bool,
    /// Also print the rules left at the top level
    #[arg(long)]
    rules: bool,
    /// Write counts of reactions, steps, captures and bytes to this file, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
}

impl ReportArgs {
    /// Whether any of them differs from its default.
    pub fn are_given(&self) -> bool {
        self.format != Format::default() || self.output.is_some() || self.rules || self.stats.is_some()
    }

    /// Finds a mistyped path before the job, and not after it.
    pub fn check(&self) -> Result {
        if let Some(root) = &self.output {
            Folder::create(root)?;
        }
        match &self.stats {
            Some(path) if path.is_dir() || !path.with_file_name(".").is_dir() => Err(Problem::wrong(format!(
                "cannot write {}: --stats needs a file in a folder that exists",
                path.display()
            ))),
            _ => Ok(()),
        }
    }

    /// Delivers the result of a job that is done, or with `partial` of any job. It does not judge the outcome.
    pub fn deliver(&self, outcome: &Outcome, partial: bool) -> Result {
        outcome.warn_of_wrong_types();
        outcome.list_failures();
        let mut delivered = Ok(());
        if partial || outcome.state == JobState::Done {
            let wanted = |molecule: &Value| self.rules || !matches!(molecule, Value::Rule(_));
            let molecules = &outcome.contents.molecules;
            delivered = match &self.output {
                Some(root) => self.write_folder(root, molecules.sorted().filter(wanted), outcome),
                None => print_with(|out| molecules.print(self.format, &outcome.job.program().outputs, self.rules, out)),
            };
        }
        if let Some(path) = &self.stats {
            std::fs::write(path, format!("{:#}\n", stats(outcome))).map_err(Problem::file("write", path))?;
        }
        // A reader that has seen enough does not change how the job went.
        delivered.or_else(|problem| if problem.status == Status::Done { Ok(()) } else { Err(problem) })
    }

    fn write_folder(&self, root: &Path, molecules: impl Iterator<Item = Value>, outcome: &Outcome) -> Result {
        let mut files = Vec::new();
        let mut tables = BTreeMap::<Option<String>, Vec<Value>>::new();
        for molecule in molecules {
            match as_file(&molecule) {
                Some(_) => files.push(molecule),
                None => tables.entry(output::tag(&molecule).map(String::from)).or_default().push(molecule),
            }
        }

        let (mut made, names) = (Vec::new(), &outcome.job.program().outputs);
        for (tag, molecules) in tables {
            let mut csv = Vec::new();
            match tag {
                Some(_) => output::write_tagged(names, molecules, &mut csv),
                None => output::write(Format::Csv, names, molecules, &mut csv),
            }
            .map_err(Problem::printing)?;
            made.push((format!("{}.csv", tag.as_deref().unwrap_or("untagged")), csv));
        }
        if !outcome.contents.failures.is_empty() {
            made.push(("failures.csv".into(), failures_csv(outcome).map_err(Problem::printing)?));
        }

        let made = made.iter().map(|(name, csv)| (&name[..], Data::from(csv.clone())));
        let (mut named, mut refused) = (Vec::new(), HashSet::new());
        for (name, contents) in files.iter().filter_map(as_file).chain(made) {
            match Name::new(name) {
                Ok(name) => named.push((name, contents)),
                Err(why) if refused.insert(name) => say(format!("error: {why}")),
                Err(_) => {}
            }
        }
        Folder::create(root)?.write_all(&named, self.overwrite)?;
        say(format!("wrote {} in {}", count(named.len() as u64, "file"), root.display()));
        if refused.is_empty() {
            return Ok(());
        }
        Err(Problem::new(Status::Failed, format!("left out {}", count(refused.len() as u64, "file"))))
    }
}

fn as_file(molecule: &Value) -> Option<(&str, Data)> {
    let Value::Tuple(fields) = molecule else { return None };
    match &fields[..] {
        [Value::Symbol(tag), Value::String(name), contents] if &**tag == "File" => Some((name, Data::of(contents)?)),
        _ => None,
    }
}

fn failures_csv(outcome: &Outcome) -> std::io::Result<Vec<u8>> {
    let program = outcome.job.program();
    let rows = outcome.contents.failures.iter().map(|failure| {
        let place = language::locate(&program.source_name, &program.source, failure_span(failure));
        [rule_name(program, failure.rule.0 as usize), place, failure.molecules.join(", "), failure.message.clone()]
    });
    let mut bytes = Vec::new();
    let mut csv = Csv::new(&mut bytes);
    for row in [["rule", "place", "molecules", "message"].map(String::from)].into_iter().chain(rows) {
        row.iter().try_for_each(|cell| csv.text(cell))?;
        csv.end_row()?;
    }
    csv.finish()?;
    Ok(bytes)
}

pub fn captures_json(traffic: &Traffic) -> serde_json::Value {
    json!({ "optimistic": traffic.optimistic, "pessimistic": traffic.pessimistic, "aborted": traffic.aborted })
}

fn stats(outcome: &Outcome) -> serde_json::Value {
    let peers = outcome.peers.iter().map(|(id, reactions)| json!({ "id": id, "reactions": reactions }));
    let rules = outcome.tally.rules.iter().map(|tally| {
        let name = rule_name(outcome.job.program(), tally.rule.0 as usize);
        json!({ "name": name, "reactions": tally.reactions, "work": tally.work })
    });
    json!({
        "state": outcome.state,
        "seconds": outcome.elapsed.as_secs_f64(),
        "reactions": outcome.tally.reactions(),
        "steps": outcome.tally.steps,
        "failures": outcome.tally.failures,
        "rules": rules.collect::<Vec<_>>(),
        "peers": peers.collect::<Vec<_>>(),
        "captures": captures_json(&outcome.traffic),
        "bytes_sent": outcome.traffic.bytes,
    })
}
