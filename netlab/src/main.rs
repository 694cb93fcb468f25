//! Brownian's seeded simulator, network scenarios and benchmarks.
fn main() {}
