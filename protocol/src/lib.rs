//! Brownian's grid protocols as state machines with no I/O.
//!
//! A [`Member`] is one machine's part in all its jobs. Its host feeds it [`Event`]s with the time, and performs the
//! [`Action`]s that come out. Bucket bytes never pass through it: it names them by hash.
//!
//! | Module | Its one job |
//! |---|---|
//! | `entry`, `projection`, `ledger` | what may be written in a job's ledger, what that adds up to, and one member's copy |
//! | `base` | sending a ledger's base in parts |
//! | `job` | following and keeping the ledger, choosing and running steps, getting blobs, checking, steering |
//! | [`capture`], [`deal`] | keeping members from working on the same buckets |
//! | `obstacle`, `window` | why a member cannot work; how fast bulk data is asked for |
//! | [`tiers`], `pool`, `attachment`, `task` | workers that take steps from a full member: its side, theirs, and their messages |
//! | `member`, `world` | sharing one machine and its view of the grid among jobs |
//! | `host`, `wire`, `record`, `status` | what crosses to the host, the network, the disk and the user |

mod attachment;
mod base;
pub mod capture;
pub mod deal;
mod entry;
mod host;
mod job;
mod ledger;
mod member;
mod obstacle;
mod pace;
mod pool;
mod projection;
mod record;
mod status;
mod task;
pub mod tiers;
mod window;
mod wire;
mod world;

pub use base::{BaseCursor, BasePart};
pub use entry::{Delegate, Entry, EntryId, Order, Report, Seat, Signable, Signed, Statement};
pub use host::{
    Action, Assignment, Capacity, Clearance, Command, Event, FetchOutcome, Limits, Native, Refusal, Reply, StepOutcome,
    Token, Trust,
};
pub use job::{checked_share, is_disk_low};
pub use member::Member;
pub use obstacle::Obstacle;
pub use projection::{Projection, Snapshot};
pub use record::{Archive, Record, RecordKey, Remains};
pub use status::{Contribution, JobState, JobStatus, StepRecord, StepUnderWay, Traffic};
pub use task::{Offer, Task, TaskId, TaskResult, Testimony};
pub use window::Window;
pub use wire::{
    Ask, Claim, DecodeError, Ending, Gossip, Headway, Hold, Lending, Link, Page, Pull, Reason, Request, Response,
    SyncAsk, VERSION as WIRE_VERSION,
};
