//! Reacts a chemical solution to inertia or to a budget.
//!
//! A [`Machine`] evaluates expressions, and a [`Reactor`] matches rules against a [`Batch`] of molecules. On top of
//! them, a [`Draft`] becomes a [`Job`], whose steps a [`Worker`] takes, on this machine's threads or on a grid.

mod analysis;
mod batch;
mod compile;
mod cost;
mod fault;
mod host;
mod ir;
mod job;
mod local;
mod machine;
mod reactor;
mod shape;
mod step;
mod survey;
mod vm;

pub use analysis::{RuleSpread, explain_spread};
pub use batch::{Batch, DecodeError, decode_value, encode_value};
pub use host::{Failure, Halt, Host, Poll, Unattended};
pub use job::{Draft, Job, Prepared, Trouble, VERSION};
pub use local::{Ending, Finished};
pub use machine::{Compiled, Machine};
pub use reactor::{Options, Reaction, Reactor, Stop, Tally};
pub use step::{Contents, Input, Outcome, Progress, Supervisor, Verdict, Worker};
pub use vm::{Compilation, MAX_CALL_DEPTH};
