//! A command's call and its outcome, whatever kind of tool runs it, and the values that stand for them in a program.

use std::fmt;
use std::time::Duration;

use files::Files;
use language::Value;
use language::ops::{as_float, brief};
use language::value::Data;

use crate::records::Records;
use crate::{ExternError, Limits, Meter};

/// How much of the end of standard error a failure's message quotes.
const QUOTED_BYTES: u64 = 2000;
/// The most that a call may print when the program gets that as a String, in memory.
const PRINTED_TEXT_BYTES: u64 = 128 << 20;

/// A kind of tool that a program can call as a command.
pub trait Command: Send + Sync {
    /// Whatever the tool does is an [`Outcome`]. An error is the host's doing, or says that the call is malformed.
    fn run(&self, call: &Call, context: &mut Context) -> Result<Outcome, ExternError>;

    /// Says why this machine cannot run it, if it cannot. It gives up, with success, once `may_go_on` says so.
    fn prepare(&self, _may_go_on: &dyn Fn() -> bool) -> Result<(), String> {
        Ok(())
    }

    /// What a machine must have to run it, unless every machine can.
    fn needs(&self) -> Option<model::Needs> {
        None
    }
}

/// What the host gives a command.
pub struct Context<'a> {
    /// Where large outputs go.
    pub files: &'a Files,
    pub limits: Limits,
    pub meter: &'a mut dyn Meter,
    pub records: &'a mut Records,
    pub wanted: Wanted,
}

/// What the caller looks at. A tool may leave the rest out, but for the end of standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Standard output, which the program gets as a String if it is text.
    Printed,
    /// That, and the files of a call that succeeds.
    Files,
    Outcome,
}

impl Wanted {
    pub(crate) fn by(arguments: &[Value]) -> Self {
        match arguments.len() {
            ..3 => Self::Printed,
            3 => Self::Files,
            _ => Self::Outcome,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub arguments: Vec<String>,
    pub stdin: Data,
    /// What the working directory holds, by path.
    pub files: Vec<(String, Data)>,
    /// Tells apart calls that are otherwise equal, so that each has its own entropy.
    pub repeat: u64,
    /// In real time, without the time for which the host has paused the call.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(u32),
    /// The text follows the tool's name in a sentence, as in "aborted".
    Crash(String),
    /// The text names the limit, as in "4096 MiB of memory".
    Limit(String),
    TimedOut,
}

/// All that a call left, however it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub ending: Ending,
    pub stdout: Data,
    pub stderr: Data,
    /// The files that it made or changed, in order of their paths.
    pub written: Vec<(String, Data)>,
    pub elapsed: Duration,
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(out, "exited with status {status}"),
            Self::Crash(how) => out.write_str(how),
            Self::Limit(limit) => write!(out, "passed its limit of {limit}"),
            Self::TimedOut => out.write_str("timed out"),
        }
    }
}

fn fields(value: &Value) -> &[Value] {
    if let Value::Tuple(fields) = value { fields } else { std::slice::from_ref(value) }
}

fn as_file(file: &Value) -> Option<(String, Data)> {
    let [Value::String(name), contents] = fields(file) else { return None };
    Some((name.to_string(), Data::of(contents)?))
}

fn file_list(files: Vec<(String, Data)>) -> Value {
    Value::list(files.into_iter().map(|(name, data)| Value::tuple([Value::string(&name), data.into_value()])))
}

fn unfit(wanted: &str, value: &Value) -> ExternError {
    ExternError::Failed(format!("takes {wanted}, not {}", brief(value)))
}

/// The elements of an argument that must be a list; none if it is left out.
fn elements(argument: Option<&Value>, wanted: &str) -> Result<Vec<Value>, ExternError> {
    match argument {
        Some(Value::List(list)) => Ok(list.to_vec()),
        Some(other) => Err(unfit(wanted, other)),
        None => Ok(Vec::new()),
    }
}

impl Call {
    /// From what a program passes: `args, stdin`, then optionally `files`, then optionally `options`.
    fn from_values(values: &[Value]) -> Result<Self, ExternError> {
        let mut call = Self::default();
        for word in elements(values.first(), "a list of strings as its arguments")? {
            match &word {
                Value::String(text) => call.arguments.push(text.to_string()),
                _ => return Err(unfit("strings as its arguments, which `str` makes of any value", &word)),
            }
        }
        if let Some(input) = values.get(1) {
            call.stdin = Data::of(input).ok_or_else(|| unfit("a String or Bytes as its standard input", input))?;
        }
        for file in elements(values.get(2), "a list of name:contents as its files")? {
            let wanted = "each file as name:contents, a String and a String or Bytes";
            call.files.push(as_file(&file).ok_or_else(|| unfit(wanted, &file))?);
        }
        for option in elements(values.get(3), "a list as its options")? {
            let wanted = "the options Repeat:n, with n from 0 up, and Timeout:seconds, with more than 0 seconds";
            call.set(&option).ok_or_else(|| unfit(wanted, &option))?;
        }
        Ok(call)
    }

    fn set(&mut self, option: &Value) -> Option<()> {
        let [Value::Symbol(name), value] = fields(option) else { return None };
        match (&**name, value) {
            ("Repeat", Value::Int(repeat)) => self.repeat = u64::try_from(*repeat).ok()?,
            ("Timeout", _) => {
                let seconds = as_float(value).filter(|seconds| *seconds > 0.0)?;
                self.timeout = Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
            }
            _ => return None,
        }
        Some(())
    }

    /// A hash of all that the tool is given, and of the repeat. The order of the files and the time-out do not count.
    pub fn seed(&self) -> [u8; 32] {
        let mut files: Vec<_> = self.files.iter().map(|(name, data)| (name, data.id())).collect();
        files.sort_unstable();
        blake3::hash(&model::canonical_bytes(&(&self.arguments, self.stdin.id(), files, self.repeat))).into()
    }
}

impl Outcome {
    /// `ending:stdout:stderr:written:seconds`.
    pub fn into_value(self) -> Value {
        let tagged = |tag, field| Value::tuple([Value::symbol(tag), field]);
        let ending = match &self.ending {
            Ending::Exit(status) => tagged("Exit", Value::Int((*status).into())),
            Ending::Crash(how) => tagged("Crash", Value::string(how)),
            Ending::Limit(limit) => tagged("Limit", Value::string(limit)),
            Ending::TimedOut => Value::symbol("TimedOut"),
        };
        let seconds = Value::Float(self.elapsed.as_millis() as f64 / 1000.0);
        Value::tuple([ending, self.stdout.into_value(), self.stderr.into_value(), file_list(self.written), seconds])
    }

    pub fn from_value(value: &Value) -> Option<Self> {
        let [ending, stdout, stderr, Value::List(written), Value::Float(seconds)] = fields(value) else { return None };
        let [Value::Symbol(tag), detail @ ..] = fields(ending) else { return None };
        let ending = match (&**tag, detail) {
            ("Exit", [Value::Int(status)]) => Ending::Exit(u32::try_from(*status).ok()?),
            ("Crash", [Value::String(how)]) => Ending::Crash(how.to_string()),
            ("Limit", [Value::String(limit)]) => Ending::Limit(limit.to_string()),
            ("TimedOut", []) => Ending::TimedOut,
            _ => return None,
        };
        Some(Self {
            ending,
            stdout: Data::of(stdout)?,
            stderr: Data::of(stderr)?,
            written: written.iter().map(|file| as_file(&file)).collect::<Option<_>>()?,
            elapsed: Duration::from_millis((seconds * 1000.0).round() as u64),
        })
    }

    /// How the call ended, with the end of its standard error, as text that cannot steer a terminal.
    pub fn describe(&self) -> std::io::Result<String> {
        let start = self.stderr.len().saturating_sub(QUOTED_BYTES);
        let text = String::from_utf8_lossy(&self.stderr.read_at(start, QUOTED_BYTES)?).replace("\r\n", "\n");
        let text = text.trim().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}");
        let (ending, cut) = (&self.ending, if start > 0 { "..." } else { "" });
        Ok(if text.is_empty() { ending.to_string() } else { format!("{ending}: {cut}{text}") })
    }
}

/// Calls a command for a program. Without options it gives only what a successful call made, and any other is an error.
pub(crate) fn call(command: &dyn Command, values: &[Value], context: &mut Context) -> Result<Value, ExternError> {
    let (call, gives_outcome) = (Call::from_values(values)?, context.wanted == Wanted::Outcome);
    if !gives_outcome {
        context.limits.printed_bytes = context.limits.printed_bytes.min(PRINTED_TEXT_BYTES);
    }
    let outcome = command.run(&call, context)?;
    if gives_outcome {
        return Ok(outcome.into_value());
    }
    if outcome.ending != Ending::Exit(0) {
        return Err(ExternError::Failed(outcome.describe()?));
    }
    if outcome.stdout.len() > context.meter.memory_cap() as u64 {
        return Err(ExternError::OutOfMemory);
    }
    let printed = match String::from_utf8(outcome.stdout.to_vec()?) {
        Ok(text) => Value::String(text.into()),
        Err(binary) => Data::read(binary.as_bytes(), context.files)?.into_value(),
    };
    Ok(if context.wanted == Wanted::Files { Value::tuple([printed, file_list(outcome.written)]) } else { printed })
}
