//! The live buckets of a job, and the one rule by which a receipt changes them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    BucketId, Description, Failure, Home, JobSpec, Made, Meta, Partner, Profile, Receipt, ReceiptId, Role, SolutionId,
    Step, StepKind, Tally,
};

/// A step that read an older version of the shared bucket than this is void.
const VERSIONS_KEPT: usize = 256;

/// Why a receipt does not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("bucket {0} is spent, or not made yet")]
    NotLive(BucketId),
    #[error("shared bucket {0} is not among its solution's latest versions")]
    UnknownShared(BucketId),
    #[error("it read a shared bucket that is too old")]
    Stale,
    #[error("bucket {0} was made under a newer shared bucket than the step read")]
    NewerInput(BucketId),
    #[error("it was injected before")]
    Repeated,
    #[error("it is malformed: {0}")]
    Malformed(&'static str),
}

/// What applying a receipt changed. A shared bucket that was replaced counts as spent, as do carried buckets that
/// were dropped. `spent` has each bucket as the step saw it, which is what a replay needs.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub spent: Vec<Meta>,
    pub made: Vec<Meta>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Versions {
    version: u32,
    /// The latest shared buckets, newest first.
    shared: VecDeque<BucketId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    profile: Arc<Profile>,
    live: BTreeMap<BucketId, Meta>,
    #[serde(rename = "chains")]
    versions: BTreeMap<SolutionId, Versions>,
    injected: BTreeSet<u64>,
    tally: Tally,
    failure: Option<Failure>,
}

impl State {
    pub fn new(spec: &JobSpec) -> Result<Self, Rejection> {
        if check_outputs(&spec.first)? != 1 {
            return Err(Rejection::Malformed("the first solution needs one shared bucket"));
        }
        let mut state = Self {
            profile: spec.profile.clone(),
            live: BTreeMap::new(),
            versions: BTreeMap::new(),
            injected: BTreeSet::new(),
            tally: Tally::default(),
            failure: None,
        };
        state.admit(Self::first_metas(spec));
        Ok(state)
    }

    /// The buckets of a job's first solution.
    pub fn first_metas(spec: &JobSpec) -> Vec<Meta> {
        (0..).map_while(|index| Self::first_meta(spec, index)).collect()
    }

    /// One of [`Self::first_metas`].
    pub fn first_meta(spec: &JobSpec, index: u32) -> Option<Meta> {
        name_output(BucketId { step: ReceiptId::default(), index }, SolutionId::ROOT, 0, &spec.first)
    }

    /// The buckets that a receipt makes, whether or not it applies.
    pub fn metas_made_by(id: ReceiptId, receipt: &Receipt) -> Vec<Meta> {
        let version = version_after(receipt);
        let name = |index| name_output(BucketId { step: id, index }, receipt.step.solution, version, &receipt.made);
        (0..).map_while(name).collect()
    }

    /// One of [`Self::metas_made_by`], where `receipt` is that of the bucket's step.
    pub fn meta_made_by(bucket: BucketId, receipt: &Receipt) -> Option<Meta> {
        name_output(bucket, receipt.step.solution, version_after(receipt), &receipt.made)
    }

    pub fn profile(&self) -> &Arc<Profile> {
        &self.profile
    }

    /// Every live bucket, by id. Once the job is inert they are its result.
    pub fn live(&self) -> impl ExactSizeIterator<Item = &Meta> + Clone {
        self.live.values()
    }

    pub fn get(&self, id: BucketId) -> Option<&Meta> {
        self.live.get(&id)
    }

    /// A solution's current shared bucket.
    pub fn shared(&self, solution: SolutionId) -> Option<&Meta> {
        self.get(*self.versions.get(&solution)?.shared.front()?)
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// The first error among the receipts applied.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Lets a failed job be tried again.
    pub fn forget_failure(&mut self) {
        self.failure = None;
    }

    fn has_injected(&self, nonce: u64) -> bool {
        self.injected.contains(&nonce)
    }

    /// Applies a receipt whose id is `id`, or changes nothing.
    pub fn apply(&mut self, id: ReceiptId, receipt: &Receipt) -> Result<Applied, Rejection> {
        self.check(receipt)?;
        let step = &receipt.step;
        let replaced = receipt.writes_shared().then_some(&step.shared);
        let dropped = step.plan.carried.iter().filter(|_| receipt.carried_to.is_none());
        let spent = step.spent.iter().chain(replaced).chain(dropped).filter_map(|id| self.live.remove(id)).collect();
        match step.plan.kind {
            StepKind::Fold | StepKind::HandOn => drop(self.versions.remove(&SolutionId(step.spent.first().copied()))),
            StepKind::Inject { nonce } => drop(self.injected.insert(nonce)),
            _ => {}
        }
        let made = Self::metas_made_by(id, receipt);
        self.admit(made.clone());
        match receipt.carried_to {
            Some(Home::Own) => self.rehome(&step.plan.carried, step.solution),
            Some(Home::Inside(index)) => {
                self.rehome(&step.plan.carried, SolutionId(Some(BucketId { step: id, index })))
            }
            None => {}
        }
        self.tally.add(&receipt.tally);
        self.failure = self.failure.take().or_else(|| receipt.failure.clone());
        Ok(Applied { spent, made })
    }

    /// Whether a receipt applies.
    pub fn check(&self, receipt: &Receipt) -> Result<(), Rejection> {
        let step = &receipt.step;
        let writes = check_outputs(&receipt.made)?;
        let is_placeholder = |index: u32| {
            receipt.made.get(index as usize).is_some_and(|made| made.description.role == Role::Placeholder)
        };
        let homeless = matches!(receipt.carried_to, Some(Home::Inside(index)) if !is_placeholder(index));
        let may_carry = step.plan.kind == StepKind::HandOn || step.plan.carried.is_empty();
        ensure(may_carry && !homeless, Rejection::Malformed("it carries buckets to nowhere"))?;
        if let StepKind::Inject { nonce } = step.plan.kind {
            let plain =
                writes == 0 && step.inputs().next().is_none() && step.solution == SolutionId::ROOT && step.version == 0;
            ensure(plain, Rejection::Malformed("an injection only adds to the root solution"))?;
            return ensure(!self.has_injected(nonce), Rejection::Repeated);
        }
        ensure(writes <= 1, Rejection::Malformed("two shared buckets for one solution"))?;
        // A step that changes the shared bucket comes last among the steps of its version. A step that reads a partner
        // must come before whichever of them spends that partner. No step can do both.
        let may_write = writes == 0 || step.plan.read.is_empty();
        ensure(may_write, Rejection::Malformed("it reads a partner and changes the shared bucket"))?;
        self.check_step(step)?;
        let current = self.shared(step.solution).is_some_and(|shared| shared.id == step.shared);
        ensure(writes == 0 || current, Rejection::Stale)
    }

    /// Whether the receipt of this step would apply, if it left the shared bucket as it is.
    pub fn check_step(&self, step: &Step) -> Result<(), Rejection> {
        let spent = step.spent.iter().map(|&id| self.get(id).ok_or(Rejection::NotLive(id)));
        let spent = spent.collect::<Result<Vec<_>, _>>()?;
        let distinct = step.spent.iter().collect::<BTreeSet<_>>().len();
        ensure(distinct > 0 && distinct == spent.len(), Rejection::Malformed("it spends nothing, or a bucket twice"))?;

        let read = self.versions.get(&step.solution).and_then(|versions| {
            let age = versions.version.checked_sub(step.version)?;
            versions.shared.get(age as usize)
        });
        ensure(read == Some(&step.shared), Rejection::UnknownShared(step.shared))?;

        self.check_partners(step)?;

        let folds = matches!(step.plan.kind, StepKind::Fold | StepKind::HandOn);
        let inner = SolutionId(Some(spent[0].id));
        let (folded, own): (Vec<&Meta>, Vec<&Meta>) = spent.iter().partition(|meta| folds && meta.solution == inner);
        for (place, meta) in own.iter().enumerate() {
            let roles: &[Role] = if folds && place == 0 { &[Role::Placeholder] } else { &[Role::Free, Role::Inert] };
            let fitting = roles.contains(&meta.role) && (place == 0 || step.plan.kind != StepKind::Fold);
            ensure(fitting, Rejection::Malformed("it spends a bucket of the wrong role"))?;
            // A hand-on that has not applied yet may still bring the bucket here.
            ensure(meta.solution == step.solution, Rejection::NotLive(meta.id))?;
            ensure(meta.version <= step.version, Rejection::NewerInput(meta.id))?;
        }
        if folds { self.check_fold(inner, &folded, &step.plan.carried) } else { Ok(()) }
    }

    fn check_partners(&self, step: &Step) -> Result<(), Rejection> {
        let read = &step.plan.read;
        if read.is_empty() {
            return Ok(());
        }
        let distinct = || read.iter().map(|partner| partner.lineage).collect::<BTreeSet<_>>().len() == read.len();
        let fitting = step.plan.kind == StepKind::Meet && read.len() <= Partner::MOST && distinct();
        ensure(fitting, Rejection::Malformed("it reads a partner twice, or outside a meeting"))?;
        let stands = |partner: &Partner| {
            let mut live = self.get(partner.bucket).into_iter().chain(self.live());
            live.any(|meta| {
                partner.is(meta, step.version) && meta.solution == step.solution && !step.spent.contains(&meta.id)
            })
        };
        read.iter().find(|partner| !stands(partner)).map_or(Ok(()), |partner| Err(Rejection::NotLive(partner.bucket)))
    }

    fn check_fold(&self, inner: SolutionId, folded: &[&Meta], carried: &[BucketId]) -> Result<(), Rejection> {
        let mut named: Vec<_> = folded.iter().map(|meta| meta.id).chain(carried.iter().copied()).collect();
        for &id in carried {
            let meta = self.get(id).ok_or(Rejection::NotLive(id))?;
            let plain = meta.role != Role::Shared && !self.profile.holds_rule(&meta.summary);
            ensure(plain, Rejection::Malformed("it carries a rule"))?;
        }
        named.sort_unstable();
        let whole = self.live().filter(|meta| meta.solution == inner).map(|meta| meta.id).eq(named);
        ensure(whole && self.is_solution_inert(inner), Rejection::Malformed("it folds less than an inert solution"))
    }

    /// Moves buckets to a solution whose rules they have not met.
    fn rehome(&mut self, buckets: &[BucketId], solution: SolutionId) {
        let Some(shared) = self.shared(solution).cloned() else { return };
        for id in buckets {
            let Some(meta) = self.live.get_mut(id) else { continue };
            let reacts = self.profile.may_fire(&shared.summary, &meta.summary).next().is_some();
            let role = if reacts { Role::Free } else { Role::Inert };
            let description =
                Description { role, marks: None, cost: 0, rounds: 0, harms: false, ..Description::clone(meta) };
            *meta = Meta { id: *id, solution, version: shared.version, description: Arc::new(description) };
        }
    }

    fn admit(&mut self, made: Vec<Meta>) {
        for meta in made {
            if meta.role == Role::Shared {
                let versions = self.versions.entry(meta.solution).or_default();
                versions.version = meta.version;
                versions.shared.push_front(meta.id);
                versions.shared.truncate(VERSIONS_KEPT);
            }
            self.live.insert(meta.id, meta);
        }
    }
}

fn ensure(holds: bool, otherwise: Rejection) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Checks that each new sub-solution has a placeholder and one shared bucket. Counts the shared buckets outside them.
fn check_outputs(made: &[Made]) -> Result<usize, Rejection> {
    let mut own_shared = 0;
    let mut shared_inside = BTreeMap::new();
    for (index, made) in (0u32..).zip(made) {
        let shared = usize::from(made.description.role == Role::Shared);
        match made.home {
            Home::Own => own_shared += shared,
            Home::Inside(placeholder) => {
                *shared_inside.get_mut(&placeholder).ok_or(Rejection::Malformed("a bucket has no placeholder"))? +=
                    shared
            }
        }
        if made.description.role == Role::Placeholder {
            shared_inside.insert(index, 0);
        }
    }
    let complete = shared_inside.values().all(|&count| count == 1);
    ensure(complete, Rejection::Malformed("a sub-solution needs one shared bucket"))?;
    Ok(own_shared)
}

fn version_after(receipt: &Receipt) -> u32 {
    receipt.step.version.saturating_add(receipt.writes_shared().into())
}

fn name_output(id: BucketId, own: SolutionId, version: u32, outputs: &[Made]) -> Option<Meta> {
    let made = outputs.get(id.index as usize)?;
    let (solution, version) = match made.home {
        _ if made.description.role == Role::Failures => (SolutionId::ROOT, 0),
        Home::Own => (own, version),
        Home::Inside(index) => (SolutionId(Some(BucketId { index, ..id })), 0),
    };
    Some(Meta { id, solution, version, description: made.description.clone() })
}
