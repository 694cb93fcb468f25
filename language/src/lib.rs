//! HOCL text to a checked program, with its values and diagnostics.

pub mod ir;
pub mod value;
