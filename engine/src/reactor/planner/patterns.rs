//! A level's patterns become bindings, tests on words, and parts of its key.

use language::ir::{Filter, Pattern, PatternKind, Slot, Span};
use language::value::{Type, Value, with_stack};

use super::super::heap::is_boxed;
use super::super::index::KeyPart;
use super::super::plan::{Probe, Source};
use super::{Binding, Hopeless, Planner};
use crate::scalar::{Environment, Register, unbox};
use crate::shape::takes_all;

pub(super) fn variable(slot: Slot, span: Span) -> Pattern {
    Pattern { kind: PatternKind::Bind(Some(slot), Filter::Any), span }
}

impl Planner<'_, '_> {
    pub(super) fn match_patterns(&mut self) -> Result<(), Hopeless> {
        let (rule, level) = (self.rule, self.level());
        let (store, base, reactant) = (level.store, level.base, level.reactant);
        let layout = self.resources.memory.stores[store].layout.clone();
        let tag = layout.shape.tag.iter().map(|tag| Source::Fixed(Value::Symbol(tag.clone())));
        let fields = layout.shape.fields.iter().zip(base..).map(|(found, register)| Source::Cell(register, *found));
        let whole = Source::Molecule(store, base);
        let Some(pattern) = reactant.map(|reactant| &rule.reactants.patterns[reactant]) else {
            let mut own = rule.captures.iter().zip(fields).chain(rule.this.iter().zip([whole]));
            return own.try_for_each(|(slot, source)| self.match_part(&variable(*slot, rule.span), source));
        };
        match layout.shape.parts(pattern).filter(|_| layout.rule.is_none()) {
            Some(parts) => {
                parts.iter().zip(tag.chain(fields)).try_for_each(|(part, source)| self.match_part(part, source))
            }
            None => self.match_part(pattern, whole),
        }
    }

    fn match_part(&mut self, pattern: &Pattern, source: Source) -> Result<(), Hopeless> {
        if let Source::Cell(register, found) = source
            && is_boxed(found)
            && !takes_all(pattern)
        {
            self.level().glances.push((register, pattern.clone()));
        }
        let here = Binding { source: source.clone(), path: Vec::new(), level: self.depth() };
        let wanted = match &pattern.kind {
            PatternKind::Bind(None, _) => return Ok(()),
            PatternKind::Bind(Some(slot), _) | PatternKind::Local(slot) => match self.direct(*slot) {
                Some(earlier) => Some(earlier.clone()),
                None => {
                    // A nested pattern that mentioned it will compare with this.
                    if let Some(earlier) = self.bindings[*slot].replace(here.clone()) {
                        self.add_key(&here, &earlier);
                    }
                    return Ok(());
                }
            },
            _ => self.fixed_value(pattern),
        };
        match wanted {
            Some(wanted) if self.require_identical(&here, &wanted)? => return Ok(()),
            Some(_) => {}
            None => self.note_nested(pattern, here),
        }
        self.nested.push((pattern.clone(), source));
        Ok(())
    }

    fn fixed_value(&mut self, pattern: &Pattern) -> Option<Binding> {
        let value = match &pattern.kind {
            PatternKind::Literal(literal) => literal.to_value(),
            PatternKind::Constant(index) => self.resources.constant(*index)?,
            _ => return None,
        };
        Some(Binding { source: Source::Fixed(value), path: Vec::new(), level: 0 })
    }

    /// Records where the variables of a nested pattern lie, and keys on those that are known.
    fn note_nested(&mut self, pattern: &Pattern, here: Binding) {
        match &pattern.kind {
            PatternKind::Tuple(parts) | PatternKind::List(parts, _) => {
                for (position, part) in parts.iter().enumerate() {
                    let inside = Binding { path: [&here.path[..], &[position]].concat(), ..here.clone() };
                    with_stack(|| self.note_nested(part, inside));
                }
            }
            PatternKind::Bind(Some(slot), _) | PatternKind::Local(slot) => match self.bindings[*slot].clone() {
                Some(earlier) => self.add_key(&here, &earlier),
                None => self.bindings[*slot] = Some(here),
            },
            _ => {
                if let Some(fixed) = self.fixed_value(pattern) {
                    self.add_key(&here, &fixed);
                }
            }
        }
    }

    pub(super) fn type_of(&self, source: &Source) -> Type {
        match source {
            Source::Cell(_, found) => *found,
            Source::Molecule(store, _) => self.resources.memory.stores[*store].layout.molecule_type(),
            Source::Fixed(value) => value.type_of(),
        }
    }

    /// The register that holds an unboxed value, with `-0.0` as `0.0`.
    fn word_of(&mut self, binding: &Binding) -> Option<Register> {
        match &binding.source {
            _ if !binding.path.is_empty() || is_boxed(self.type_of(&binding.source)) => None,
            Source::Cell(register, _) => Some(*register),
            Source::Fixed(value) => {
                let released = value.released()?;
                let word = unbox(&released).unwrap_or_else(|| self.resources.memory.heap.pin(&released));
                Some(self.resources.memory.registers.holding(word))
            }
            Source::Molecule(..) => None,
        }
    }

    /// Keys on two values' being identical. Says whether it could also test that.
    fn require_identical(&mut self, here: &Binding, wanted: &Binding) -> Result<bool, Hopeless> {
        let found = self.type_of(&here.source);
        match (&here.source, &wanted.source) {
            _ if found != self.type_of(&wanted.source) => return Err(Hopeless),
            (Source::Fixed(a), Source::Fixed(b)) => return if a == b { Ok(true) } else { Err(Hopeless) },
            _ => self.add_key(here, wanted),
        }
        // A captured Float may be a NaN or `-0.0`, whose words do not show identity.
        let captured = |binding: &Binding| self.levels[binding.level].reactant.is_none();
        if found == Type::Float && (captured(here) || captured(wanted)) {
            return Ok(false);
        }
        let (Some(a), Some(b)) = (self.word_of(here), self.word_of(wanted)) else { return Ok(false) };
        let depth = self.depth();
        self.levels[depth].tests.require_equal(a, b, &mut self.resources.memory.registers);
        Ok(true)
    }

    /// The key part that hashes something of the level in the making.
    pub(super) fn hashed_part(&self, here: &Binding) -> Option<KeyPart> {
        match here.source {
            Source::Cell(register, _) => {
                Some(KeyPart::Hash(Some(register - self.levels[here.level].base), here.path.clone()))
            }
            Source::Molecule(..) => Some(KeyPart::Hash(None, here.path.clone())),
            Source::Fixed(_) => None,
        }
    }

    /// Looks up only rows in which `here` may be `==` to something known at an earlier level.
    pub(super) fn add_key(&mut self, here: &Binding, known: &Binding) {
        let Some(hashed) = self.hashed_part(here).filter(|_| known.level < here.level) else { return };
        let found = self.type_of(&here.source);
        let alike = found == self.type_of(&known.source) && found != Type::Float;
        let words = if alike { self.word_of(here).zip(self.word_of(known)) } else { None };
        self.key.push(match words {
            Some((own, probe)) => (KeyPart::Word(own - self.levels[here.level].base), Probe::Word(probe)),
            None => (hashed, Probe::Hash(known.source.clone(), known.path.clone())),
        });
    }
}
