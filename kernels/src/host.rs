//! What a kernel asks of whoever calls it.

use language::Value;
use model::CallRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    Continue,
    Abandon,
}

/// Why a kernel gave no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExternError {
    /// The [`Meter`] said so.
    Abandoned,
    /// This machine's trouble, which is no error of the job.
    OutOfMemory,
    /// Any other trouble of this machine, such as a missing file or a full disk.
    Host(String),
    Failed(String),
}

impl From<std::io::Error> for ExternError {
    fn from(error: std::io::Error) -> Self {
        Self::Host(error.to_string())
    }
}

/// Takes a kernel's work, and polls the host when that is due. It may block, to pause the call.
pub trait Meter {
    fn spend(&mut self, work: u64) -> Poll;

    /// The bytes that this machine lends.
    fn memory_cap(&self) -> usize {
        usize::MAX
    }
}

/// How the calls of one step treat what differs between machines.
#[derive(Clone, Debug, Default)]
pub struct StepTerms {
    /// For a replay, the records of the first run. They stand in for the clock and for that machine's caps.
    pub replay: Option<Vec<CallRecord>>,
    /// Whether no other machine lends more. A command that outgrows this one then fails, as if at its own limit.
    pub last_resort: bool,
    /// The bytes that one call may write to this machine's disk.
    pub disk_cap: Option<u64>,
}

/// Runs a program's kernels. The value and the work spent depend on the arguments and the step's records alone.
pub trait Externs {
    /// `index` is the kernel's place in `Program::externs`.
    fn call(&mut self, index: usize, arguments: &[Value], meter: &mut dyn Meter) -> Result<Value, ExternError>;

    fn begin_step(&mut self, terms: StepTerms);

    /// What a replay of the step needs to know about its calls.
    fn end_step(&mut self) -> Vec<CallRecord>;
}
