//! A seam for test rigs, which use it to make a real node lie.

use model::BlobHash;
use protocol::Assignment;

pub trait Tap: Send + Sync {
    /// Called on the worker's thread, before a step's outputs are stored. It may block.
    fn step_ended(&self, _: &Assignment, _: &engine::Job, _: &mut engine::Outcome) {}

    /// Whether the node gives this blob to a member that asks.
    fn serves(&self, _: BlobHash) -> bool {
        true
    }
}
