//! Programs cut into buckets and run through the planner, in random interleavings and on threads.

mod interleaving;
mod pinned;
mod plans;
mod programs;
mod threads;
