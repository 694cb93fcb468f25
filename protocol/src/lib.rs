//! Brownian's grid protocols as state machines with no I/O.
