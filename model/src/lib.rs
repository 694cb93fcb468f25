//! Brownian's plain data, and the planner that says what must meet.
//!
//! A job's molecules lie in immutable buckets, each described by a [`Meta`]. A [`Step`] spends some buckets and makes
//! others, and its [`Receipt`] says which. A [`State`] is the set of live buckets after some receipts. From it alone,
//! [`State::tasks`] says which steps are worth taking and [`State::is_inert`] whether any is left.

mod bucket;
mod file;
mod id;
mod job;
mod planner;
mod profile;
mod receipt;
mod seal;
mod state;
pub mod trust;

pub use bucket::{Description, Fill, Home, Made, Marks, Meta, Role, Summary};
pub use file::{FileRef, attach_files, attached_files, split_attached};
pub use id::{BadId, BlobHash, BucketId, JobId, PeerId, ReceiptId, RuleId, SlotId, SolutionId};
pub use job::{Blob, JobOptions, JobSpec, Needs, platform};
pub use planner::{Demand, FreeWork, Task};
pub use profile::{HandsOn, Order, Profile, RuleProfile, Slot, Spread};
pub use receipt::{CallRecord, Cut, Failure, Partner, Plan, Receipt, RuleTally, Step, StepKind, Tally};
pub use seal::{Authority, Position, Seal};
pub use state::{Applied, Rejection, State};

/// The one encoding of everything that is hashed or signed.
pub fn canonical_bytes<T: serde::Serialize>(value: &T) -> Vec<u8> {
    cbor4ii::serde::to_vec(Vec::new(), value).expect("plain data always encodes into memory")
}

/// Fields that have their default are left out, since every member hears every receipt several times over.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
