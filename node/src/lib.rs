//! A volunteer computing grid with no server, programmed in chemical rules.
//!
//! [`main`] is the `brownian` command. A [`daemon`] is a running node, and [`control`] is how commands reach it.

mod cli;
pub mod control;
pub mod daemon;
mod huge_pages;

pub use cli::main;
