//! Hands out one solution's buckets to tasks, each to at most one.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::survey::{Need, Survey};
use super::{FreeWork, keyed, pairs, reading};
use crate::{BucketId, Demand, Meta, Partner, Plan, Role, RuleId, Spread, StepKind, Task};

/// The most buckets in one capture.
const LARGEST_GROUP: usize = 48;
/// While there is free work for everyone, a smaller group than this is not worth a step.
const WORTHWHILE_GROUP: usize = 12;
/// A bucket that has been free for this many steps goes to meetings as it is, or rules that need it would starve.
const RESTLESS_ROUNDS: u32 = 8;
/// After this many, a few molecules stop and wait for their partners, which may be just as restless.
const STARVING_ROUNDS: u32 = 16;
const FEW_MOLECULES: u64 = 16;
/// A job whose results are read as they come keeps up to this many inert buckets as their makers left them.
const MOST_STREAMED: usize = 1024;
pub(super) const MOST_WAYS: u32 = 64;

pub(super) struct Round<'a> {
    pub survey: &'a Survey<'a>,
    pub demand: &'a Demand,
    pub key_bits: u8,
    available: &'a dyn Fn(&Meta) -> bool,
    taken: HashSet<BucketId, foldhash::fast::FixedState>,
    free: FreeWork,
    tasks: Vec<Task>,
}

impl<'a> Round<'a> {
    pub fn new(survey: &'a Survey<'a>, demand: &'a Demand, available: &'a dyn Fn(&Meta) -> bool) -> Self {
        let key_bits = keyed::key_bits(survey, demand);
        let free = FreeWork::of(survey.buckets.iter().copied().filter(|meta| survey.is_free(meta)));
        let (taken, tasks) = Default::default();
        Self { survey, demand, key_bits, available, taken, free, tasks }
    }

    pub fn plan(mut self) -> Vec<Task> {
        let survey = self.survey;
        survey.rules(Spread::Gather).for_each(|need| self.gather(need));
        survey.rules(Spread::Keyed).for_each(|need| keyed::plan(&mut self, need));
        survey.rules(Spread::Pairs).for_each(|need| pairs::plan(&mut self, need));
        self.compact();
        self.react_free_buckets(true);
        if self.tasks.is_empty() && survey.buckets.iter().all(|meta| self.is_available(meta)) {
            self.react_free_buckets(false);
        }
        self.tasks
    }

    pub fn is_available(&self, meta: &Meta) -> bool {
        !self.taken.contains(&meta.id) && (self.available)(meta)
    }

    pub fn may_meet(&self, meta: &Meta) -> bool {
        !self.survey.is_free(meta) || meta.rounds >= RESTLESS_ROUNDS
    }

    /// Cuts buckets into runs that fit a step and that `fits` accepts. A run has `least` buckets even if it is too big.
    pub fn groups<'g>(
        &self,
        mut buckets: &'g [&'a Meta],
        least: usize,
        fits: impl Fn(&[&Meta]) -> bool,
    ) -> Vec<&'g [&'a Meta]> {
        let mut groups = Vec::new();
        while buckets.len() >= least.max(1) {
            let most = buckets.len().min(LARGEST_GROUP);
            let too_many = (least + 1..=most).find(|&n| !(self.fits_a_step(&buckets[..n]) && fits(&buckets[..n])));
            let (group, others) = buckets.split_at(too_many.map_or(most, |n| n - 1));
            groups.push(group);
            buckets = others;
        }
        groups
    }

    pub fn fits_a_step(&self, group: &[&Meta]) -> bool {
        total(group, |meta| meta.size()) <= self.demand.step_bytes
            && total(group, |meta| meta.molecules) <= self.demand.step_molecules
    }

    /// Fuses a group, unless it is better left to grow while the free work lasts.
    pub fn fuse(&mut self, rule: RuleId, group: &[&Meta]) {
        let survey = self.survey;
        let wanted_elsewhere = |meta: &&Meta| {
            survey.profile.numbered_rules().any(|(other, rival)| other != rule && rival.involves(&meta.summary))
        };
        let more_will_come = || survey.buckets.iter().any(|meta| survey.is_free(meta) && meta.rounds < RESTLESS_ROUNDS);
        let is_busy = self.free.buckets >= self.demand.workers.max(1) as usize;
        let can_wait = group.len() < WORTHWHILE_GROUP
            && self.fits_a_step(group)
            && group.iter().all(|meta| !self.survey.is_free(meta))
            && self.survey.profile.rule(rule).is_some_and(|rule| rule.reduces)
            && (is_busy || (!group.iter().any(wanted_elsewhere) && more_will_come()));
        if !can_wait {
            self.take(rule, StepKind::React, group);
        }
    }

    /// Keeps buckets out of the tasks that follow.
    pub fn hold_back(&mut self, buckets: &[&Meta]) {
        self.taken.extend(buckets.iter().map(|meta| meta.id));
    }

    pub fn take(&mut self, rule: RuleId, kind: StepKind, group: &[&Meta]) {
        self.hold_back(group);
        let keyed = self.survey.rules(Spread::Keyed).map(|need| need.id).collect();
        let ways = ways(self.demand, self.free.buckets).max(self.ways_by_share(group));
        let key_bits = keyed::next_bits(self.survey, group, self.key_bits);
        let plan = Plan { kind, ways, keyed, key_bits, ..Plan::default() };
        let work = match group {
            [alone] => alone.cost.saturating_mul(alone.molecules),
            _ if kind == StepKind::Meet => pairs::search_work(group) / 2,
            _ => 0,
        };
        self.tasks.push(Task {
            rule,
            work: Some(work).filter(|&work| work > 0),
            ..task(self.survey.shared, group, plan)
        });
    }

    fn ways_by_share(&self, group: &[&Meta]) -> u32 {
        match group {
            [alone] if self.survey.is_free(alone) => self.free.pieces_for(alone, self.demand.workers),
            _ => 1,
        }
    }

    /// Has one bucket meet partners that stay available to other tasks.
    pub fn read(&mut self, rule: RuleId, reader: &Meta, partners: &[&Meta]) {
        self.take(rule, StepKind::Meet, &[reader]);
        if let Some(task) = self.tasks.last_mut() {
            task.plan.read = partners.iter().filter_map(|meta| Partner::of(meta)).collect();
            task.work = Some(total(partners, |partner| reading::work(reader, partner)));
        }
    }

    pub fn has_work_for_all(&self) -> bool {
        self.tasks.len() >= self.demand.idle as usize
    }

    fn gather(&mut self, need: &Need) {
        let survey = self.survey;
        let mut ready: Vec<_> = (survey.involved(need))
            .filter(|meta| self.is_available(meta) && (self.may_meet(meta) || !survey.has_solo_work(meta)))
            .collect();
        // Work that could go on alone is interrupted only for a meeting in which the rule has all that it needs.
        let present =
            |slot| total(&ready, |meta| meta.summary.count(slot)).saturating_add(survey.shared.summary.count(slot));
        if !need.rule.has_enough(present) {
            ready.retain(|meta| !survey.has_solo_work(meta));
        }
        ready.sort_by_key(|meta| meta.size());
        for group in ready.chunks(LARGEST_GROUP).filter(|group| group.len() > 1) {
            self.take(need.id, StepKind::React, group);
        }
    }

    /// Fuses the small leftovers of a long job, which no rule would ever bring together, so that its state stays small.
    fn compact(&mut self) {
        let survey = self.survey;
        let tolerated = if self.demand.streams { MOST_STREAMED } else { LARGEST_GROUP };
        if self.free.buckets == 0 || survey.buckets.len() - self.free.buckets < tolerated {
            return;
        }
        let must_meet = |meta: &Meta| {
            survey.needs.iter().any(|need| need.spread != Spread::Solo && need.rule.involves(&meta.summary))
        };
        let small = self.demand.step_bytes / LARGEST_GROUP as u64;
        let leftovers: Vec<_> = (survey.buckets.iter().copied())
            .filter(|meta| meta.size() <= small && !survey.is_free(meta) && !must_meet(meta) && self.is_available(meta))
            .collect();
        for group in leftovers.chunks_exact(LARGEST_GROUP) {
            self.take(RuleId::default(), StepKind::React, group);
        }
    }

    fn react_free_buckets(&mut self, let_starving_wait: bool) {
        let survey = self.survey;
        let mut free: Vec<_> = (survey.buckets.iter().copied())
            .filter(|meta| survey.is_free(meta) && self.is_available(meta))
            .filter(|meta| !(let_starving_wait && self.waits_for_partner(meta)))
            .collect();
        // The longest work starts first, so that it does not hold up the end. Unknown work may be the longest.
        free.sort_by_cached_key(|meta| {
            Reverse(if meta.cost == 0 { u64::MAX } else { meta.cost.saturating_mul(meta.molecules) })
        });
        let mut spare_workers = (self.demand.idle as usize).saturating_sub(free.len());
        for meta in free {
            let rule = survey.profile.may_fire(&survey.shared.summary, &meta.summary).next().unwrap_or_default();
            let tasks = survey.solo_molecules(meta);
            let long = meta.role == Role::Free && meta.cost.saturating_mul(tasks) / 4 > self.demand.grain;
            let splits = long && spare_workers > 0 && tasks > 1;
            spare_workers -= usize::from(splits);
            self.take(rule, if splits { StepKind::Split } else { StepKind::React }, &[meta]);
        }
    }

    fn waits_for_partner(&self, meta: &Meta) -> bool {
        let survey = self.survey;
        let has_partner = |need: &Need| {
            need.rule.involves(&meta.summary)
                && survey.involved(need).any(|other| other.role == Role::Free && !(self.available)(other))
        };
        meta.rounds >= STARVING_ROUNDS
            && meta.molecules <= FEW_MOLECULES
            && survey.needs.iter().any(|need| need.spread != Spread::Solo && !need.rule.reduces && has_partner(need))
    }
}

pub(super) fn task(shared: &Meta, spend: &[&Meta], plan: Plan) -> Task {
    Task {
        solution: shared.solution,
        shared: shared.id,
        version: shared.version,
        spend: spend.iter().map(|meta| meta.id).collect(),
        plan,
        rule: RuleId::default(),
        bytes: total(spend, |meta| meta.size()),
        work: None,
    }
}

/// Enough pieces that every worker has one in hand and one to go on with.
pub(super) fn ways(demand: &Demand, free_buckets: usize) -> u32 {
    if demand.step_molecules < u64::from(MOST_WAYS) {
        return MOST_WAYS;
    }
    if demand.workers <= 1 {
        return 1;
    }
    let wanted = demand.workers.saturating_mul(2);
    let free_buckets = u32::try_from(free_buckets).unwrap_or(u32::MAX).max(1);
    wanted.div_ceil(free_buckets).max(if demand.idle > 1 { 2 } else { 1 }).min(MOST_WAYS)
}

fn total(group: &[&Meta], size: impl Fn(&Meta) -> u64) -> u64 {
    group.iter().fold(0, |sum, meta| sum.saturating_add(size(meta)))
}
