//! `netlab thesis`: the capture experiments of Obrovac's thesis, on the production capture code.
//!
//! `program` holds the rules, `run` simulates one run tick by tick, and `plot` draws the curves.

mod plot;
mod program;
mod run;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use protocol::capture::{Policy, Settings};

use plot::{Chart, Curve, Scale};
use program::Program;
use run::{Experiment, Outcome, Picks, TICK_LIMIT};

const PEERS: usize = 250;
const REACTIONS: usize = 7_500;
const THRESHOLDS: [u8; 7] = [10, 30, 50, 60, 70, 80, 90];

/// Options of `netlab thesis`.
#[derive(clap::Args)]
pub struct Args {
    /// Runs to average for each row
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Write the curves as SVG files into this directory
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
}

/// The runs of one experiment, one for each seed.
struct Row {
    name: String,
    runs: Vec<Outcome>,
}

impl Row {
    fn measure(name: impl Into<String>, experiment: &Experiment, seeds: u64) -> Result<Self> {
        let runs = (0..seeds).map(|seed| experiment.run(seed)).collect::<Result<_>>()?;
        let row = Self { name: name.into(), runs };
        let ended = format!("{}/{seeds}", row.runs.iter().filter(|run| run.ended).count());
        let (ticks, messages) = (row.ticks(), row.messages());
        let acknowledged = messages + row.mean(|run| run.notices);
        let [optimistic, pessimistic] = [row.mean(|run| run.optimistic), row.mean(|run| run.pessimistic)];
        let (name, aborted) = (&row.name, row.mean(|run| run.aborted));
        println!(
            "{name:<24}{ended:>7}{ticks:>7.0}{messages:>10.0}{acknowledged:>11.0}{optimistic:>12.0}{pessimistic:>13.0}\
             {aborted:>9.0}"
        );
        Ok(row)
    }

    fn mean(&self, figure: impl Fn(&Outcome) -> u64) -> f64 {
        self.runs.iter().map(figure).sum::<u64>() as f64 / self.runs.len() as f64
    }

    fn ticks(&self) -> f64 {
        self.mean(Outcome::ticks)
    }

    fn messages(&self) -> f64 {
        self.mean(Outcome::messages)
    }

    /// The mean of a figure at each tick. A run that has ended keeps its last value.
    fn curve(&self, figure: impl Fn(&run::Sample) -> u64) -> Curve {
        let longest = self.runs.iter().map(|run| run.samples.len()).max().unwrap_or(0);
        let at = |tick: usize| self.mean(|run| run.samples.get(tick).or(run.samples.last()).map_or(0, &figure));
        Curve { name: self.name.clone(), points: (0..longest).map(|tick| (tick as f64, at(tick))).collect() }
    }

    fn require(&self, ticks: f64, messages: f64) -> Result<()> {
        let holds = self.runs.iter().all(|run| run.ended) && self.ticks() <= ticks && self.messages() <= messages;
        ensure!(holds, "{} must end within {ticks} ticks and {messages} messages", self.name);
        Ok(())
    }
}

fn heading(title: &str) {
    println!("\n{title:<24}  ended  ticks  messages  with acks  optimistic  pessimistic  aborted");
}

/// Prints the tables, and fails if the protocol misses its targets.
pub fn run(args: Args) -> Result<()> {
    let standard = Settings::default();
    let sleepless = |policy| Settings { policy, dormancy_after: None, ..standard };
    let pairs = |settings, picks| Experiment { peers: PEERS, program: Program::pairs(REACTIONS), settings, picks };
    let measure = |name: &str, experiment| Row::measure(name, &experiment, args.seeds);
    println!("{PEERS} peers, {REACTIONS} reactions; means of {} runs, each cut off at {TICK_LIMIT} ticks", args.seeds);

    heading("Mode");
    let modes = [
        measure("optimistic", pairs(sleepless(Policy::Optimistic), Picks::Random))?,
        measure("pessimistic", pairs(sleepless(Policy::Pessimistic), Picks::Random))?,
        measure("mixed", pairs(sleepless(standard.policy), Picks::Random))?,
        measure("mixed with dormancy", pairs(standard, Picks::Random))?,
        measure("rotating deal", pairs(standard, Picks::Dealt))?,
    ];

    heading("Threshold");
    let mut sweep = Vec::new();
    for threshold_percent in THRESHOLDS {
        let settings = Settings { policy: Policy::Mixed { threshold_percent }, ..standard };
        sweep.push(measure(&format!("0.{threshold_percent}"), pairs(settings, Picks::Random))?);
    }

    heading("Rules");
    let mut programs = Vec::new();
    for (name, program) in Program::with_several_rules(REACTIONS) {
        programs.push(measure(name, Experiment { program, ..pairs(standard, Picks::Random) })?);
    }

    if let Some(directory) = &args.plots {
        draw(directory, &modes, &sweep, &programs)
            .with_context(|| format!("cannot plot into {}", directory.display()))?;
    }
    let [.., dormant, dealt] = &modes;
    dormant.require(175.0, 100_000.0)?;
    dealt.require(70.0, 50_000.0)?;
    println!("\nBoth targets hold.");
    Ok(())
}

fn draw(directory: &Path, modes: &[Row], sweep: &[Row], programs: &[Row]) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    let molecules_left = |rows: &[Row]| Chart {
        x: "ticks",
        y: "molecules left",
        scale: Scale::Logarithmic,
        curves: rows.iter().map(|row| row.curve(|sample| sample.molecules)).collect(),
    };
    molecules_left(modes).draw(&directory.join("capture-modes.svg"))?;
    molecules_left(programs).draw(&directory.join("capture-rules.svg"))?;
    let curves = modes.iter().map(|row| row.curve(|sample| sample.messages)).collect();
    let messages = Chart { x: "ticks", y: "messages sent", scale: Scale::Linear, curves };
    messages.draw(&directory.join("capture-messages.svg"))?;
    let by_threshold = |name: &str, figure: fn(&Row) -> f64| Curve {
        name: name.into(),
        points: THRESHOLDS.iter().zip(sweep).map(|(percent, row)| (f64::from(*percent), figure(row))).collect(),
    };
    let curves =
        vec![by_threshold("ticks", Row::ticks), by_threshold("thousands of messages", |row| row.messages() / 1e3)];
    Chart { x: "threshold, in percent", y: "cost of a run", scale: Scale::Linear, curves }
        .draw(&directory.join("capture-threshold.svg"))
}
