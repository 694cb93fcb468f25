//! Derives from the rules' text which molecules must meet, and on which key or range.

mod explain;
mod keys;
mod patterns;
mod reach;
mod rests;
mod summary;
mod walk;

use std::sync::Arc;

use language::ir::{BinaryOp, Item, Program, RuleDef};
use model::{HandsOn, Order, Profile, RuleId, RuleProfile, Slot, SlotId};

pub use explain::{RuleSpread, explain_spread};
use patterns::Path;
pub(crate) use reach::constants_used_by_rules;

/// How to tell whether a molecule fills a slot, and what to note about it.
pub(crate) struct SlotSource {
    pub rule: usize,
    /// `None` for the rule's own molecules.
    pub reactant: Option<usize>,
    key: Vec<Path>,
    compared: Vec<Path>,
}

pub(crate) struct Analysis {
    pub program: Arc<Program>,
    pub profile: Arc<Profile>,
    pub sources: Vec<SlotSource>,
    /// By rule.
    pub blind_rests: Vec<Option<rests::BlindRest>>,
}

impl Analysis {
    pub fn new(program: Arc<Program>) -> Self {
        let mut profile = Profile::default();
        let mut sources = Vec::new();
        let blind_rests: Vec<_> = program.rules.iter().map(rests::blind_rest).collect();
        for (index, (rule, rest)) in program.rules.iter().zip(&blind_rests).enumerate() {
            let mut rule = profile_rule(index, rule, &mut profile.slots, &mut sources);
            rule.hands_on = rest
                .as_ref()
                .map(|rest| HandsOn { solution: rule.reactants[rest.reactant], takes_data: rest.takes_data });
            profile.rules.push(rule);
        }
        let mut analysis = Self { program, profile: Arc::default(), sources, blind_rests };
        for index in 0..profile.rules.len() {
            if profile.rules[index].reactants.iter().any(|&slot| profile.is_keyed(slot)) {
                profile.rules[index].overlaps = analysis.overlaps(&profile, index);
            }
        }
        analysis.profile = Arc::new(profile);
        analysis
    }

    fn overlaps(&self, profile: &Profile, index: usize) -> Vec<(RuleId, bool)> {
        let reactants = |rule: &RuleProfile| -> Vec<_> {
            let sources = rule.reactants.iter().map(|slot| &self.sources[slot.0 as usize]);
            let pattern =
                |source: &SlotSource| self.program.rules[source.rule].reactants.patterns.get(source.reactant?);
            sources.filter_map(|source| Some((pattern(source)?, &source.key))).collect()
        };
        let ours = reactants(&profile.rules[index]);
        let rivals = profile.numbered_rules().filter(|(id, _)| id.0 as usize != index);
        rivals
            .filter_map(|(id, rival)| {
                let theirs = reactants(rival);
                let pairs = ours.iter().flat_map(|a| theirs.iter().map(move |b| (a, b)));
                let contested = pairs.filter(|(a, b)| !a.1.is_empty() && patterns::may_overlap(a.0, b.0));
                let agreements: Vec<_> = contested.map(|(a, b)| a.1 == b.1).collect();
                // A one-shot rule is itself a molecule, which a pattern for rules could carry off to some cell.
                let takes_rival = rival.one_shot && ours.iter().any(|a| patterns::may_match_rule(a.0));
                (takes_rival || !agreements.is_empty()).then(|| (id, !takes_rival && !agreements.contains(&false)))
            })
            .collect()
    }
}

fn profile_rule(index: usize, rule: &RuleDef, slots: &mut Vec<Slot>, sources: &mut Vec<SlotSource>) -> RuleProfile {
    let patterns = &rule.reactants.patterns;
    let shareable = patterns::only_read(rule);
    let keys = keys::shared_key(rule, &shareable);
    let mut add = |reactant, key: Vec<Path>, shareable| {
        slots.push(Slot { keyed: !key.is_empty(), shareable });
        sources.push(SlotSource { rule: index, reactant, key, compared: Vec::new() });
        SlotId(slots.len() as u32 - 1)
    };
    let own = add(None, Vec::new(), false);
    let mut reactants: Vec<SlotId> = Vec::new();
    for (place, pattern) in patterns.iter().enumerate() {
        let twin = (0..place).find(|&other| keys[other] == keys[place] && patterns::alike(&patterns[other], pattern));
        let slot = twin.map_or_else(|| add(Some(place), keys[place].clone(), shareable[place]), |twin| reactants[twin]);
        reactants.push(slot);
    }

    let mut field = |reactant: usize, path: Path| {
        let compared = &mut sources[reactants[reactant].0 as usize].compared;
        compared.iter().position(|known| *known == path).unwrap_or_else(|| {
            compared.push(path);
            compared.len() - 1
        })
    };
    let orders = (keys::comparisons(rule).into_iter())
        .map(|(lesser, greater, operator)| Order {
            lesser: lesser.0,
            fields: (field(lesser.0, lesser.1), field(greater.0, greater.1)),
            strict: operator == BinaryOp::Less,
        })
        .collect();

    let shrinks = most_products(&rule.products).is_some_and(|count| count < patterns.len());
    let any_two_react =
        rule.condition.is_none() && matches!(reactants[..], [a, b] if a == b) && !patterns::repeat_a_variable(patterns);
    let reduces = shrinks && any_two_react && !rule.one_shot;
    let gives_one_back = patterns.iter().any(|pattern| patterns::gives_back(&rule.products, pattern));
    RuleProfile {
        name: rule.name.as_deref().unwrap_or("_").to_owned(),
        one_shot: rule.one_shot,
        own,
        reduces,
        shrinks,
        spares_one: gives_one_back && !reduces && !rule.one_shot,
        reactants,
        orders,
        hands_on: None,
        overlaps: Vec::new(),
    }
}

pub(crate) fn most_products(items: &[Item]) -> Option<usize> {
    let most = |item: &Item| match item {
        Item::One(_) => Some(1),
        Item::Spread(_) | Item::For { .. } => None,
        Item::If { then, otherwise, .. } => Some(most_products(then)?.max(most_products(otherwise)?)),
        Item::Let { body, .. } => most_products(body),
    };
    language::value::with_stack(|| items.iter().map(most).sum())
}
