//! What the engine asks of its caller, and how an evaluation can end early.

use language::ir::Span;
use language::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    Continue,
    Abandon,
}

/// Is asked about once a millisecond whether to go on, and may block to pause the work.
pub trait Host {
    fn poll(&mut self, work: u64) -> Poll;
}

impl<F: FnMut(u64) -> Poll> Host for F {
    fn poll(&mut self, work: u64) -> Poll {
        self(work)
    }
}

/// A host that never abandons.
pub struct Unattended;

impl Host for Unattended {
    fn poll(&mut self, _work: u64) -> Poll {
        Poll::Continue
    }
}

/// An error of the program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The rule that was reacting, as its place in `Program::rules`.
    pub rule: Option<usize>,
    pub span: Span,
    pub message: String,
    pub molecules: Vec<Value>,
}

/// Why an evaluation gave no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("the evaluation was abandoned")]
    Abandoned,
    #[error(transparent)]
    Failed(Failure),
}

/// Why a kernel gave no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExternError {
    /// The [`Meter`] said so.
    Abandoned,
    /// This machine's trouble, which is no error of the job.
    OutOfMemory,
    Failed(String),
}

/// Takes a kernel's work, and polls the host when that is due.
pub trait Meter {
    fn spend(&mut self, work: u64) -> Poll;

    /// The bytes that this machine lends.
    fn memory_cap(&self) -> usize {
        usize::MAX
    }
}

/// Runs a program's kernels. The value and the work spent must depend on the arguments alone.
pub trait Externs {
    /// `index` is the kernel's place in `Program::externs`.
    fn call(&mut self, index: usize, arguments: &[Value], meter: &mut dyn Meter) -> Result<Value, ExternError>;
}
