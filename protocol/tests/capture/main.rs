//! The capture protocol on a few simulated peers: scripted exchanges, then every interleaving.

mod exchanges;
mod model_check;
mod strategy;
mod world;
