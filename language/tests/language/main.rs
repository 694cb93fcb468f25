//! Tests of the crate's public interface.

mod cases;
mod inputs;
mod outputs;
