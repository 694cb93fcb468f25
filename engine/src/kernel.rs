//! Kernels: WebAssembly functions and WASI commands, as pure functions of their arguments.
//!
//! A module is rewritten to count its work and to hide the bits of its NaNs (`instrument`), compiled once a process
//! (`module`) and checked against its declaration (`interface`). A `call` runs it in a `sandbox`, whose whole world is
//! the memory of `wasi`.

mod call;
mod instrument;
mod interface;
mod module;
mod sandbox;
mod wasi;

use std::sync::Arc;

use bytes::Bytes;
use interface::Kernel;
use language::{Diagnostic, Diagnostics, Program, Value};

use crate::host::{ExternError, Externs, Meter};

/// The largest module.
pub const MAX_MODULE_BYTES: usize = 64 << 20;

/// What one call may use. Results depend on them, so every peer of a job has the same: the defaults.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: usize,
    pub printed_bytes: usize,
    /// Over all the files that it writes.
    pub file_bytes: usize,
    /// Files and directories that it makes.
    pub files: usize,
    pub instructions: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            memory_bytes: 2 << 30,
            printed_bytes: 128 << 20,
            file_bytes: 512 << 20,
            files: 100_000,
            instructions: 1 << 52,
        }
    }
}

/// The compiled kernels of a program, which threads share.
#[derive(Clone, Default)]
pub struct Kernels {
    kernels: Arc<[Kernel]>,
    limits: Limits,
}

impl Kernels {
    /// Compiles `modules`, one for each `extern` of `program`, and checks them against their declarations.
    pub fn load(program: &Program, modules: &[Bytes]) -> Result<Self, Diagnostics> {
        let (mut kernels, mut errors) = (Vec::new(), Vec::new());
        for (index, declared) in program.externs.iter().enumerate() {
            match Kernel::load(declared, modules.get(index).map_or(&[], |bytes| bytes)) {
                Ok(kernel) => kernels.push(kernel),
                Err(Unfit { problem, help }) => {
                    errors.push(Diagnostic::error(declared.span, format!("{} {problem}", declared.path)).help(help))
                }
            }
        }
        if !errors.is_empty() {
            return Err(Diagnostics::new(&program.source_name, &program.source, errors));
        }
        Ok(Kernels { kernels: kernels.into(), limits: Limits::default() })
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Kernels { limits, ..self }
    }

    /// What one thread calls them through.
    pub fn externs(&self) -> Box<dyn Externs> {
        Box::new(Runner { kept: self.kernels.iter().map(|_| None).collect(), kernels: self.clone() })
    }
}

/// Why a module cannot serve.
#[derive(Clone, Debug)]
struct Unfit {
    /// Follows the module's path in a sentence.
    problem: String,
    help: String,
}

impl Unfit {
    fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Unfit { problem: problem.into(), help: help.into() }
    }
}

struct Runner {
    kernels: Kernels,
    /// The instances of functions that change nothing, which serve call after call.
    kept: Vec<Option<call::Ready>>,
}

impl Externs for Runner {
    fn call(&mut self, index: usize, arguments: &[Value], meter: &mut dyn Meter) -> Result<Value, ExternError> {
        let (kernel, limits) = (&self.kernels.kernels[index], self.kernels.limits);
        let outcome = sandbox::enter(kernel.module.flavour, meter, || match &kernel.function {
            Some(function) => call::function(kernel, function, arguments, limits, &mut self.kept[index]),
            None => call::command(kernel, arguments, limits),
        });
        outcome.map_err(|error| match error {
            ExternError::Failed(why) => ExternError::Failed(format!("the kernel `{}` {why}", kernel.name)),
            other => other,
        })
    }
}
