//! One solution's buckets, and what each of its rules needs of them.

use super::{keyed, pairs};
use crate::{Meta, Profile, Role, RuleId, RuleProfile, SlotId, Spread};

/// A rule that has enough molecules in the solution to react.
pub(super) struct Need<'a> {
    pub id: RuleId,
    pub rule: &'a RuleProfile,
    pub spread: Spread,
    /// The slots that buckets other than the shared one fill.
    pub travelling: Vec<SlotId>,
}

pub(super) struct Survey<'a> {
    pub profile: &'a Profile,
    pub shared: &'a Meta,
    /// The free and the inert buckets.
    pub buckets: Vec<&'a Meta>,
    pub needs: Vec<Need<'a>>,
    has_placeholder: bool,
}

impl<'a> Survey<'a> {
    pub fn new(profile: &'a Profile, shared: &'a Meta, metas: impl Iterator<Item = &'a Meta>) -> Self {
        let mut has_placeholder = false;
        let buckets: Vec<_> = metas
            .inspect(|meta| has_placeholder |= meta.role == Role::Placeholder)
            .filter(|meta| matches!(meta.role, Role::Free | Role::Inert))
            .collect();
        let mut totals = vec![0u64; profile.slots.len()];
        for fill in buckets.iter().flat_map(|meta| &meta.summary.0) {
            if let Some(total) = totals.get_mut(fill.slot.0 as usize) {
                *total = total.saturating_add(fill.count);
            }
        }
        let scattered = |slot: SlotId| totals.get(slot.0 as usize).copied().unwrap_or(0);
        let mut needs: Vec<_> = profile
            .numbered_rules()
            .filter(|(_, rule)| rule.has_enough(|slot| scattered(slot).saturating_add(shared.summary.count(slot))))
            .map(|(id, rule)| Need {
                id,
                rule,
                spread: profile.spread(rule, |slot| scattered(slot) > 0),
                travelling: rule.participants().filter(|&slot| scattered(slot) > 0).collect(),
            })
            .collect();
        give_up_contested_keys(&mut needs);
        Self { profile, shared, buckets, needs, has_placeholder }
    }

    pub fn rules(&self, spread: Spread) -> impl Iterator<Item = &Need<'a>> + Clone {
        self.needs.iter().filter(move |need| need.spread == spread)
    }

    pub fn involved<'s>(&'s self, need: &'s Need) -> impl Iterator<Item = &'a Meta> + Clone + 's {
        self.buckets.iter().copied().filter(|meta| need.rule.involves(&meta.summary))
    }

    /// Whether a reaction may be possible within this bucket and the shared one.
    pub fn is_free(&self, meta: &Meta) -> bool {
        let lapsed = || self.profile.may_fire(&self.shared.summary, &meta.summary).next().is_some();
        meta.role == Role::Free || (meta.version != self.shared.version && lapsed())
    }

    /// Whether a free bucket has molecules that may react with no partner from another.
    pub fn has_solo_work(&self, meta: &Meta) -> bool {
        self.is_free(meta) && self.rules(Spread::Solo).any(|solo| solo.rule.involves(&meta.summary))
    }

    /// At least how many of a bucket's molecules could be dealt out one by one.
    pub fn solo_molecules(&self, meta: &Meta) -> u64 {
        let slots = self.rules(Spread::Solo).filter(|need| !need.rule.one_shot).flat_map(|need| &need.travelling);
        slots.map(|&slot| meta.summary.count(slot)).max().unwrap_or(0)
    }

    pub fn is_inert(&self) -> bool {
        !self.has_placeholder
            && !self.buckets.iter().any(|meta| self.is_free(meta))
            && !self.needs.iter().any(|need| self.awaits_meeting(need))
    }

    fn awaits_meeting(&self, need: &Need) -> bool {
        match need.spread {
            Spread::Solo => false,
            Spread::Gather => self.involved(need).nth(1).is_some(),
            Spread::Keyed => !keyed::overlapping(need, self.involved(need)).is_empty(),
            Spread::Pairs => pairs::any_unmet(self, need, &self.involved(need).collect::<Vec<_>>()),
        }
    }
}

/// A molecule lies in one bucket, so a key holds only while every rule that wants the molecule agrees on it.
fn give_up_contested_keys(needs: &mut [Need]) {
    let contested = |needs: &[Need], need: &Need| {
        need.rule.overlaps.iter().any(|&(rival, agrees)| {
            let rival = needs.iter().find(|other| other.id == rival);
            rival.is_some_and(|rival| rival.spread != Spread::Solo && !(agrees && rival.spread == Spread::Keyed))
        })
    };
    while let Some(place) = needs.iter().position(|need| need.spread == Spread::Keyed && contested(needs, need)) {
        needs[place].spread = if needs[place].travelling.len() == 2 { Spread::Pairs } else { Spread::Gather };
    }
}
