//! HOCL text to a checked program, with its values and diagnostics.
