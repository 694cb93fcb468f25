//! Runs a scenario in network, mount and process namespaces of its own.
//!
//! Nothing inside has a route out, and names cannot clash with another run's. The scenario is process 1 there, so
//! however it ends, the kernel removes every process, link and file that it made.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Marks the copy of this program that runs inside.
const INSIDE: &str = "NETLAB_INSIDE_SANDBOX";
const SCRATCH: &str = "/run/netlab";
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// Jobs are sized in CPU time, so on more cores they would end before their faults.
const CORES: usize = 2;
const LOG_LINES_SHOWN: usize = 12;

/// What a scenario has to work with.
pub struct Lab {
    pub brownian: PathBuf,
    logs: PathBuf,
    started: Instant,
}

/// A background process, killed when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn run(brownian: Option<PathBuf>, logs: Option<PathBuf>, scenario: fn(&Lab) -> Result<()>) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "scenarios make network namespaces, which needs root: try sudo");
    let own_path = env::current_exe()?;
    let brownian = std::path::absolute(brownian.unwrap_or_else(|| own_path.with_file_name("brownian")))?;
    ensure!(brownian.is_file(), "{} is missing: run `cargo build --release`, or set BROWNIAN", brownian.display());
    if env::var_os(INSIDE).is_none() || std::process::id() != 1 {
        return enter(&own_path);
    }
    execute(Command::new("mount").args(["-t", "tmpfs", "netlab", "/run"]))?;
    keep_to_few_cores()?;
    let lab = Lab { brownian, logs: logs.unwrap_or_else(|| SCRATCH.into()), started: Instant::now() };
    fs::create_dir_all(SCRATCH)?;
    fs::create_dir_all(&lab.logs)?;
    thread::scope(|scope| {
        let (finished, watch) = std::sync::mpsc::channel::<()>();
        let lab = &lab;
        scope.spawn(move || {
            if watch.recv_timeout(TIME_LIMIT) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                lab.show_logs();
                eprintln!("Error: the scenario did not end within {} s", TIME_LIMIT.as_secs());
                std::process::exit(1);
            }
        });
        let outcome = scenario(lab).inspect(|()| lab.say("passed")).inspect_err(|_| lab.show_logs());
        drop(finished);
        outcome
    })
}

/// Runs this same command again inside the namespaces, tied to this process's life, and exits as it does.
fn enter(own_path: &Path) -> Result<()> {
    // Where Linux shares the cores between sessions, one of its own keeps workers at idle priority from starving.
    let status = Command::new("setsid")
        .args(["setpriv", "--pdeathsig", "KILL"])
        .args(["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"])
        .arg(own_path)
        .args(env::args_os().skip(1))
        .env(INSIDE, "1")
        .status()
        .context("cannot run setsid, which is part of util-linux")?;
    std::process::exit(status.code().unwrap_or(1))
}

fn keep_to_few_cores() -> Result<()> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).take(CORES).for_each(|core| chosen.set(core));
    Ok(sched_setaffinity(None, &chosen)?)
}

/// Runs a command to its end, and returns its output if it succeeded.
pub fn execute(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {}", show(command)))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}\n{}: {complaint}", show(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn show(command: &Command) -> String {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    format!("`{}`", words.join(" ".as_ref()).display())
}

impl Lab {
    /// A path that lasts as long as the scenario.
    pub fn file(&self, name: &str) -> PathBuf {
        Path::new(SCRATCH).join(name)
    }

    /// Makes the processors look idle to every host. They share one kernel, so each node would otherwise take the
    /// others' work for its owner's.
    pub fn hide_load(&self) -> Result<()> {
        let frozen = self.file("stat");
        fs::write(&frozen, fs::read("/proc/stat")?)?;
        execute(Command::new("mount").arg("--bind").arg(frozen).arg("/proc/stat")).map(drop)
    }

    pub fn say(&self, what: impl std::fmt::Display) {
        println!("{:5.1} s  {what}", self.started.elapsed().as_secs_f64());
    }

    /// Starts a process whose output is added to the log of that name. Its input stays open and empty.
    pub fn spawn(&self, log: &str, command: &mut Command) -> Result<Process> {
        let log = File::options().create(true).append(true).open(self.logs.join(format!("{log}.log")))?;
        let child = command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn();
        Ok(Process(child.with_context(|| format!("cannot run {}", show(command)))?))
    }

    fn show_logs(&self) {
        let files = fs::read_dir(&self.logs).into_iter().flatten().flatten().map(|entry| entry.path());
        for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "log")) {
            let text = fs::read_to_string(&file).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            eprintln!("--- {}\n{}", file.display(), lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
        }
    }
}
