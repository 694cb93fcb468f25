//! A naive HOCL reducer and a program generator, to check the engine and the ledger against.
//!
//! The [`Reducer`] tries every combination of molecules, copies freely and remembers nothing, not even that a solution
//! is inert. It shares values, operators and built-ins with the engine, and no evaluation or matching. [`Replay`] checks
//! a log of reactions with it, and [`generate`] makes programs that always end.

mod arithmetic;
mod evaluate;
mod generate;
mod matching;
mod reduce;
mod replay;

use std::cell::{Cell, RefCell};

pub use generate::{Sample, generate, generate_sized};
use language::ops::OpError;
use language::{Program, Value};
pub use replay::{Illegal, Replay};

/// Why the reducer has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// An operator or built-in got a value of the wrong type.
    #[error("{0}")]
    WrongType(String),
    #[error("{0}")]
    Failed(String),
    /// The program may never end.
    #[error("the reference reducer gave up")]
    Exhausted,
}

impl From<OpError> for Fault {
    fn from(error: OpError) -> Self {
        if error.is_wrong_type() { Fault::WrongType(error.message) } else { Fault::Failed(error.message) }
    }
}

/// Runs a program that calls no kernel.
pub struct Reducer<'p> {
    program: &'p Program,
    constants: RefCell<Vec<Option<Value>>>,
    /// The function calls and reactions that are left before it gives up.
    fuel: Cell<u64>,
    depth: Cell<u32>,
}

impl<'p> Reducer<'p> {
    pub fn new(program: &'p Program) -> Self {
        Self::with_fuel(program, 100_000_000)
    }

    /// A reducer that gives up after this many function calls and reactions.
    pub fn with_fuel(program: &'p Program, fuel: u64) -> Self {
        Reducer {
            program,
            constants: RefCell::new(vec![None; program.constants.len()]),
            fuel: fuel.into(),
            depth: 0.into(),
        }
    }

    /// Gives a parameter or an input its value.
    pub fn set_constant(&self, index: usize, value: Value) {
        self.constants.borrow_mut()[index] = Some(value);
    }

    fn burn(&self) -> Result<(), Fault> {
        self.fuel.set(self.fuel.get().checked_sub(1).ok_or(Fault::Exhausted)?);
        Ok(())
    }
}
