//! Native commands: what travels with them, the sandbox around them, and the machines that run them.

mod grid;
mod packing;
mod sandbox;

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::user::{Done, Process, User};

/// A user id that no account has.
const ORDINARY: u32 = 61_234;

/// Prints how one call of `tool` ended, what it printed, and the names of its files.
const ONE_CALL: &str = r#"
    extern tool from "tool" in
    param seconds = 100.0 in
    let call = replace-one Call by
        let ending:out:_:files:_ = tool([], "", [], [Timeout:seconds]) in
        ending:trim(str(out)):[for name:_ in files yield name] in
    < call, Call >"#;

/// Somebody who runs native commands.
struct Scientist {
    user: User,
    /// Who they are, if not the user of the tests.
    id: Option<u32>,
}

impl std::ops::Deref for Scientist {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Scientist {
    /// The user of the tests and, if that is root, an ordinary user too. The sandbox differs between the two.
    fn all() -> impl Iterator<Item = Self> {
        let ids = [None].into_iter().chain(rustix::process::geteuid().is_root().then_some(Some(ORDINARY)));
        ids.map(|id| Self { user: User::with(ONE_CALL), id })
    }

    fn start(&self, line: &str, prepare: impl FnOnce(&mut Command)) -> Process {
        let mut command = self.command(line);
        if let Some(id) = self.id {
            // The build directory may be closed to other users.
            let (built, binary) = (command, self.path("brownian"));
            if !binary.exists() && fs::hard_link(built.get_program(), &binary).is_err() {
                fs::copy(built.get_program(), &binary).unwrap();
            }
            give(&self.path(""), id, &binary);
            command = Command::new(binary);
            command
                .args(built.get_args())
                .env_clear()
                .env("HOME", self.path(""))
                .current_dir(self.path(""))
                .uid(id)
                .gid(id);
        }
        prepare(&mut command);
        Process::start(&mut command)
    }

    #[track_caller]
    fn run(&self, line: &str) -> Done {
        self.start(line, |_| ()).wait()
    }

    /// Runs `text` as a Bash script, once, and returns `ending:printed:names`.
    #[track_caller]
    fn call(&self, text: &str, options: &str) -> String {
        script(self, "tool", text);
        self.run(&format!("run job.hocl {options}")).exits(0).stdout.trim().into()
    }

    /// The directories of calls that are still on the disk.
    fn leftovers(&self) -> usize {
        fs::read_dir(self.path(".local/share/brownian/local-sandbox/calls")).unwrap().count()
    }
}

fn give(path: &Path, id: u32, except: &Path) {
    if path != except {
        lchown(path, Some(id), Some(id)).unwrap();
    }
    if path.is_dir() && !path.is_symlink() {
        fs::read_dir(path).unwrap().for_each(|entry| give(&entry.unwrap().path(), id, except));
    }
}

fn script(user: &User, name: &str, text: &str) {
    user.write(name, format!("#!/bin/bash\n{text}\n"));
    fs::set_permissions(user.path(name), fs::Permissions::from_mode(0o700)).unwrap();
}

/// Runs a shell command in the user's directory, to set a test up.
#[track_caller]
fn shell(user: &User, line: &str) {
    Process::start(Command::new("sh").args(["-ec", line]).current_dir(user.path(""))).wait().exits(0);
}

/// A name that only this test's processes have, for `exec -a`.
fn marker(user: &User) -> String {
    format!("marked{}", user.path("").file_name().unwrap().display())
}

/// The fields of `/proc/PID/stat`, from the state on, of each process that has this name.
fn processes(marker: &str) -> Vec<Vec<String>> {
    let read = |entry: fs::DirEntry| {
        fs::read(entry.path().join("cmdline")).ok().filter(|line| line.starts_with(marker.as_bytes()))?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        Some(stat.rsplit_once(')')?.1.split_whitespace().map(String::from).collect())
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(read).collect()
}
