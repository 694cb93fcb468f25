//! `history`: which peer made which bucket from which.

use std::collections::HashMap;
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use model::{BucketId, StepKind};
use serde_json::json;

use super::JobArgs;
use super::members::Names;
use super::problem::Result;
use super::terminal::{harmless, print_json, print_with, say};
use super::words::count;
use crate::control::StepRecord;

/// The size of Graphviz's `set312` colour scheme.
const COLOURS: usize = 12;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// An array with an element for each step
    Json,
    /// A graph for Graphviz: `brownian history JOB --format dot | dot -Tsvg`
    #[value(alias = "graphviz")]
    Dot,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    job: JobArgs,
    #[arg(long, value_enum, default_value_t = Format::Json)]
    format: Format,
}

impl History {
    pub fn run(self) -> Result {
        let (mut client, id) = self.job.find()?;
        let (steps, names) = (client.history(id)?, Names::ask(&mut client)?);
        let taken = client.job(id)?.tally.steps;
        if (steps.len() as u64) < taken {
            say(format!(
                "note: this node has {} of {}; the submitter keeps them all",
                steps.len(),
                count(taken, "step")
            ));
        }
        match self.format {
            Format::Json => print_json(&steps.iter().map(|step| step_json(step, &names)).collect::<Vec<_>>()),
            Format::Dot => print_with(|out| write_graph(out, &steps, &names)),
        }
    }
}

fn kind_of(step: &StepRecord) -> &'static str {
    match step.kind {
        StepKind::React => "react",
        StepKind::Meet => "meet",
        StepKind::Split => "split",
        StepKind::Fold => "fold",
        StepKind::HandOn => "hand on",
        StepKind::Inject { .. } => "inject",
    }
}

fn step_json(step: &StepRecord, names: &Names) -> serde_json::Value {
    let made = (0..).zip(&step.made).map(|(index, (blob, molecules))| {
        let id = BucketId { step: step.receipt, index }.to_string();
        json!({ "id": id, "hash": blob.hash.to_string(), "bytes": blob.bytes, "molecules": molecules })
    });
    json!({
        "receipt": step.receipt.to_string(),
        "peer": step.peer.to_string(),
        "peer_name": names.name(step.peer),
        "kind": kind_of(step),
        "read": step.read.to_string(),
        "spent": step.spent.iter().map(BucketId::to_string).collect::<Vec<_>>(),
        "partners": step.partners.iter().map(BucketId::to_string).collect::<Vec<_>>(),
        "made": made.collect::<Vec<_>>(),
        "reactions": step.reactions,
        "work": step.work,
        "seconds": step.millis as f64 / 1000.0,
    })
}

/// Steps are boxes, coloured by peer, and buckets are ellipses.
fn write_graph(out: &mut dyn Write, steps: &[StepRecord], names: &Names) -> io::Result<()> {
    writeln!(out, "digraph history {{\n  rankdir=LR\n  node [colorscheme=set312, label=\"start\"]")?;
    let mut colours = HashMap::new();
    for step in steps {
        let next = colours.len() % COLOURS + 1;
        let colour = *colours.entry(step.peer).or_insert(next);
        let peer = harmless(&names.show(step.peer)).replace('\\', "\\\\").replace('"', "\\\"");
        let label = format!("{peer}\\n{}: {}", kind_of(step), count(step.reactions, "reaction"));
        writeln!(out, "  \"{}\" [shape=box, style=filled, fillcolor={colour}, label=\"{label}\"]", step.receipt)?;
        step.spent.iter().try_for_each(|bucket| writeln!(out, "  \"{bucket}\" -> \"{}\"", step.receipt))?;
        for bucket in &step.partners {
            writeln!(out, "  \"{bucket}\" -> \"{}\" [style=dashed]", step.receipt)?;
        }
        for (index, (_, molecules)) in (0..).zip(&step.made) {
            let bucket = BucketId { step: step.receipt, index };
            writeln!(out, "  \"{bucket}\" [label=\"{}\"]", count(*molecules, "molecule"))?;
            writeln!(out, "  \"{}\" -> \"{bucket}\"", step.receipt)?;
        }
    }
    writeln!(out, "}}")
}
