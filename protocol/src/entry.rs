//! What may be written in a job's ledger, and who may sign it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use model::trust::{Rights, Signature};
use model::{BucketId, JobId, JobSpec, Meta, PeerId, Position, Receipt, ReceiptId, Seal, StepKind, canonical_bytes};
use serde::{Deserialize, Serialize};

use crate::{JobState, Limits, Obstacle, Traffic, Trust};

const ENTRY_PURPOSE: &str = "brownian ledger entry 1";
/// The most members that are named as having a copy of one bucket.
pub(crate) const MOST_PLACES: usize = 6;

/// A statement that names its own signer.
pub trait Signable: Serialize {
    const PURPOSE: &'static str;
    fn signer(&self) -> PeerId;
}

impl Signable for Seal {
    const PURPOSE: &'static str = "brownian seal 1";
    fn signer(&self) -> PeerId {
        self.authority.keeper
    }
}

impl Signable for Arc<JobSpec> {
    const PURPOSE: &'static str = "brownian job 1";
    fn signer(&self) -> PeerId {
        self.submitter
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed<T> {
    pub body: T,
    pub signature: Signature,
}

impl<T: Signable> Signed<T> {
    pub fn new(body: T, trust: &dyn Trust) -> Self {
        Self { signature: trust.sign(T::PURPOSE, &canonical_bytes(&body)), body }
    }

    pub fn verifies(&self, trust: &dyn Trust) -> bool {
        trust.verifies(&self.signature, &self.body.signer(), T::PURPOSE, &canonical_bytes(&self.body))
    }
}

impl<T> Deref for Signed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntryId(#[serde(with = "serde_bytes")] pub [u8; 20]);

impl EntryId {
    pub(crate) fn of(content: &impl Serialize) -> Self {
        let mut id = [0; 20];
        blake3::Hasher::new().update(&canonical_bytes(content)).finalize_xof().fill(&mut id);
        Self(id)
    }
}

/// A receipt, with what its maker has to say about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub receipt: Arc<Receipt>,
    #[serde(default, skip_serializing_if = "model::is_default")]
    pub run: u32,
    /// The inputs that a hand-on may have moved since they were made, as the step saw them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<Meta>,
    /// The signer, then the members that it asks to copy the outputs.
    pub places: Arc<[PeerId]>,
    /// The maker is not trusted and nobody has confirmed the step, so it may be checked later.
    #[serde(default, skip_serializing_if = "model::is_default")]
    pub doubted: bool,
    /// From the step's start to its end, including any time for which it was suspended.
    pub millis: u64,
    #[serde(default, skip_serializing_if = "model::is_default")]
    pub cpu_millis: u64,
    /// The maker's, since its last report.
    pub traffic: Traffic,
    /// The attached worker that took the step, unless the entry's signer did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegate: Option<Delegate>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delegate {
    pub worker: PeerId,
    /// Of the worker's [`Testimony`](crate::Testimony).
    pub signature: Signature,
    /// The second machine that came to the same receipt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmed_by: Option<PeerId>,
}

/// The submitter's steering. Orders are numbered, and each applies once, in turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Inject(Arc<Receipt>),
    Close,
    Cancel,
    /// The limits are totals.
    Resume(Limits),
}

/// A member's part in a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub threads: u32,
    /// It may seal, check, and count as a copy.
    pub keeps: bool,
    /// See [`Lending::memory`](crate::Lending::memory).
    #[serde(default, skip_serializing_if = "model::is_default")]
    pub memory: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Statement {
    Step(Report),
    Order(u64, Order),
    /// Members came, changed or left.
    Seats(Vec<(PeerId, Option<Seat>)>),
    /// The signer has these buckets on disk, and perhaps the package with the first solution.
    Copied {
        buckets: Vec<BucketId>,
        package: bool,
    },
    /// The submitter holds every bucket that was live there.
    Checkpoint(Position),
    /// The submitter has been upgraded, and from here on the job's steps are taken by this version of the engine.
    Engine(u32),
    /// What is in the signer's way, if anything still is.
    Obstacle(Option<Obstacle>),
    /// A limit was reached.
    Halt(JobState),
    /// A member that could revoke the submitter has cancelled this run of the job.
    Cancel {
        run: u32,
    },
    /// This receipt is to be checked.
    Audit(ReceiptId),
    /// The signer replayed a receipt, and got the same.
    Upheld {
        receipt: ReceiptId,
        maker: PeerId,
        work: u64,
    },
    /// It got another, or the step can never be replayed. A maker who was not trusted is banned.
    Refuted {
        receipt: ReceiptId,
        maker: PeerId,
        ban: bool,
    },
    /// The signer replayed a step, and this stranger had returned another receipt. No such receipt is in the ledger.
    Banned(PeerId),
    /// The signer reacted the result, which [`Projection::fingerprint`](crate::Projection::fingerprint) names, once more.
    Probed {
        result: EntryId,
        inert: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    signer: PeerId,
    #[serde(rename = "deed")]
    statement: Statement,
    signature: Signature,
    #[serde(skip)]
    id: OnceLock<EntryId>,
    #[serde(skip)]
    receipt_id: OnceLock<ReceiptId>,
}

impl Entry {
    pub fn new(job: JobId, signer: PeerId, statement: Statement, trust: &dyn Trust) -> Arc<Self> {
        let id = EntryId::of(&(signer, &statement));
        let signature = trust.sign(ENTRY_PURPOSE, &[job.0, id.0].concat());
        Arc::new(Self { signer, statement, signature, id: id.into(), receipt_id: OnceLock::new() })
    }

    pub fn id(&self) -> EntryId {
        *self.id.get_or_init(|| EntryId::of(&(self.signer, &self.statement)))
    }

    pub fn signer(&self) -> PeerId {
        self.signer
    }

    /// Who took the step, or else who signed the entry.
    pub fn maker(&self) -> PeerId {
        self.report().and_then(|report| report.delegate).map_or(self.signer, |delegate| delegate.worker)
    }

    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    pub fn report(&self) -> Option<&Report> {
        match &self.statement {
            Statement::Step(report) => Some(report),
            _ => None,
        }
    }

    /// The run of the job that the entry is for, unless it holds for any.
    pub(crate) fn run(&self) -> Option<u32> {
        match self.statement {
            Statement::Step(Report { run, .. }) | Statement::Cancel { run } => Some(run),
            _ => None,
        }
    }

    /// The receipt of a step or an injection.
    pub fn receipt(&self) -> Option<(ReceiptId, &Arc<Receipt>)> {
        match &self.statement {
            Statement::Step(Report { receipt, .. }) | Statement::Order(_, Order::Inject(receipt)) => {
                Some((*self.receipt_id.get_or_init(|| receipt.id()), receipt))
            }
            _ => None,
        }
    }

    /// A bound on its encoded size, near enough to keep messages within their limits.
    pub(crate) fn weight(&self) -> usize {
        let items = match &self.statement {
            Statement::Seats(seats) => seats.len() * 64,
            Statement::Copied { buckets, .. } => buckets.len() * 32,
            _ => self.receipt().map_or(0, |(_, receipt)| {
                let made = receipt.made.iter().map(|made| &made.description);
                let outputs = made.map(|made| {
                    256 + made.summary.0.len() * 128 + made.marks.as_ref().map_or(0, |marks| marks.met.len() * 9)
                });
                receipt.step.spent.len() * 32
                    + (receipt.tally.rules.len() + receipt.step.plan.read.len()) * 96
                    + outputs.sum::<usize>()
            }),
        };
        1000 + items + self.report().map_or(0, |report| report.moved.len() * 1024)
    }

    /// Whether another member may offer this: its signer has the right to say it.
    pub(crate) fn is_allowed(&self, spec: &JobSpec, trust: &dyn Trust) -> bool {
        let clearance = trust.clearance(&self.signer);
        let submits = self.signer == spec.submitter;
        let keeps = submits || (clearance.trusted && clearance.rights.contains(Rights::KEEP));
        match &self.statement {
            Statement::Step(report) => {
                (keeps || (clearance.trusted && clearance.rights.contains(Rights::WORK)))
                    && report.places.len() <= MOST_PLACES
                    && report.places.first() == Some(&self.signer)
                    && report.receipt.step.keep_going == spec.options.keep_going
                    && !matches!(report.receipt.step.plan.kind, StepKind::Inject { .. })
            }
            Statement::Order(..) | Statement::Checkpoint(_) | Statement::Engine(_) => submits,
            Statement::Obstacle(obstacle) => {
                clearance.rights != Rights::NONE && obstacle.as_ref().is_none_or(Obstacle::is_well_formed)
            }
            Statement::Cancel { .. } => trust.may_revoke(&self.signer, &spec.submitter),
            Statement::Audit(_) => clearance.rights != Rights::NONE,
            Statement::Copied { .. } | Statement::Upheld { .. } | Statement::Probed { .. } => keeps,
            Statement::Refuted { .. } | Statement::Banned(_) => submits || clearance.trusted,
            // A keeper writes these itself.
            Statement::Seats(_) | Statement::Halt(_) => false,
        }
    }

    pub(crate) fn verifies(&self, job: JobId, trust: &dyn Trust) -> bool {
        trust.verifies(&self.signature, &self.signer, ENTRY_PURPOSE, &[job.0, self.id().0].concat())
            && self.report().and_then(|report| report.delegate).zip(self.receipt()).is_none_or(
                |(delegate, (receipt, _))| {
                    let Delegate { worker, signature, .. } = delegate;
                    Signed { body: crate::Testimony { worker, job, receipt }, signature }.verifies(trust)
                },
            )
    }
}
