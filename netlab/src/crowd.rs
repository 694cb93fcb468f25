//! Real volunteers on loopback, and what each of them costs its machine as the grid grows.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(300);
/// By then a volunteer has hung up on the member that it joined through, unless it chose that one.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The numbers of volunteers at which to measure, in rising order
    #[arg(long, value_delimiter = ',', default_value = "10,100,400")]
    volunteers: Vec<usize>,
    /// Members that may keep, the founder included
    #[arg(long, default_value_t = 3)]
    members: usize,
    /// How long the idle grid is watched at each size
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// The binary to run [default: the one beside this program]
    #[arg(long)]
    brownian: Option<PathBuf>,
}

/// A node's process, which is killed when this is dropped.
struct Node {
    brownian: PathBuf,
    dir: PathBuf,
    process: Child,
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// One node's figures, in the order of the table's columns.
type Figures = [f64; 5];

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let end = Instant::now() + PATIENCE;
    while !holds() {
        ensure!(Instant::now() < end, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

impl Node {
    fn start(brownian: &Path, dir: PathBuf, ticket: Option<&str>) -> Result<Self> {
        let mut command = Command::new(brownian);
        command.args(["node", "--threads=1", "--always", "--no-mdns", "--listen=/ip4/127.0.0.1/tcp/0", "--data-dir"]);
        command.arg(&dir).args(ticket.map(|ticket| format!("--join={ticket}")));
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let process =
            process.with_context(|| format!("cannot run {}; run `cargo build --release`", brownian.display()))?;
        let node = Self { brownian: brownian.into(), dir, process };
        wait_until("a node to start", || node.links().is_ok())?;
        Ok(node)
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::new(&self.brownian).args(arguments).arg("--data-dir").arg(&self.dir).output()?;
        ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    fn links(&self) -> Result<usize> {
        Ok(serde_json::from_str::<Vec<Value>>(&self.ask(&["peers", "--json"])?)?.len())
    }

    fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.process.id()).into()
    }

    /// The nanoseconds for which its threads have run. The usual count is in hundredths of a second, which is too coarse.
    fn cpu(&self) -> Result<u64> {
        let threads = fs::read_dir(self.proc("task")).context("the figures come from Linux's /proc")?.flatten();
        let times = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Ok(times.filter_map(|text| text.split(' ').next()?.parse::<u64>().ok()).sum())
    }

    fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(kibibytes.with_context(|| format!("no {field} in /proc"))?.parse::<f64>()? / 1024.0)
    }
}

fn measure(nodes: &[Node], time: Duration) -> Result<Vec<Figures>> {
    let clocks = || nodes.iter().map(|node| Ok((node.cpu()?, Instant::now()))).collect::<Result<Vec<_>>>();
    let before = clocks()?;
    std::thread::sleep(time);
    let figures = nodes.iter().zip(before).zip(clocks()?).map(|((node, (cpu_before, start)), (cpu, end))| {
        let percent = 100.0 * cpu.saturating_sub(cpu_before) as f64 / (end - start).as_nanos() as f64;
        let files = fs::read_dir(node.proc("fd"))?.count();
        Ok([node.mebibytes("VmRSS:")?, node.mebibytes("RssAnon:")?, node.links()? as f64, files as f64, percent])
    });
    figures.collect()
}

/// Each figure's median and maximum.
fn print_row(size: usize, who: &str, nodes: &[Figures]) {
    let cells = [1, 1, 0, 0, 3].into_iter().enumerate().map(|(column, digits)| {
        let mut values: Vec<_> = nodes.iter().map(|figures| figures[column]).collect();
        values.sort_by(f64::total_cmp);
        format!("{:.digits$} ({:.digits$})", values[values.len() / 2], values[values.len() - 1])
    });
    println!("| {size} | {who} | {} |", cells.collect::<Vec<_>>().join(" | "));
}

pub fn run(args: Args) -> Result<()> {
    let is_rising = args.volunteers.first() > Some(&0) && args.volunteers.is_sorted();
    ensure!(
        args.members > 0 && is_rising,
        "there must be a member, and the numbers of volunteers must rise from at least 1"
    );
    let brownian = args.brownian.unwrap_or(std::env::current_exe()?.with_file_name("brownian"));
    let scratch = tempfile::tempdir()?;
    let mut nodes = vec![Node::start(&brownian, scratch.path().join("0"), None)?];
    let (private, public) = (nodes[0].ask(&["invite"])?, nodes[0].ask(&["invite", "--public"])?);
    println!("The median, and in brackets the maximum, over the nodes of each kind.\n");
    println!("| Volunteers | Node | Resident MiB | Of that, its own | Links | Open files | Idle CPU, % of a core |");
    println!("|---|---|---|---|---|---|---|");
    for size in args.volunteers {
        while nodes.len() < args.members + size {
            let ticket = if nodes.len() < args.members { &private } else { &public };
            nodes.push(Node::start(&brownian, scratch.path().join(nodes.len().to_string()), Some(ticket))?);
        }
        for volunteer in &nodes[args.members..] {
            wait_until("a volunteer to connect", || volunteer.links().is_ok_and(|links| links > 0))?;
        }
        std::thread::sleep(SETTLING);
        let figures = measure(&nodes, Duration::from_secs(args.seconds))?;
        print_row(size, "volunteer", &figures[args.members..]);
        print_row(size, "member", &figures[..args.members]);
    }
    Ok(())
}
