//! Kernels: WebAssembly functions and WASI commands, as pure functions of their arguments.
//!
//! A module is examined (`fitness`), checked against its declaration (`interface`), rewritten to count its work and its
//! stack and to hide the bits of its NaNs (`instrument`), and compiled (`module`). A `call` runs it in a `sandbox`, whose
//! whole world is `wasi`. What a machine's clock or caps did to a call goes into the step's `records`.

mod account;
mod call;
mod command;
mod fitness;
mod host;
mod instrument;
mod interface;
mod module;
mod native;
mod records;
mod sandbox;
mod wasi;

use std::sync::Arc;

use bytes::Bytes;
use files::Files;
use interface::{Kernel, Kind};
use language::{Diagnostic, Diagnostics, Program, Value};

pub use command::{Call, Command, Context, Ending, Outcome, Wanted};
pub use host::{ExternError, Externs, Meter, Poll, StepTerms};
pub use module::{keep_compiled_modules_in, module_blob};
pub use native::{is_module, kernel_id, native_blob};
pub use records::Records;
pub use sandbox::with_stack_for_commands;

/// The largest module.
pub const MAX_MODULE_BYTES: u64 = 256 << 20;

/// What one call may use. Results depend on them, so every peer of a job has the same: the defaults.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub printed_bytes: u64,
    /// Over all the files that it writes.
    pub file_bytes: u64,
    /// Files and directories that it makes.
    pub files: usize,
    pub instructions: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            memory_bytes: 4 << 30,
            printed_bytes: 16 << 30,
            file_bytes: 16 << 30,
            files: 100_000,
            instructions: 1 << 52,
        }
    }
}

/// The compiled kernels of a program, which threads share.
#[derive(Clone)]
pub struct Kernels {
    kernels: Arc<[Kernel]>,
    limits: Limits,
    files: Files,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Unfit(Diagnostics),
    /// This machine's trouble, such as a missing file.
    #[error("{0}")]
    Host(String),
}

impl Kernels {
    /// Compiles `modules`, one for each `extern` of `program`, and checks them against their declarations.
    pub fn load(program: &Program, modules: &[Bytes], files: Files) -> Result<Self, LoadError> {
        let (mut kernels, mut errors) = (Vec::new(), Vec::new());
        for (index, declared) in program.externs.iter().enumerate() {
            let blob = modules.get(index).map_or(&[][..], |bytes| bytes);
            if let Some(file) = model::attached_files(blob).iter().find(|file| !files.contains(file)) {
                return Err(LoadError::Host(format!(
                    "the stored file {:.12} of {} is missing",
                    file.id, declared.path
                )));
            }
            match Kernel::load(declared, blob, &files) {
                Ok(kernel) => kernels.push(kernel),
                Err(Unfit { problem, help: None }) => {
                    return Err(LoadError::Host(format!("{} {problem}", declared.path)));
                }
                Err(Unfit { problem, help: Some(help) }) => {
                    errors.push(Diagnostic::error(declared.span, format!("{} {problem}", declared.path)).help(help))
                }
            }
        }
        if !errors.is_empty() {
            return Err(LoadError::Unfit(Diagnostics::new(&program.source_name, &program.source, errors)));
        }
        Ok(Kernels { kernels: kernels.into(), limits: Limits::default(), files })
    }

    pub fn with_files(self, files: Files) -> Self {
        Kernels { files, ..self }
    }

    /// Calls the command that is the `index`th `extern`, outside any step. Its large outputs go to `files`.
    pub fn run(&self, index: usize, call: &Call, files: &Files, meter: &mut dyn Meter) -> Result<Outcome, ExternError> {
        let Some(Kernel { kind: Kind::Command(tool), .. }) = self.kernels.get(index) else {
            return Err(ExternError::Failed("is not a command".into()));
        };
        let (records, wanted) = (&mut Records::default(), Wanted::Outcome);
        tool.run(call, &mut Context { files, limits: self.limits, meter, records, wanted })
    }

    /// What a machine must have to make the native calls. All of a job's native commands ask for the same memory and cores.
    pub fn needs(&self) -> model::Needs {
        let needs = |kernel: &Kernel| if let Kind::Command(tool) = &kernel.kind { tool.needs() } else { None };
        // A script counts as being for the submitter's processor, so a program for another one decides.
        let is_foreign = |needs: &model::Needs| needs.platform != Some(model::platform());
        self.kernels.iter().filter_map(needs).max_by_key(is_foreign).unwrap_or_default()
    }

    /// Sets the commands up for calls on this machine, or says why it cannot run one of them.
    pub fn prepare(&self, may_go_on: &dyn Fn() -> bool) -> Result<(), String> {
        let prepare =
            |kernel: &Kernel| if let Kind::Command(tool) = &kernel.kind { tool.prepare(may_go_on) } else { Ok(()) };
        self.kernels.iter().try_for_each(prepare)
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Kernels { limits, ..self }
    }

    /// What one thread calls them through.
    pub fn externs(&self) -> Box<dyn Externs> {
        let kept = self.kernels.iter().map(|_| None).collect();
        Box::new(Runner { kept, kernels: self.clone(), records: Records::default() })
    }
}

/// Why a module cannot serve.
#[derive(Clone, Debug)]
struct Unfit {
    /// Follows the module's path in a sentence.
    problem: String,
    /// `None` if the fault is this machine's, and not the module's.
    help: Option<String>,
}

impl Unfit {
    fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Unfit { problem: problem.into(), help: Some(help.into()) }
    }

    fn of_host(problem: impl Into<String>) -> Self {
        Unfit { problem: problem.into(), help: None }
    }
}

struct Runner {
    kernels: Kernels,
    /// The instances of functions that change nothing, which serve call after call.
    kept: Vec<Option<call::Ready>>,
    records: Records,
}

impl Externs for Runner {
    fn call(&mut self, index: usize, arguments: &[Value], meter: &mut dyn Meter) -> Result<Value, ExternError> {
        let Kernels { kernels, limits, files } = &self.kernels;
        let is_command = matches!(kernels[index].kind, Kind::Command(_));
        let wanted = if is_command { Wanted::by(arguments) } else { Wanted::Printed };
        let (kernel, mut context) =
            (&kernels[index], Context { files, limits: *limits, meter, records: &mut self.records, wanted });
        let outcome = match &kernel.kind {
            Kind::Function(function) => function.call(arguments, &mut context, &mut self.kept[index]),
            Kind::Command(tool) => command::call(&**tool, arguments, &mut context),
        };
        outcome.map_err(|error| match error {
            ExternError::Failed(why) => ExternError::Failed(format!("the kernel `{}` {why}", kernel.name)),
            other => other,
        })
    }

    fn begin_step(&mut self, terms: StepTerms) {
        self.records.begin_step(terms);
    }

    fn end_step(&mut self) -> Vec<model::CallRecord> {
        self.records.end_step()
    }
}
