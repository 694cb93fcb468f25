//! Tests of the crate's public interface.

mod cases;
mod diagnostics;
mod fuzz;
mod inputs;
mod operations;
mod outputs;
mod tables;
