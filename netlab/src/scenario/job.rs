//! A job of a chosen size, whose exact result is known without running it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::node::Node;
use super::sandbox::{Lab, execute};
use super::wait_until;

const PROGRAM: &str = include_str!("work.hocl");
/// Text that only this program holds, to search disks for.
pub const TELLTALE: &str = "spinOneBlock";
const BLOCKS: usize = 200;
const MULTIPLIER: u64 = 48_271;
const MODULUS: u64 = 2_147_483_647;

pub struct Job {
    program: String,
    table: String,
    seeds: Vec<u64>,
    rounds: u64,
}

impl Job {
    /// A job that takes about so long on one thread of the binary under test.
    pub fn lasting(lab: &Lab, seconds: f64) -> Result<Self> {
        let path = |name| lab.file(name).display().to_string();
        let mut job = Self { program: path("work.hocl"), table: path("seeds.csv"), seeds: Vec::new(), rounds: 100 };
        fs::write(&job.program, PROGRAM)?;
        job = job.with_table(1)?;
        loop {
            let before = cpu_seconds_of_children()?;
            job.check(&execute(Command::new(&lab.brownian).args(["run", "--threads", "1"]).args(job.arguments()))?)?;
            let took = cpu_seconds_of_children()? - before;
            if took >= 0.4 {
                return Ok(Self { rounds: (job.rounds as f64 * seconds / took) as u64, ..job });
            }
            job.rounds *= 4;
        }
    }

    /// Gives the job a table of random numbers, with so many rows for each block.
    pub fn with_table(mut self, rows_per_block: usize) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(1);
        self.seeds = (0..BLOCKS * rows_per_block).map(|_| rng.u64(1..MODULUS)).collect();
        fs::write(&self.table, self.seeds.iter().map(|seed| format!("{seed}\n")).collect::<String>())?;
        Ok(self)
    }

    fn stride(&self) -> usize {
        self.seeds.len() / BLOCKS
    }

    fn arguments(&self) -> Vec<String> {
        let settings = [("blocks", BLOCKS as u64), ("rounds", self.rounds), ("stride", self.stride() as u64)];
        let settings = settings.map(|(name, value)| format!("--set={name}={value}"));
        [self.program.clone(), format!("--input=seeds={}", self.table)].into_iter().chain(settings).collect()
    }

    /// Returns what `submit` prints: the job's id, or its result with `--wait`.
    pub fn submit(&self, node: &Node, options: &[&str]) -> Result<String> {
        execute(node.command(&["submit"]).args(self.arguments()).args(options))
    }

    /// Waits for the exact result, and returns the ids of the peers whose reactions are in it.
    pub fn finish(&self, lab: &Lab, node: &Node, id: &str) -> Result<Vec<String>> {
        self.collect(lab, |options| execute(node.command(&["result", id]).args(options)))
    }

    /// As [`Self::finish`], with a single `submit --wait`.
    pub fn run(&self, lab: &Lab, node: &Node) -> Result<Vec<String>> {
        self.collect(lab, |options| self.submit(node, options))
    }

    fn collect(&self, lab: &Lab, fetch: impl FnOnce(&[&str]) -> Result<String>) -> Result<Vec<String>> {
        let file = lab.file("stats.json");
        self.check(&fetch(&["--wait", &format!("--stats={}", file.display())])?)?;
        let stats: Value = serde_json::from_slice(&fs::read(file)?)?;
        let peers = stats["peers"].as_array().context("the statistics list no peers")?;
        let workers = peers.iter().filter(|peer| peer["reactions"].as_u64().is_some_and(|count| count > 0));
        let workers: Vec<_> = workers.filter_map(|peer| peer["id"].as_str().map(str::to_owned)).collect();
        lab.say(format!("the result is exact, from {} steps on {} peers", stats["steps"], workers.len()));
        Ok(workers)
    }

    fn check(&self, result: &str) -> Result<()> {
        let factor = power(MULTIPLIER, self.rounds);
        let sum: u64 = self.seeds.iter().step_by(self.stride()).map(|seed| seed * factor % MODULUS).sum();
        let expected = format!("Done:{BLOCKS}:{sum}");
        ensure!(result == expected, "the result is {result:?}, but should be {expected:?}");
        Ok(())
    }
}

fn power(base: u64, exponent: u64) -> u64 {
    let bits = (0..u64::BITS).rev().map(|bit| exponent >> bit & 1 == 1);
    bits.fold(1, |result, set| result * result % MODULUS * if set { base } else { 1 } % MODULUS)
}

/// Unlike time on the clock, this does not grow when the machine is busy.
fn cpu_seconds_of_children() -> Result<f64> {
    /// Linux reports CPU time in hundredths of a second on every architecture in use.
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(')').context("/proc/self/stat has no name")?;
    let user_and_system = after_name.split_whitespace().skip(13).take(2).map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

/// A job as one node sees it.
pub struct Progress {
    pub running: bool,
    pub reactions: u64,
    pub keeper: Option<String>,
}

impl Progress {
    pub fn at(node: &Node, id: &str) -> Result<Self> {
        let status: Value = serde_json::from_str(&node.ask(&["status", id, "--json"])?)?;
        Ok(Self {
            running: status["state"] == "running" || status["state"] == "waiting",
            reactions: status["reactions"].as_u64().context("the status has no count of reactions")?,
            keeper: status["keeper"].as_str().map(str::to_owned),
        })
    }

    /// Waits until a node knows of the job and of some work on it.
    pub fn wait_for_work(node: &Node, id: &str) -> Result<()> {
        let what = format!("{} to see work on the job", node.name);
        wait_until(&what, || Ok(!node.list("jobs")?.is_empty() && Self::at(node, id)?.reactions > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closed_form_agrees_with_the_loop() {
        let looped = (0..1000).fold(1, |x, _| x * MULTIPLIER % MODULUS);
        assert_eq!(power(MULTIPLIER, 1000), looped);
    }
}
