//! A native program or script as a command. Unlike a module's, its calls need not give the same bytes twice.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use files::Files;
use language::value::{Data, DataWriter};
use model::Needs;
use sandbox::{Contents, Environment, Tool, Trouble};

use crate::{Call, Command, Context, Ending, ExternError, Meter, Outcome, Poll, Unfit};

/// Starts the body of a native command's blob, where a module has `\0asm`.
const MARK: &[u8] = b"\0native";
/// A call counts as the work that the engine would do in the same time, so that steps of calls are sized rightly.
const WORK_PER_MICROSECOND: u64 = 100;

/// Whether the file `name`, relative to `base`, is meant as a WebAssembly module.
pub fn is_module(name: &str, base: &Path) -> bool {
    let (path, mut start) = (base.join(name), [0; 4]);
    let is_named_so = ["wasm", "wat"].iter().any(|ending| path.extension() == Some(ending.as_ref()));
    // A pipe can be read only once, and only a module can come from one.
    let is_pipe = path.exists() && !path.is_file() && !path.is_dir();
    is_named_so
        || is_pipe
        || std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\0asm"
}

/// What stands for a native command in a job's package, with notes for its submitter.
pub fn native_blob(
    name: &str,
    base: &Path,
    environment: &Environment,
    files: &Files,
) -> Result<(Bytes, Vec<String>), sandbox::Unfit> {
    let sandbox::Packed { tool, notes } = sandbox::pack(name, base, environment, files)?;
    Ok((model::attach_files(&tool.files(), [MARK, &model::canonical_bytes(&tool)].concat()).into(), notes))
}

/// A hash of all that the kernel in `blob` brings to a call's results.
pub fn kernel_id(blob: &[u8]) -> model::BlobHash {
    read_tool(blob).flatten().map_or_else(|| model::BlobHash::of(blob), |tool| tool.id())
}

/// `None` if the blob is that of a module, and `Some(None)` if it is damaged.
fn read_tool(blob: &[u8]) -> Option<Option<Tool>> {
    let (attached, body) = model::split_attached(blob)?;
    // A tool that named other files could read those of another job.
    Some(cbor4ii::serde::from_slice::<Tool>(body.strip_prefix(MARK)?).ok().filter(|tool| tool.files() == attached))
}

pub(crate) struct NativeCommand {
    tool: Tool,
    /// Holds the tool's packs.
    files: Files,
}

impl NativeCommand {
    /// `None` if the blob is that of a module.
    pub fn load(blob: &[u8], files: &Files) -> Option<Result<Self, Unfit>> {
        let tool = read_tool(blob)?;
        Some(
            tool.map(|tool| Self { tool, files: files.clone() })
                .ok_or_else(|| Unfit::new("is damaged", "submit the job again")),
        )
    }
}

impl Command for NativeCommand {
    fn run(&self, call: &Call, context: &mut Context) -> Result<Outcome, ExternError> {
        let lent = context.meter.memory_cap() as u64;
        let limits = sandbox::Limits {
            memory_bytes: self.tool.memory().unwrap_or(u64::MAX).min(lent),
            disk_bytes: context.records.disk_cap(),
            printed_bytes: context.limits.printed_bytes,
            file_bytes: context.limits.file_bytes,
            files: context.limits.files,
        };
        let files = call.files.iter().map(|(name, data)| (name.as_str(), contents(data))).collect();
        let call = sandbox::Call {
            arguments: &call.arguments,
            stdin: contents(&call.stdin),
            files,
            timeout: call.timeout,
            limits,
        };
        let mut caller = Caller {
            files: context.files,
            meter: context.meter,
            charged: Instant::now(),
            printed: [(); 2].map(|()| DataWriter::new(context.files)),
            written: Vec::new(),
        };
        let (ending, elapsed) =
            sandbox::run(&self.tool, &self.files, &call, &mut caller).map_err(|trouble| match trouble {
                Trouble::Abandoned => ExternError::Abandoned,
                other => ExternError::Host(other.to_string()),
            })?;
        if caller.charge(Duration::ZERO) == Poll::Abandon {
            return Err(ExternError::Abandoned);
        }
        // A call that has only outgrown this machine is left to one that lends more, if there is any.
        let may_move = !context.records.is_last_resort();
        let ending = match ending {
            sandbox::Ending::Exit(status) => Ending::Exit(status),
            sandbox::Ending::Crash(how) => Ending::Crash(how),
            sandbox::Ending::Limit(limit) => Ending::Limit(limit),
            sandbox::Ending::TimedOut => Ending::TimedOut,
            sandbox::Ending::OutOfMemory(bytes) if Some(bytes) == self.tool.memory() => {
                Ending::Limit(format!("{} of memory", sandbox::size(bytes)))
            }
            sandbox::Ending::OutOfMemory(bytes) if bytes == lent && may_move => return Err(ExternError::OutOfMemory),
            sandbox::Ending::OutOfMemory(bytes) => {
                Ending::Limit(format!("{} of memory, all that the machine lends", sandbox::size(bytes)))
            }
            sandbox::Ending::OutOfDisk(bytes) => {
                Ending::Limit(format!("{} of disk, all that the machine had for it", sandbox::size(bytes)))
            }
        };
        let Caller { printed: [stdout, stderr], written, .. } = caller;
        Ok(Outcome { ending, stdout: stdout.finish()?, stderr: stderr.finish()?, written, elapsed })
    }

    fn prepare(&self, may_go_on: &dyn Fn() -> bool) -> Result<(), String> {
        match (self.tool.processor(), sandbox::prepare(&self.tool, &self.files, may_go_on)) {
            (Some(processor), _) if processor != std::env::consts::ARCH => {
                Err(format!("the program is for another processor, {processor}"))
            }
            (_, Ok(()) | Err(Trouble::Abandoned)) => Ok(()),
            (_, Err(trouble)) => Err(trouble.to_string()),
        }
    }

    fn needs(&self) -> Option<Needs> {
        let platform = format!("linux-{}", self.tool.processor().unwrap_or(std::env::consts::ARCH));
        Some(Needs { platform: Some(platform), memory: self.tool.memory(), cores: self.tool.cores() })
    }
}

fn contents(data: &Data) -> Contents<'_> {
    data.inline().map_or_else(|file| Contents::Stored(file.reference, &file.files), Contents::Bytes)
}

struct Caller<'a> {
    files: &'a Files,
    meter: &'a mut dyn Meter,
    charged: Instant,
    printed: [DataWriter; 2],
    written: Vec<(String, Data)>,
}

impl Caller<'_> {
    /// Charges the time since the last charge, but not the time for which the meter then pauses the call.
    fn charge(&mut self, at_least: Duration) -> Poll {
        let poll = self.meter.spend(self.charged.elapsed().max(at_least).as_micros() as u64 * WORK_PER_MICROSECOND);
        self.charged = Instant::now();
        poll
    }
}

impl sandbox::Caller for Caller<'_> {
    fn stdout(&mut self) -> &mut dyn Write {
        &mut self.printed[0]
    }

    fn stderr(&mut self) -> &mut dyn Write {
        &mut self.printed[1]
    }

    fn keep(&mut self, name: String, path: &Path) -> io::Result<()> {
        self.written.push((name, Data::from_path(path, self.files)?));
        Ok(())
    }

    fn may_go_on(&mut self) -> bool {
        // The meter asks its host only once it has been charged a millisecond of work.
        self.charge(Duration::from_millis(2)) == Poll::Continue
    }
}
