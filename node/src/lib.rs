//! A volunteer computing grid with no server, programmed in chemical rules.
//!
//! [`main`] is the `brownian` command. A [`daemon`] is a running node, and [`control`] is how commands reach it.
//! `guest` makes a node give way to the owner of its machine, and `dashboard` is the page that it serves.

mod cli;
pub mod control;
pub mod daemon;
mod dashboard;
mod guest;
mod huge_pages;

pub use cli::main;
