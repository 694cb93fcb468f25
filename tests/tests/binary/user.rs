//! A user with a home directory of their own, who runs commands.

use std::fs;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

/// Only a hang should reach this, however loaded the machine is.
const PATIENCE: Duration = Duration::from_secs(120);

/// Sums the squares up to `n`, with `rounds` of busy work for each. A task that is lost or done twice shows.
pub const SQUARES: &str = "
    param n = 100 in
    param rounds = 0 in
    let spin(x, left) = if left == 0 then x else spin((x * 48271 + left) % 2147483647, left - 1) in
    let square = replace Task:i by Sum:1:(if spin(i, rounds) < 0 then 0 else i * i) in
    let add = replace Sum:j:a, Sum:k:b by Sum:j + k:a + b in
    < square, add, for i in 1..n yield Task:i >";

pub const ENDLESS: &str = "let tick = replace Count:n by Count:n + 1 in < tick, Count:0 >";

pub fn sum_of_squares(n: u64) -> String {
    format!("Sum:{n}:{}\n", n * (n + 1) * (2 * n + 1) / 6)
}

/// A path from the repository's root.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

pub struct User {
    home: TempDir,
}

impl User {
    pub fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap() }
    }

    /// A user whose directory holds `job.hocl`.
    pub fn with(program: &str) -> Self {
        let user = Self::new();
        user.write("job.hocl", program);
        user
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The binary with these arguments: words, or phrases in single quotes.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_brownian-under-test"));
        for (index, part) in line.split('\'').enumerate() {
            if index % 2 == 0 {
                command.args(part.split_whitespace())
            } else {
                command.arg(part)
            };
        }
        command.env_clear().env("HOME", self.home.path()).current_dir(self.home.path()).stdin(Stdio::null());
        command
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Done {
        self.start(line).wait()
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).exits(0).stdout
    }

    #[track_caller]
    pub fn pipe(&self, input: &str, line: &str) -> Done {
        self.write("piped", input);
        Process::start(self.command(line).stdin(fs::File::open(self.path("piped")).unwrap())).wait()
    }
}

/// A command that is running. It is killed when dropped.
pub struct Process {
    child: Child,
    line: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, line: format!("{:?}", command.get_args().collect::<Vec<_>>()), stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    #[cfg(target_os = "linux")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(mut self) -> Done {
        eventually(&format!("{} to end", self.line), || self.has_ended());
        let status = self.child.wait().unwrap().code();
        Done { line: self.line.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("---- {} said:\n{}", self.line, self.stderr());
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    let (mut file, mut bytes) = (file.as_file(), Vec::new());
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

#[derive(Debug)]
pub struct Done {
    line: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    /// The name under which a local run said that it was saved.
    #[track_caller]
    pub fn saved_run(self) -> String {
        let start = self.stderr.find(" run-").unwrap_or_else(|| panic!("no run was saved: {}", self.stderr)) + 1;
        self.stderr[start..][.."run-12345678".len()].into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{} said:\n{}", self.line, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert_eq!(self.stdout, text, "{} said:\n{}", self.line, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{} did not say {text:?}, but:\n{}", self.line, self.stderr);
        self
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
