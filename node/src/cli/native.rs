//! The options of native commands, and the one way from a tool's name to what travels with a job.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use clap::Args;
use config::{ByteSize, Dirs};
use files::Files;
use model::Needs;

use super::problem::{Problem, Result};
use super::terminal::{is_interrupted, say};

/// No program starts in less, so a smaller size has surely lost its unit.
const MIN_MEMORY: ByteSize = ByteSize::mb(1);

#[derive(Args, Clone, Default)]
pub struct NativeArgs {
    /// Send this conda prefix, virtual environment or other directory along, with its bin first on PATH; may be repeated
    #[arg(long, value_name = "DIR")]
    env: Vec<PathBuf>,
    /// Give each call this environment variable; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    setenv: Vec<(String, String)>,
    /// Run each call only where it can have this much memory, such as 4GB, and fail it if it takes more
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// Give each call this many cores [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    cores: Option<u32>,
    /// The job's own results, which are no part of an environment that holds them.
    #[arg(skip)]
    pub results: Option<PathBuf>,
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= MIN_MEMORY);
    size.map(|size| size.as_u64()).ok_or("write a size with its unit, such as 500MB or 4GB")
}

/// A module, or a native command with all that it needs, as it stands in a job's package.
pub struct Packer<'a> {
    arguments: &'a NativeArgs,
    files: &'a Files,
    has_native: bool,
}

impl NativeArgs {
    pub fn packer<'a>(&'a self, files: &'a Files) -> Packer<'a> {
        Packer { arguments: self, files, has_native: false }
    }

    /// The options as they were given, for a command to suggest.
    pub fn words(&self) -> Vec<String> {
        let env = self.env.iter().map(|directory| format!("--env={}", directory.display()));
        let setenv = self.setenv.iter().map(|(name, value)| format!("--setenv={name}={value}"));
        let memory = self.memory.map(|bytes| format!("--memory={bytes}"));
        env.chain(setenv).chain(memory).chain(self.cores.map(|cores| format!("--cores={cores}"))).collect()
    }
}

impl Packer<'_> {
    /// `name` is relative to `base`. An error has a sentence, and advice if there is any.
    pub fn pack(&mut self, name: &str, base: &Path) -> Result<Bytes, (String, String)> {
        if kernels::is_module(name, base) {
            let file = base.join(name);
            let unreadable = |cause| (format!("cannot read {}: {cause}", file.display()), String::new());
            return kernels::module_blob(&file, self.files).map_err(unreadable);
        }
        self.has_native = true;
        let NativeArgs { env, setenv, memory, cores, results } = self.arguments.clone();
        let environment = sandbox::Environment {
            directories: env,
            variables: setenv,
            excluded: Vec::from_iter(results),
            memory,
            cores,
        };
        let packed = kernels::native_blob(name, base, &environment, self.files);
        let (blob, notes) = packed.map_err(|unfit| (format!("{name} {}", unfit.problem), unfit.help))?;
        notes.iter().for_each(|note| say(format!("note: {note}")));
        Ok(blob)
    }

    /// Refuses options that nothing has used.
    pub fn finish(self) -> Result {
        match self.arguments.words().first().and_then(|word| word.split('=').next()) {
            Some(option) if !self.has_native => {
                Err(Problem::wrong(format!("{option} is for native commands, and this job has none")))
            }
            _ => Ok(()),
        }
    }
}

/// Refuses at once a job that must run on this machine and cannot, where it would fail every call or wait for ever.
pub fn prepare_here(kernels: &kernels::Kernels) -> Result {
    kernels.prepare(&|| !is_interrupted()).map_err(Problem::wrong)
}

/// How many calls this machine runs at once, given `--threads`.
pub fn calls_at_once(threads: Option<usize>, needs: &Needs) -> usize {
    let cores = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    let by_memory = needs.memory.map_or(usize::MAX, |bytes| (crate::guest::total_memory() / bytes) as usize);
    (cores / needs.cores.max(1) as usize).min(by_memory).max(1)
}

/// Says where this process keeps environments and runs native commands. The first call in a process decides.
pub fn set_up(folder: PathBuf, dirs: Option<&Dirs>, low_priority: bool) {
    let own = dirs.into_iter().cloned().chain(Dirs::new(None).ok());
    let private = own.flat_map(|dirs| [dirs.data, dirs.settings_file]).collect();
    sandbox::configure(sandbox::Settings {
        folder: std::path::absolute(&folder).unwrap_or(folder),
        private,
        low_priority,
    });
}

/// Ubuntu allows user namespaces only to a program whose profile names them. This one forbids nothing else.
pub fn apparmor_profile(program: Option<PathBuf>) -> Result<String> {
    let program = program.map_or_else(std::env::current_exe, std::path::absolute).map_err(Problem::wrong)?;
    let is_plain = |path: &&str| !path.contains(|letter: char| letter.is_control() || r#""\*?[]{}^@"#.contains(letter));
    let path = program.to_str().filter(is_plain);
    let path = path.ok_or_else(|| Problem::wrong(format!("a profile cannot name {program:?}; move the program")))?;
    Ok(format!(
        r#"# Lets Brownian make the user namespaces in which it confines native commands.
abi <abi/4.0>,
include <tunables/global>

profile brownian "{path}" flags=(unconfined) {{
  userns,

  include if exists <local/brownian>
}}"#
    ))
}
