//! For each store, the ways in which one of its molecules can take part in a reaction.

use foldhash::HashMap;
use language::ir::{Filter, Pattern, PatternKind, Program};
use language::value::Type;
use smallvec::SmallVec;

use super::memory::{Memory, REMINDER};
use super::outline::Outline;
use super::plan::Plan;
use super::shortcut::Shortcut;
use super::store::{Layout, Store};

/// A rule, a store for each of its participants, and which of them is active. The rule itself is the last participant.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Meeting {
    pub rule: usize,
    pub stores: Vec<usize>,
    pub active: usize,
}

pub(super) struct Role {
    /// The stores that must have a row.
    pub partners: SmallVec<[u32; 4]>,
    pub meeting: Meeting,
    /// Made when first needed; `None` again where the types show that nothing can match.
    pub plan: Option<Box<Plan>>,
    pub shortcut: Option<Shortcut>,
    /// Whether its plan might be part of a relaxation.
    pub amends: bool,
    /// The work count from which a new plan is due.
    pub plan_at: u64,
}

impl Role {
    /// Whether it plainly finds nothing: its types rule it out, its rule is gone, or it has never had all its partners.
    #[inline]
    pub fn is_idle(&self, stores: &[Store]) -> bool {
        match &self.shortcut {
            Some(shortcut) => stores[shortcut.holder].len == 0 && !self.is_the_rules_own(),
            None => self.plan_at > 0 || self.partners.iter().any(|store| stores[*store as usize].len == 0),
        }
    }

    /// Whether the active molecule is the rule itself.
    pub fn is_the_rules_own(&self) -> bool {
        self.meeting.active + 1 == self.meeting.stores.len()
    }
}

#[derive(Default)]
pub(super) struct Roles {
    /// The memory's epoch when the list was made.
    pub epoch: u32,
    /// Places in [`Catalog::roles`]: rules that shrink first, and those that consume the active molecule.
    pub list: Vec<usize>,
    /// How many at the start of the list are of equal standing.
    pub rivals: usize,
    /// Whether they are all in one rule, and all need a partner from this same store.
    pub closed: bool,
}

#[derive(Default)]
pub(super) struct Catalog {
    pub by_store: Vec<Roles>,
    pub roles: Vec<Role>,
    pub outlines: HashMap<usize, Outline>,
    places: HashMap<Meeting, usize>,
}

fn admits(layout: &Layout, pattern: &Pattern) -> bool {
    match (&layout.rule, &pattern.kind) {
        (None, _) => layout.shape.admits(pattern),
        (Some((_, name)), PatternKind::Bind(_, Filter::Named(wanted))) => name.as_ref() == Some(wanted),
        (Some(_), PatternKind::Bind(_, filter)) => filter.admits(Type::Rule),
        (Some(_), other) => matches!(other, PatternKind::Constant(_) | PatternKind::Local(_)),
    }
}

/// Every way to pick one from each list.
fn combinations(choices: &[Vec<usize>]) -> Vec<Vec<usize>> {
    choices.iter().fold(vec![Vec::new()], |starts, options| {
        starts.iter().flat_map(|start| options.iter().map(|option| [&start[..], &[*option]].concat())).collect()
    })
}

impl Catalog {
    #[inline]
    pub fn is_current(&self, store: usize, memory: &Memory) -> bool {
        self.by_store.get(store).is_some_and(|roles| roles.epoch == memory.epoch)
    }

    /// Lists a store's roles among the stores in use. Returns the work that took.
    #[inline(never)]
    pub fn refresh(&mut self, active: usize, memory: &Memory, program: &Program) -> u64 {
        let stores = || memory.stores.iter().enumerate().skip(REMINDER + 1);
        let mut ranked = Vec::new();
        for (holder, store) in stores() {
            let Some((rule, _)) = store.layout.rule else { continue };
            let patterns = &program.rules[rule].reactants.patterns;
            let fills = |position: &usize| match patterns.get(*position) {
                Some(pattern) => store.used && admits(&memory.stores[active].layout, pattern),
                None => holder == active,
            };
            for position in (0..=patterns.len()).filter(fills) {
                let suppliers = |pattern| {
                    stores().filter(|(_, s)| s.used && admits(&s.layout, pattern)).map(|(at, _)| at).collect()
                };
                let mut choices: Vec<Vec<usize>> = patterns.iter().map(suppliers).chain([vec![holder]]).collect();
                choices[position] = vec![active];
                let outline = self.outlines.entry(rule).or_insert_with(|| Outline::of(&program.rules[rule]));
                let kept = outline.returned_by.get(position).is_none_or(Option::is_some);
                let rank = (outline.growth, kept, rule);
                ranked.extend(
                    combinations(&choices).into_iter().map(|stores| (rank, Meeting { rule, stores, active: position })),
                );
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let rivals = ranked.iter().take_while(|(rank, _)| rank.0 == ranked[0].0.0).count();
        let own_kind = |meeting: &Meeting| meeting.stores.iter().filter(|store| **store == active).count() > 1;
        let closed = ranked.iter().all(|(_, meeting)| meeting.rule == ranked[0].1.rule && own_kind(meeting));
        let list: Vec<usize> = ranked.into_iter().map(|(_, meeting)| self.role(meeting)).collect();
        let work = 100 * list.len() + 10 * memory.stores.iter().filter(|store| store.used).count();
        self.by_store.resize_with(self.by_store.len().max(active + 1), Roles::default);
        self.by_store[active] = Roles { epoch: memory.epoch, list, rivals, closed };
        work as u64
    }

    fn role(&mut self, meeting: Meeting) -> usize {
        *self.places.entry(meeting).or_insert_with_key(|meeting| {
            let others = meeting.stores.iter().enumerate().filter(|(position, _)| *position != meeting.active);
            let partners = others.map(|(_, store)| *store as u32).collect();
            self.roles.push(Role {
                partners,
                meeting: meeting.clone(),
                plan: None,
                shortcut: None,
                amends: false,
                plan_at: 0,
            });
            self.roles.len() - 1
        })
    }
}
