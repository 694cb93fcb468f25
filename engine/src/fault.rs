//! Why an evaluation stopped.

use language::ir::Span;
use language::ops::{ErrorKind, MAX_ELEMENTS, OpError};
use language::value::{MAX_DEPTH, MAX_WEIGHT, Value};

use crate::host::{ExternError, Failure, Halt};

pub(crate) type Outcome<T> = Result<T, Box<Fault>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// Makes a condition false, unless it comes out of a call.
    WrongType,
    Error,
    Abandoned,
    OutOfMemory,
    /// Any other trouble of this machine, which the message names.
    Host,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub span: Span,
    pub message: String,
}

impl Fault {
    #[cold]
    pub fn error(span: Span, message: String) -> Box<Self> {
        Box::new(Self { kind: FaultKind::Error, span, message })
    }

    #[cold]
    pub fn wrong_type(span: Span, message: String) -> Box<Self> {
        Box::new(Self { kind: FaultKind::WrongType, span, message })
    }

    #[cold]
    pub fn interruption(kind: FaultKind) -> Box<Self> {
        Box::new(Self { kind, span: Span::default(), message: "there is not enough memory".into() })
    }

    #[cold]
    pub fn from_operator(error: OpError, span: Span) -> Box<Self> {
        match error.kind {
            ErrorKind::WrongType => Self::wrong_type(span, error.message),
            ErrorKind::Other => Self::error(span, error.message),
            ErrorKind::Host => Box::new(Self { kind: FaultKind::Host, span, message: error.message }),
        }
    }

    pub fn from_extern(error: ExternError, span: Span) -> Box<Self> {
        match error {
            ExternError::Abandoned => Self::interruption(FaultKind::Abandoned),
            ExternError::OutOfMemory => Self::interruption(FaultKind::OutOfMemory),
            ExternError::Host(message) => Box::new(Self { kind: FaultKind::Host, span, message }),
            ExternError::Failed(message) => Self::error(span, message),
        }
    }

    #[cold]
    pub fn out_of_memory() -> Box<Self> {
        Self::interruption(FaultKind::OutOfMemory)
    }

    pub fn of_host(message: &str) -> Box<Self> {
        Box::new(Self { kind: FaultKind::Host, span: Span::default(), message: message.into() })
    }

    pub fn too_many(span: Span) -> Box<Self> {
        Self::error(span, format!("a list or solution may hold at most {MAX_ELEMENTS} elements"))
    }

    pub fn not_a_number(span: Span) -> Box<Self> {
        Self::error(span, "a NaN cannot be released into a solution".into())
    }

    pub fn too_deep(span: Span) -> Box<Self> {
        Self::error(span, format!("values may nest at most {MAX_DEPTH} deep; use a list"))
    }

    pub fn mismatch(span: Span, value: &Value) -> Box<Self> {
        Self::error(span, format!("{} does not match this pattern", language::ops::brief(value)))
    }

    /// Passes on a value that was just built, if it is within the limits.
    #[inline]
    pub fn check_limits(value: Value, span: Span) -> Outcome<Value> {
        match value.traits() {
            traits if traits.within_limits() => Ok(value),
            traits if traits.depth > MAX_DEPTH => Err(Self::too_deep(span)),
            _ => Err(Self::error(span, format!("a value may hold at most {MAX_WEIGHT} others"))),
        }
    }

    /// Whether the host stopped the work, so that the program has not failed.
    pub fn interrupts(&self) -> bool {
        matches!(self.kind, FaultKind::Abandoned | FaultKind::OutOfMemory | FaultKind::Host)
    }

    /// The fault as it leaves a function or a constant, where a wrong type is an error like any other.
    pub fn hardened(mut self: Box<Self>) -> Box<Self> {
        if self.kind == FaultKind::WrongType {
            self.kind = FaultKind::Error;
        }
        self
    }

    pub fn into_failure(self, rule: Option<usize>, molecules: Vec<Value>) -> Failure {
        Failure { rule, span: self.span, message: self.message, molecules }
    }

    pub fn into_halt(self) -> Halt {
        match self.kind {
            FaultKind::Host => Halt::Host(self.message),
            FaultKind::OutOfMemory => Halt::OutOfMemory,
            _ if self.interrupts() => Halt::Abandoned,
            _ => Halt::Failed(self.into_failure(None, Vec::new())),
        }
    }
}
