//! What a full member and the workers attached to it say to each other. See [`tiers`](crate::tiers).

use std::sync::Arc;

use model::{JobId, JobSpec, Meta, PeerId, Receipt, ReceiptId, Step};
use serde::{Deserialize, Serialize};

use crate::{Capacity, Obstacle, Signable, Signed};

/// Drawn at random, so that it tells a worker nothing about other tasks.
pub type TaskId = u64;

/// What a worker lends, and the tasks that it has. It is sent when that changes, and now and then while tasks run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// A number that is drawn when the worker starts, and the count of its offers since, by which a late one is known.
    pub serial: (u64, u64),
    pub capacity: Capacity,
    pub engine: u32,
    pub platform: String,
    pub tasks: Vec<TaskId>,
}

/// A step for an attached worker, with all that the worker is told of the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    /// The job without its first solution.
    pub spec: Arc<JobSpec>,
    pub step: Step,
    /// The shared bucket, then the inputs.
    pub metas: Vec<Meta>,
    /// The step is another worker's, to be taken again exactly. That worker's receipt is never shown, so the only way
    /// to return the same one is to do the work.
    pub is_confirmation: bool,
    pub max_reactions: Option<u64>,
    /// How often the worker should show that it still has the task.
    pub report_millis: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskResult {
    /// With the milliseconds of processor time that the step took.
    Finished(Arc<Receipt>, Box<Signed<Testimony>>, u64),
    /// The engine refused the inputs as malformed.
    Invalid,
    /// What kept the worker from the step, unless it merely gave the step back.
    Undone(Option<Obstacle>),
}

/// A worker's word that it took a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Testimony {
    pub worker: PeerId,
    pub job: JobId,
    pub receipt: ReceiptId,
}

impl Signable for Testimony {
    const PURPOSE: &'static str = "brownian testimony 1";
    fn signer(&self) -> PeerId {
        self.worker
    }
}
