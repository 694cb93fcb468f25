//! Says in words how each rule will spread over a grid.

use std::sync::Arc;

use language::ir::{Pattern, PatternKind, Program};
use model::{RuleProfile, Spread};

use super::Analysis;

pub struct RuleSpread {
    /// Its place in the program's rules.
    pub rule: usize,
    pub text: String,
}

pub fn explain_spread(program: &Program) -> Vec<RuleSpread> {
    let analysis = Analysis::new(Arc::new(program.clone()));
    let rules = analysis.profile.rules.iter().enumerate();
    rules.map(|(rule, profile)| RuleSpread { rule, text: analysis.explain(rule, profile) }).collect()
}

impl Analysis {
    fn explain(&self, index: usize, rule: &RuleProfile) -> String {
        if rule.one_shot {
            return "fires once, on one machine, when its reactants have been brought together".to_owned();
        }
        let patterns = &self.program.rules[index].reactants.patterns;
        let plain = self.describe(rule, self.profile.spread(rule, |_| true));
        let read: Vec<_> = (patterns.iter().zip(&rule.reactants))
            .filter(|(pattern, slot)| self.profile.is_shareable(**slot) || self.is_read_elsewhere(pattern))
            .collect();
        let while_few = self.profile.spread(rule, |slot| read.iter().all(|(_, read)| **read != slot));
        if read.is_empty()
            || !matches!(while_few, Spread::Solo | Spread::Keyed)
            || plain == self.describe(rule, while_few)
        {
            return plain;
        }
        let names: Vec<_> = read.iter().map(|(pattern, _)| format!("`{}`", self.text(pattern))).collect();
        format!(
            "{}, while at most {} molecules match {}, which every machine then reads; with more, it {plain}",
            self.describe(rule, while_few),
            crate::step::FEW_ENOUGH_TO_SHARE,
            names.join(" or "),
        )
    }

    fn is_read_elsewhere(&self, pattern: &Pattern) -> bool {
        let shareable = self.sources.iter().zip(&self.profile.slots).filter(|(_, slot)| slot.shareable);
        let mut read = shareable
            .filter_map(|(source, _)| self.program.rules[source.rule].reactants.patterns.get(source.reactant?));
        read.any(|read| super::patterns::alike(read, pattern))
    }

    fn describe(&self, rule: &RuleProfile, spread: Spread) -> String {
        match spread {
            Spread::Solo => "spreads freely: its molecules never need to meet".to_owned(),
            Spread::Keyed => format!("spreads by the key {}{}", self.key_names(rule), self.key_rivals(rule)),
            Spread::Pairs if rule.reduces => {
                "spreads as a reduction: each bucket shrinks alone, then the remains are fused".to_owned()
            }
            Spread::Pairs if rule.shrinks => {
                "spreads: each bucket shrinks alone, then small remains are fused and large ones meet in pairs"
                    .to_owned()
            }
            Spread::Pairs => "spreads in rounds: its reactants share no key, so every two buckets meet".to_owned(),
            Spread::Gather => format!(
                "does not spread: no variable occurs in all of its {} reactants, so all that it can match goes to one \
                 machine. Give them a common key, or split it into rules of two reactants",
                rule.reactants.len()
            ),
        }
    }

    fn key_names(&self, rule: &RuleProfile) -> String {
        let keyed =
            rule.reactants.iter().map(|slot| &self.sources[slot.0 as usize]).find(|source| !source.key.is_empty());
        let names = keyed.into_iter().flat_map(|source| {
            let pattern = source.reactant.map(|reactant| &self.program.rules[source.rule].reactants.patterns[reactant]);
            source.key.iter().filter_map(move |path| path.iter().try_fold(pattern?, field))
        });
        names.map(|pattern| format!("`{}`", self.text(pattern))).collect::<Vec<_>>().join(", ")
    }

    fn key_rivals(&self, rule: &RuleProfile) -> String {
        let disagreeing =
            rule.overlaps.iter().filter(|(_, agrees)| !agrees).filter_map(|(id, _)| self.profile.rule(*id));
        let rivals = disagreeing.filter(|rival| self.profile.spread(rival, |_| true) != Spread::Solo);
        let names: Vec<_> = rivals.map(|rival| format!("`{}`", rival.name)).collect();
        if names.is_empty() {
            return String::new();
        }
        format!(", but not while {} can take the same molecules in the same solution", names.join(" or "))
    }

    fn text(&self, pattern: &Pattern) -> &str {
        self.program.source.get(pattern.span.start..pattern.span.end).unwrap_or("_")
    }
}

fn field<'a>(pattern: &'a Pattern, place: &usize) -> Option<&'a Pattern> {
    match &pattern.kind {
        PatternKind::Tuple(fields) => fields.get(*place),
        _ => None,
    }
}
