//! A volunteer computing grid with no server, programmed in chemical rules.
pub mod control;
pub mod daemon;
