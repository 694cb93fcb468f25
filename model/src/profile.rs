//! What the planner knows of a program's rules. The engine derives it from their text.

use serde::{Deserialize, Serialize};

use crate::{RuleId, SlotId, Summary};

/// A kind of molecule that some rule needs: one of its reactants, or the rule itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    /// It holds the key that the rule's reactants share.
    pub keyed: bool,
    /// Reactions give it back, so a few such molecules can lie in the shared bucket.
    pub shareable: bool,
}

/// A part of a two-reactant rule's condition: one reactant's field is less than the other's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    /// The reactant that must be less: 0 or 1.
    pub lesser: usize,
    /// Places in [`Fill::bounds`](crate::Fill::bounds), of the lesser reactant and of the greater.
    pub fields: (usize, usize),
    pub strict: bool,
}

/// A rule that takes a solution apart, and passes its rest on or drops it without looking at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HandsOn {
    /// The reactant with the solution in it.
    pub solution: SlotId,
    /// Whether it takes anything but rules out of that solution.
    pub takes_data: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleProfile {
    pub name: String,
    pub one_shot: bool,
    /// Filled by the rule's own molecules.
    pub own: SlotId,
    /// Reactants that match the same molecules have the same slot.
    pub reactants: Vec<SlotId>,
    /// Any two of its molecules react and leave fewer, so fused buckets never grow.
    pub reduces: bool,
    /// It always gives fewer molecules than it takes.
    pub shrinks: bool,
    /// It gives one of its reactants back, so a meeting may well leave one of its buckets as it was.
    pub spares_one: bool,
    pub orders: Vec<Order>,
    pub hands_on: Option<HandsOn>,
    /// Rules that can want the same molecules, and whether they would partition them alike.
    pub overlaps: Vec<(RuleId, bool)>,
}

/// How a rule's molecules are brought together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spread {
    /// Buckets never need to meet.
    Solo,
    /// Everything that it can match is fused into one bucket.
    Gather,
    /// Only buckets with overlapping keys meet.
    Keyed,
    /// Small buckets are fused, and large ones meet in pairs.
    Pairs,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Profile {
    pub slots: Vec<Slot>,
    pub rules: Vec<RuleProfile>,
}

impl RuleProfile {
    /// The molecules of one reaction, but for a `replace` rule itself, which every step has.
    pub fn participants(&self) -> impl Iterator<Item = SlotId> + Clone + '_ {
        self.reactants.iter().copied().chain(self.one_shot.then_some(self.own))
    }

    /// Whether there may be a reaction, given how many molecules fill each slot.
    pub fn has_enough(&self, count: impl Fn(SlotId) -> u64) -> bool {
        let needed = |slot| self.reactants.iter().filter(|&&other| other == slot).count() as u64;
        count(self.own) > 0 && self.reactants.iter().all(|&slot| count(slot) >= needed(slot))
    }

    pub fn involves(&self, summary: &Summary) -> bool {
        self.participants().any(|slot| summary.fill(slot).is_some())
    }
}

impl Profile {
    pub fn rule(&self, id: RuleId) -> Option<&RuleProfile> {
        self.rules.get(id.0 as usize)
    }

    pub fn numbered_rules(&self) -> impl Iterator<Item = (RuleId, &RuleProfile)> {
        (0..).map(RuleId).zip(&self.rules)
    }

    pub fn is_keyed(&self, slot: SlotId) -> bool {
        self.slots.get(slot.0 as usize).is_some_and(|slot| slot.keyed)
    }

    pub fn is_shareable(&self, slot: SlotId) -> bool {
        self.slots.get(slot.0 as usize).is_some_and(|slot| slot.shareable)
    }

    pub fn holds_rule(&self, summary: &Summary) -> bool {
        self.rules.iter().any(|rule| summary.count(rule.own) > 0)
    }

    /// How a rule spreads, given which slots may be filled from outside the shared bucket.
    pub fn spread(&self, rule: &RuleProfile, scattered: impl Fn(SlotId) -> bool) -> Spread {
        let mut travelling = rule.participants().filter(|&slot| scattered(slot));
        match travelling.clone().count() {
            0 | 1 => Spread::Solo,
            _ if travelling.clone().all(|slot| self.is_keyed(slot)) => Spread::Keyed,
            _ if travelling.nth(2).is_none() => Spread::Pairs,
            _ => Spread::Gather,
        }
    }

    /// The rules that may react within one bucket and the shared one.
    pub fn may_fire<'a>(&'a self, shared: &'a Summary, bucket: &'a Summary) -> impl Iterator<Item = RuleId> + 'a {
        let count = move |slot| shared.count(slot).saturating_add(bucket.count(slot));
        self.numbered_rules().filter(move |(_, rule)| rule.has_enough(count)).map(|(id, _)| id)
    }
}
