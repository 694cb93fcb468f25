//! HOCL text to a checked program, with its values and diagnostics.
//!
//! [`compile`] parses a text (`syntax`), resolves its names into an [`ir::Program`] (`lower`) and looks for rules that
//! will stay silent (`warnings`). [`ops`] and [`builtin`] say what operators and built-ins do to a [`Value`].
//! [`input`] reads parameters and files into values, and [`output`] writes results.

pub mod builtin;
mod compile;
mod diagnostic;
pub mod input;
pub mod ir;
mod lower;
pub mod number;
pub mod ops;
pub mod output;
mod sources;
mod syntax;
pub mod value;
mod warnings;

pub use compile::{
    Compiled, MAX_PROGRAM_BYTES, Query, compile, compile_file, compile_items, compile_pattern, read_program,
};
pub use diagnostic::{Diagnostic, Diagnostics, Severity, file_of, locate};
pub use ir::Program;
pub use syntax::MAX_NESTING;
pub use value::{Value, with_stack};
pub use warnings::float_sums;
