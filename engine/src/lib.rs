//! Reacts a chemical solution to inertia or to a budget.

mod batch;
mod eval;
mod host;
mod machine;
mod reactor;
mod scalar;
mod shape;

pub use batch::{Batch, DecodeError, decode_value, encode_value};
pub use eval::MAX_CALL_DEPTH;
pub use host::{ExternError, Externs, Failure, Halt, Host, Meter, Poll, Unattended};
pub use machine::{Compiled, Machine};
pub use reactor::{Options, Reaction, Reactor, Stop, Tally};
