//! Brownian's grid protocols as state machines with no I/O.

pub mod capture;
