//! Runs a workload's three programs as processes, and measures them.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use wait4::Wait4;

use super::workloads::Workload;

/// Of a whole process, reading and printing included.
pub struct Usage {
    pub cpu: f64,
    pub wall: f64,
    pub mebibytes: f64,
    /// A hash of what it printed.
    pub output: u64,
}

pub struct Rig {
    brownian: PathBuf,
    scratch: TempDir,
    repeat: u32,
    seed: u64,
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

impl Rig {
    pub fn new(brownian: Option<PathBuf>, repeat: u32, seed: u64) -> Result<Self> {
        let brownian = brownian.unwrap_or(std::env::current_exe()?.with_file_name("brownian"));
        ensure!(brownian.exists(), "there is no {}; run `cargo build --release` first", brownian.display());
        let scratch = tempfile::tempdir()?;
        let mut rustc = Command::new("rustc");
        rustc
            .args(["--edition=2024", "-Copt-level=3", "--out-dir"])
            .arg(scratch.path())
            .arg(in_checkout("bench/plain.rs"));
        ensure!(rustc.status().context("cannot run rustc")?.success(), "bench/plain.rs does not compile");
        Ok(Self { brownian, scratch, repeat, seed })
    }

    fn input(&self) -> PathBuf {
        self.scratch.path().join("input.csv")
    }

    pub fn write_input(&self, workload: &Workload) -> Result<()> {
        let (mut file, mut random) = (BufWriter::new(File::create(self.input())?), fastrand::Rng::with_seed(self.seed));
        (0..workload.rows).try_for_each(|row| writeln!(file, "{}", (workload.row)(row, workload.rows, &mut random)))?;
        Ok(file.flush()?)
    }

    /// `venue` is the option that says where it runs.
    pub fn brownian(&self, workload: &Workload, venue: &str) -> Result<Usage> {
        let mut command = Command::new(&self.brownian);
        command.arg("run").arg(in_checkout(&format!("{}/{}.hocl", workload.folder, workload.name)));
        command.arg(venue);
        command.args(workload.parameters.iter().map(|(name, value)| format!("--set={name}={value}")));
        if workload.rows > 0 {
            command.arg("--input").arg(self.input());
        }
        self.fastest(&mut command)
    }

    pub fn rust(&self, workload: &Workload) -> Result<Usage> {
        self.twin(&mut Command::new(self.scratch.path().join("plain")), workload)
    }

    pub fn python(&self, workload: &Workload) -> Result<Usage> {
        self.twin(Command::new("python3").arg(in_checkout("bench/plain.py")), workload)
    }

    fn twin(&self, command: &mut Command, workload: &Workload) -> Result<Usage> {
        let parameters = workload.parameters.iter().map(|(_, value)| value.to_string());
        self.fastest(command.arg(workload.name).arg(self.input()).args(parameters))
    }

    fn fastest(&self, command: &mut Command) -> Result<Usage> {
        let mut best = self.measure(command)?;
        for _ in 1..self.repeat {
            let usage = self.measure(command)?;
            (best.cpu, best.wall) = (best.cpu.min(usage.cpu), best.wall.min(usage.wall));
        }
        Ok(best)
    }

    /// The output goes through a file, since a child's peak memory starts from this process's.
    fn measure(&self, command: &mut Command) -> Result<Usage> {
        let printed = self.scratch.path().join("output");
        command.stdout(File::create(&printed)?);
        let start = Instant::now();
        let ended = command.spawn().with_context(|| format!("cannot run {command:?}"))?.wait4()?;
        let wall = start.elapsed().as_secs_f64();
        ensure!(ended.status.success(), "{command:?} ended with {}", ended.status);
        let mut hasher = DefaultHasher::new();
        for line in BufReader::new(File::open(printed)?).lines() {
            hasher.write((line? + "\n").as_bytes());
        }
        let (cpu, mebibytes) =
            ((ended.rusage.utime + ended.rusage.stime).as_secs_f64(), ended.rusage.maxrss as f64 / 1048576.0);
        Ok(Usage { cpu, wall, mebibytes, output: hasher.finish() })
    }
}
