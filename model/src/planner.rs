//! Says which buckets must meet, from their meta-molecules alone.
//!
//! Every task either reacts a free bucket, lowers the number of buckets, moves a bucket into the cells of a partition,
//! records a meeting or finds that a bucket harms its partners, so planning ends wherever the program does.

mod fold;
mod free_work;
mod keyed;
mod pairs;
mod reading;
mod round;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use crate::{BucketId, JobOptions, Meta, Plan, Role, RuleId, SolutionId, State, Step};
pub use free_work::FreeWork;
use round::Round;
use survey::Survey;

/// What the machines that will run the tasks can use.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// Worker threads in all.
    pub workers: u32,
    /// Those of them that have nothing to do.
    pub idle: u32,
    /// The work of a step that is well worth its overhead.
    pub grain: u64,
    /// The most bytes that a step should take in, where the rules leave a choice.
    pub step_bytes: u64,
    /// The most molecules, likewise.
    pub step_molecules: u64,
    /// The submitter reads inert buckets as they come, so they are fused only when there are very many.
    pub streams: bool,
}

impl Demand {
    pub fn new(workers: u32, idle: u32, options: &JobOptions) -> Self {
        let step_molecules = options.bucket_molecules.unwrap_or(u64::MAX);
        Self { workers, idle, grain: 100_000_000, step_bytes: 4 << 20, step_molecules, streams: options.stream }
    }
}

/// A step that is worth taking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub solution: SolutionId,
    pub shared: BucketId,
    pub version: u32,
    /// The buckets to capture.
    pub spend: Vec<BucketId>,
    pub plan: Plan,
    /// The rule in mind. The step runs every rule.
    pub rule: RuleId,
    /// The size of the buckets to capture.
    pub bytes: u64,
    /// A guess at its work, where earlier steps give one.
    pub work: Option<u64>,
}

impl Task {
    /// The step, with no budget yet. Every peer derives the same one from the same task.
    pub fn step(&self, options: &JobOptions) -> Step {
        Step {
            solution: self.solution,
            shared: self.shared,
            version: self.version,
            spent: self.spend.clone(),
            plan: self.plan.clone(),
            seed: options.seed,
            budget: None,
            keep_going: options.keep_going,
            calls: Vec::new(),
        }
    }
}

impl State {
    /// Tasks on available buckets, no two of which want the same one, the most pressing first within each solution.
    /// With every bucket available, there is none only if the state is inert.
    pub fn tasks(&self, demand: &Demand, available: impl Fn(&Meta) -> bool) -> Vec<Task> {
        let mut solutions = BTreeMap::<SolutionId, Vec<&Meta>>::new();
        for meta in self.live() {
            solutions.entry(meta.solution).or_default().push(meta);
        }
        let surveys = solutions.iter().filter_map(|(&id, metas)| Some((id, self.survey(id, metas.iter().copied())?)));
        let surveys: BTreeMap<_, _> = surveys.collect();
        let (mut tasks, mut folding) = (Vec::new(), BTreeSet::<BucketId>::new());
        let mut unfinished = Vec::new();
        for (solution, survey) in &surveys {
            let placeholder = solution.0.and_then(|placeholder| self.get(placeholder)).filter(|_| survey.is_inert());
            let Some((placeholder, parent)) = placeholder.and_then(|meta| Some((meta, surveys.get(&meta.solution)?)))
            else {
                unfinished.push(survey);
                continue;
            };
            let available = |meta: &Meta| available(meta) && !folding.contains(&meta.id);
            let fold = fold::plan(parent, placeholder, &solutions[solution], demand, &available);
            folding.extend(fold.iter().flat_map(|task| &task.spend));
            tasks.extend(fold);
        }
        let available = |meta: &Meta| available(meta) && !folding.contains(&meta.id);
        tasks.extend(unfinished.into_iter().flat_map(|survey| Round::new(survey, demand, &available).plan()));
        tasks
    }

    /// Whether no reaction is possible anywhere.
    pub fn is_inert(&self) -> bool {
        self.live().all(|meta| !matches!(meta.role, Role::Free | Role::Placeholder))
            && self.is_solution_inert(SolutionId::ROOT)
    }

    pub(crate) fn is_solution_inert(&self, solution: SolutionId) -> bool {
        let metas = self.live().filter(|meta| meta.solution == solution);
        self.survey(solution, metas).is_some_and(|survey| survey.is_inert())
    }

    /// The rules that may still fire in some free bucket.
    pub fn rules_at_work(&self) -> Vec<RuleId> {
        let free = self.live().filter(|meta| meta.role == Role::Free);
        let mut rules: Vec<_> = free
            .filter_map(|meta| Some(self.profile().may_fire(&self.shared(meta.solution)?.summary, &meta.summary)))
            .flatten()
            .collect();
        rules.sort_unstable();
        rules.dedup();
        rules
    }

    /// The rules that keep work on one machine now, because all that they can match must lie in one bucket.
    pub fn gathering_rules(&self) -> Vec<RuleId> {
        let solutions = self.live().filter(|meta| meta.role == Role::Shared).map(|meta| meta.solution);
        let surveys = solutions.filter_map(|id| self.survey(id, self.live().filter(move |meta| meta.solution == id)));
        surveys.flat_map(|survey| survey.rules(crate::Spread::Gather).map(|need| need.id).collect::<Vec<_>>()).collect()
    }

    fn survey<'a>(&'a self, solution: SolutionId, metas: impl Iterator<Item = &'a Meta>) -> Option<Survey<'a>> {
        Some(Survey::new(self.profile(), self.shared(solution)?, metas))
    }
}
