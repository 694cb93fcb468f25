//! What the engine asks of its caller, and how an evaluation can end early.

pub use kernels::Poll;
pub(crate) use kernels::{ExternError, Externs, Meter};
use language::ir::Span;
use language::value::Value;

/// Is asked about once a millisecond whether to go on, and may block to pause the work.
pub trait Host {
    fn poll(&mut self, work: u64) -> Poll;

    /// The bytes that evaluating a constant or a first solution may take.
    fn memory_cap(&self) -> usize {
        usize::MAX
    }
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
    #[error("the evaluation needs more memory than this machine lends")]
    OutOfMemory,
    #[error(transparent)]
    Failed(Failure),
    /// This machine's trouble, such as a full disk.
    #[error("{0}")]
    Host(String),
}
