//! From a program's file and the command's options to the draft of a job.

mod tables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::Args;
use engine::{Compiled, Draft, Halt, Host, Machine, Poll};
use kernels::Kernels;
use language::input::TableOptions;
use language::ir::{Constant, Definition, InputForm};
use language::{Diagnostic, Program, Value, input};
use model::JobOptions;

pub use self::tables::TableArgs;
use super::native::NativeArgs;
use super::problem::{Problem, Result, Status};
use super::scratch;
use super::terminal::say;
use super::words::{parse_count, parse_duration};

/// Values for a program's parameters and inputs.
#[derive(Args)]
pub struct ValueArgs {
    /// Override a `param` of the program; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub set: Vec<(String, String)>,
    /// Fill an `input` from a file, a directory, a glob or `-`; NAME= is optional where there is one input
    #[arg(long, value_name = "NAME=FILE")]
    pub input: Vec<String>,
    #[command(flatten)]
    tables: TableArgs,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.into())).ok_or("write NAME=VALUE")
}

#[derive(Args, Clone, Copy)]
pub struct LimitArgs {
    /// Stop after this many reactions, and name the busiest rules
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub max_reactions: Option<u64>,
    /// Stop after this time, in seconds or like 90m, and name the busiest rules
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

impl LimitArgs {
    pub fn options(&self) -> JobOptions {
        let timeout_ms = self.timeout.map(|timeout| timeout.as_millis() as u64);
        JobOptions { max_reactions: self.max_reactions, timeout_ms, ..JobOptions::default() }
    }
}

/// What `run` and `submit` take alike.
#[derive(Args)]
pub struct ProgramArgs {
    /// The .hocl file
    pub program: PathBuf,
    #[command(flatten)]
    pub values: ValueArgs,
    /// With one thread, fix the order of reactions
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    limits: LimitArgs,
    /// Set a failed reaction's molecules aside, and finish the rest
    #[arg(long)]
    keep_going: bool,
    /// Give a step at most this many molecules where the rules allow it [default: chosen from measured costs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    bucket_size: Option<u64>,
    #[command(flatten)]
    native: NativeArgs,
}

impl ProgramArgs {
    pub fn options(&self) -> JobOptions {
        let (seed, keep_going, bucket_molecules) = (self.seed, self.keep_going, self.bucket_size);
        JobOptions { seed, keep_going, bucket_molecules, ..self.limits.options() }
    }

    pub fn draft(&self, open: bool) -> Result<Draft> {
        Source::read(&self.program, open, &self.native)?.draft_with(&self.values, self.limits.timeout)
    }
}

/// What a job is called unless its submitter says otherwise.
pub fn default_name(program: &Path) -> String {
    program.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// A diagnostic about a program, with its place and source line.
pub fn render(program: &Program, diagnostic: &Diagnostic) -> String {
    diagnostic.render(&program.source_name, &program.source)
}

/// The contents of constants, by their places in the program.
pub type Given = BTreeMap<usize, Value>;

/// A checked program with its kernels.
pub struct Source {
    pub program: Program,
    modules: Vec<Bytes>,
    kernels: Kernels,
}

impl Source {
    /// `modules` has one for each `extern`.
    pub fn new(program: Program, modules: Vec<Bytes>) -> Result<Self> {
        Ok(Self { kernels: Kernels::load(&program, &modules, scratch::files())?, program, modules })
    }

    /// Prints the warnings. Those that an injection could put right do not count for an open job.
    pub fn read(path: &Path, open: bool, native: &NativeArgs) -> Result<Self> {
        let text = language::read_program(path).map_err(Problem::file("read", path))?;
        let language::Compiled { program, warnings } = language::compile_file(path, text)?;
        for warning in warnings.iter().filter(|warning| !(open && warning.assumes_closed_job)) {
            say(render(&program, warning) + "\n");
        }
        let files = scratch::files();
        let mut packer = native.packer(&files);
        let modules = program.externs.iter().map(|kernel| {
            let folder = language::file_of(path, &program.source, kernel.span).with_file_name("");
            packer.pack(&kernel.path, &folder).map_err(|(problem, help)| {
                let error = Diagnostic::error(kernel.span, problem);
                let error =
                    if help.is_empty() { error.note("the path is relative to the program") } else { error.help(help) };
                Problem::rendered(Status::Wrong, render(&program, &error))
            })
        });
        let modules = modules.collect::<Result<_>>()?;
        packer.finish()?;
        Self::new(program, modules)
    }

    pub fn draft_with(self, values: &ValueArgs, timeout: Option<Duration>) -> Result<Draft> {
        let mut given = read_inputs(&self.program, values)?;
        read_parameters(&self, &values.set, &mut given, timeout)?;
        self.draft(given, timeout)
    }

    /// Evaluates the constants and the first solution.
    pub fn draft(self, given: Given, timeout: Option<Duration>) -> Result<Draft> {
        let (file, text) = (self.program.source_name.clone(), self.program.source.clone());
        Draft::new(self.program, given.into_iter().collect(), self.modules, scratch::files(), &mut limits(timeout)?)
            .map_err(|halt| halted(halt, &file, &text))
    }
}

/// Gives an evaluation up once the time has passed, and keeps it to the `memory` setting.
struct Limits {
    end: Option<Instant>,
    memory: usize,
}

impl Host for Limits {
    fn poll(&mut self, _work: u64) -> Poll {
        if self.end.is_some_and(|end| Instant::now() >= end) { Poll::Abandon } else { Poll::Continue }
    }

    fn memory_cap(&self) -> usize {
        self.memory
    }
}

fn limits(timeout: Option<Duration>) -> Result<Limits> {
    let memory = usize::try_from(scratch::memory()?).unwrap_or(usize::MAX);
    Ok(Limits { end: timeout.map(|timeout| Instant::now() + timeout), memory })
}

/// An evaluation outside any reaction gave no value.
pub fn halted(halt: Halt, file: &str, text: &str) -> Problem {
    match halt {
        Halt::Failed(failure) => {
            Problem::rendered(Status::Wrong, Diagnostic::error(failure.span, failure.message).render(file, text))
        }
        Halt::Host(why) => Problem::new(Status::Failed, why),
        Halt::OutOfMemory => {
            Problem::new(Status::Limit, "the first solution needs more than the `memory` setting allows")
                .help("make it smaller, or raise the setting with `brownian config set memory SIZE`")
        }
        Halt::Abandoned => Problem::new(Status::Limit, "time ran out while the first solution was being worked out")
            .help("look for a function that never returns; work that is done in rules spreads over threads and peers"),
    }
}

fn names<'a>(constants: impl IntoIterator<Item = &'a Constant>) -> String {
    constants.into_iter().map(|constant| &*constant.name).collect::<Vec<_>>().join(", ")
}

fn read_inputs(program: &Program, values: &ValueArgs) -> Result<Given> {
    let forms = program.constants.iter().enumerate().filter_map(|(index, constant)| match &constant.definition {
        Definition::Input(form) => Some((index, constant, form)),
        _ => None,
    });
    let inputs: Vec<_> = forms.collect();
    let known = names(inputs.iter().map(|input| input.1));

    let mut sources = BTreeMap::new();
    for argument in &values.input {
        let (name, after_name) = argument.split_once('=').unwrap_or_default();
        let (input, source) = match (inputs.iter().find(|input| *input.1.name == *name), &inputs[..]) {
            (Some(input), _) => (input, after_name),
            (None, []) => return Err(Problem::wrong(format!("--input {argument}: the program has no input"))),
            // A file's name may have a `=` in it.
            (None, [only]) if name.is_empty() || !Path::new(after_name).exists() => (only, &argument[..]),
            (None, _) => {
                let problem = Problem::wrong(format!("--input {argument} names none of the inputs: {known}"));
                return Err(problem.help("write --input NAME=FILE"));
            }
        };
        if source == "-" && sources.values().any(|&other| other == "-") {
            return Err(Problem::wrong("only one input can be read from standard input"));
        }
        if sources.insert(input.0, source).is_some() {
            let problem = Problem::wrong(format!("the input `{}` is given twice", input.1.name));
            return Err(problem.help("to read several files, name their directory or a glob in quotes"));
        }
    }

    if let Some((_, constant, _)) = inputs.iter().find(|input| !sources.contains_key(&input.0)) {
        let error = Diagnostic::error(constant.span, format!("the input `{}` has no file", constant.name));
        let error = error.help(format!("add --input {}=FILE", constant.name));
        return Err(Problem::rendered(Status::Wrong, render(program, &error)));
    }
    let tables = inputs.iter().filter(|input| matches!(input.2, InputForm::Rows(_)));
    let all: Vec<_> = tables.map(|input| &*input.1.name).collect();
    let read = |&(index, constant, form): &(usize, &Constant, _)| {
        let options = TableOptions {
            memory: Some(scratch::memory()?),
            files: Some(scratch::files()),
            ..values.tables.options_of(&constant.name, &all)?
        };
        let (value, notes) =
            input::read_with(form, sources[&index], &options).map_err(|error| match error.is_out_of_memory {
                true => Problem::new(Status::Limit, error).help("raise it, as in `brownian config set memory 16 GB`"),
                false => error.into(),
            })?;
        notes.iter().for_each(|note| say(format!("note: {note}")));
        Ok((index, value))
    };
    inputs.iter().map(read).collect()
}

/// Each text is read as the type of its parameter's default, which may depend on inputs and other parameters.
fn read_parameters(
    source: &Source,
    settings: &[(String, String)],
    given: &mut Given,
    timeout: Option<Duration>,
) -> Result {
    if settings.is_empty() {
        return Ok(());
    }
    let program = &source.program;
    let is_parameter = |constant: &Constant| matches!(constant.definition, Definition::Param(_));
    let mut texts = BTreeMap::new();
    for (name, text) in settings {
        let index = program.constants.iter().position(|constant| is_parameter(constant) && *constant.name == **name);
        let unknown = || match names(program.constants.iter().filter(|constant| is_parameter(constant))) {
            known if known.is_empty() => Problem::wrong(format!("--set {name}: the program has no `param`")),
            known => Problem::wrong(format!("--set {name}: no such parameter; the program has {known}")),
        };
        texts.insert(index.ok_or_else(unknown)?, text);
    }

    let machine = Machine::new(Compiled::new(Arc::new(program.clone())));
    machine.set_externs(source.kernels.externs());
    given.iter().for_each(|(&index, value)| machine.set_constant(index, value.clone()));
    for (index, text) in texts {
        let default = machine.constant(index, &mut limits(timeout)?);
        let default = default.map_err(|halt| halted(halt, &program.source_name, &program.source))?;
        let value = input::parameter(&program.constants[index].name, &default, text)?;
        machine.set_constant(index, value.clone());
        given.insert(index, value);
    }
    Ok(())
}

impl From<kernels::LoadError> for Problem {
    fn from(error: kernels::LoadError) -> Self {
        match error {
            kernels::LoadError::Unfit(diagnostics) => diagnostics.into(),
            kernels::LoadError::Host(why) => Self::new(Status::Failed, why),
        }
    }
}
