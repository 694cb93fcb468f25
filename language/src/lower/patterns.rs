//! Patterns and types.

use foldhash::HashMap;

use super::scope::{Role, Variable};
use super::{Global, Lowering};
use crate::diagnostic::{Diagnostic, MAX_DIAGNOSTICS, closest};
use crate::ir::{Filter, Literal, Pattern, PatternKind, Reactants, Slot};
use crate::syntax::tree::{self, Name};
use crate::value::Type;
use crate::with_stack;

pub(super) const TYPES: [(&[&str], Filter); 13] = [
    (&["Bool", "Boolean", "boolean"], Filter::Type(Type::Bool)),
    (&["Int", "int", "long", "Integer", "Long"], Filter::Type(Type::Int)),
    (&["Float", "float", "double", "Double"], Filter::Type(Type::Float)),
    (&["String"], Filter::Type(Type::String)),
    (&["Symbol"], Filter::Type(Type::Symbol)),
    (&["Bytes"], Filter::Type(Type::Bytes)),
    (&["Tuple"], Filter::Type(Type::Tuple)),
    (&["List"], Filter::Type(Type::List)),
    (&["Solution"], Filter::Type(Type::Solution)),
    (&["Rule"], Filter::Type(Type::Rule)),
    (&["Number"], Filter::Number),
    (&["Object"], Filter::Object),
    (&["Any"], Filter::Any),
];

pub(super) fn built_in_type(name: &str) -> Option<Filter> {
    TYPES.into_iter().find(|(names, _)| names.contains(&name)).map(|(_, filter)| filter)
}

pub(super) fn is_capitalised(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

/// Patterns that match together, so that a name means one variable in all of them.
#[derive(Default)]
struct Group {
    variables: HashMap<String, Slot>,
    /// Whether a variable that hides an outer name would make the pattern match too much in silence.
    warns: bool,
}

impl Lowering {
    pub(super) fn filter(&mut self, name: &Name) -> Filter {
        if let Some(filter) = built_in_type(&name.text) {
            return filter;
        }
        // `Map` is a likely name for a rule, and then it means that rule.
        if name.text == "Map" && !self.rule_names.contains("Map") {
            return Filter::Type(Type::Map);
        }
        if !self.rule_names.contains(&name.text) && self.reports_more() {
            let known = TYPES.iter().flat_map(|(names, _)| names.iter().copied());
            let help = match closest(&name.text, known.chain(self.rule_names.iter().map(String::as_str))) {
                Some(other) => format!("did you mean `{other}`?"),
                None => format!(
                    "a type is a rule's name or one of {}, Map; Java classes are not available, so compile such code to a kernel",
                    TYPES.map(|(names, _)| names[0]).join(", ")
                ),
            };
            self.fail(Diagnostic::error(name.span, format!("unknown type `{}`", name.text)).help(help));
        }
        Filter::Named(name.text.as_str().into())
    }

    pub(super) fn rule_reactants(&mut self, reactants: &[tree::Pattern]) -> Reactants {
        let mut group = Group { warns: true, ..Group::default() };
        let lowered = self.reactants(reactants, &mut group);
        self.frame.reactant_slots = group.variables.into_values().collect();
        lowered
    }

    pub(super) fn lone_reactant(&mut self, pattern: &tree::Pattern) -> Pattern {
        self.reactant(pattern, &mut Group::default())
    }

    pub(super) fn for_pattern(&mut self, pattern: &tree::Pattern) -> Pattern {
        let warns = !matches!(pattern.kind, tree::PatternKind::Name(..));
        self.pattern(pattern, &mut Group { warns, ..Group::default() })
    }

    /// The pattern of a `let` whose value has this `role`.
    pub(super) fn let_pattern(&mut self, pattern: &tree::Pattern, role: Role) -> Pattern {
        let group = &mut Group::default();
        match &pattern.kind {
            tree::PatternKind::Name(name, None) => {
                Pattern { kind: PatternKind::Bind(self.variable(name, role, group), Filter::Any), span: pattern.span }
            }
            _ => self.pattern(pattern, group),
        }
    }

    pub(super) fn parameters(&mut self, parameters: &[tree::Pattern]) -> Vec<Pattern> {
        let mut seen = foldhash::HashSet::default();
        let lower = |parameter: &tree::Pattern| {
            let mut group = Group::default();
            let lowered = self.pattern(parameter, &mut group);
            if let Some(name) = group.variables.into_keys().filter(|name| !seen.insert(name.clone())).min() {
                let error = Diagnostic::error(parameter.span, format!("two parameters are called `{name}`"));
                self.fail(error.help("rename one, and compare them with `==`"));
            }
            lowered
        };
        parameters.iter().map(lower).collect()
    }

    fn reactants(&mut self, reactants: &[tree::Pattern], group: &mut Group) -> Reactants {
        let mut lowered = Reactants::default();
        for reactant in reactants {
            match &reactant.kind {
                tree::PatternKind::Rest(name) => lowered.rests.push(self.slot_for(name, Role::Rest, group)),
                _ => lowered.patterns.push(self.reactant(reactant, group)),
            }
        }
        lowered
    }

    fn reactant(&mut self, pattern: &tree::Pattern, group: &mut Group) -> Pattern {
        let tree::PatternKind::Name(name, None) = &pattern.kind else { return self.pattern(pattern, group) };
        let kind = match self.rule_in_scope(&name.text) {
            Some(rule) => PatternKind::Bind(None, Filter::Named(rule)),
            None => self.untyped(name, Filter::NotRule, group),
        };
        Pattern { kind, span: pattern.span }
    }

    fn pattern(&mut self, pattern: &tree::Pattern, group: &mut Group) -> Pattern {
        let kind = with_stack(|| match &pattern.kind {
            tree::PatternKind::Name(name, None) => self.untyped(name, Filter::Any, group),
            tree::PatternKind::Name(name, Some(ty)) => {
                PatternKind::Bind(self.variable(name, Role::Plain, group), self.filter(ty))
            }
            tree::PatternKind::Rule(rule, name) => {
                PatternKind::Bind(self.variable(name, Role::Plain, group), Filter::Named(rule.text.as_str().into()))
            }
            tree::PatternKind::Rest(name) => PatternKind::Bind(self.variable(name, Role::Rest, group), Filter::Any),
            tree::PatternKind::Literal(literal) => PatternKind::Literal(literal.clone()),
            tree::PatternKind::Tuple(fields) => {
                PatternKind::Tuple(fields.iter().map(|p| self.pattern(p, group)).collect())
            }
            tree::PatternKind::List(first, others) => PatternKind::List(
                first.iter().map(|p| self.pattern(p, group)).collect(),
                others.as_ref().map(|name| self.slot_for(name, Role::Plain, group)),
            ),
            tree::PatternKind::Solution(reactants) => PatternKind::Solution(self.reactants(reactants, group)),
        });
        Pattern { kind, span: pattern.span }
    }

    /// A name with no type: a variable with this `filter`, unless it is capitalised.
    fn untyped(&mut self, name: &Name, filter: Filter, group: &mut Group) -> PatternKind {
        if !is_capitalised(&name.text) || group.variables.contains_key(&name.text) {
            return PatternKind::Bind(self.variable(name, Role::Plain, group), filter);
        }
        if let Some(slot) = self.mention(&name.text) {
            return PatternKind::Local(slot);
        }
        match self.global(&name.text) {
            Some(Global::Constant(index, _)) => PatternKind::Constant(index),
            Some(Global::Rule(_, rule)) => PatternKind::Bind(None, Filter::Named(rule)),
            None => PatternKind::Literal(Literal::Symbol(name.text.as_str().into())),
        }
    }

    fn slot_for(&mut self, name: &Name, role: Role, group: &mut Group) -> Slot {
        self.variable(name, role, group).unwrap_or_else(|| self.frame.new_slot())
    }

    /// Binds `name`, unless it is `_`.
    fn variable(&mut self, name: &Name, role: Role, group: &mut Group) -> Option<Slot> {
        if name.text == "_" {
            return None;
        }
        if let Some(slot) = group.variables.get(&name.text) {
            return Some(*slot);
        }
        if group.warns && role == Role::Plain && self.findings.warnings.len() < MAX_DIAGNOSTICS {
            self.findings.warnings.extend(self.hiding(name));
        }
        let slot = self.frame.new_slot();
        self.frame.bind(&name.text, Variable { slot, role, span: name.span });
        group.variables.insert(name.text.clone(), slot);
        Some(slot)
    }

    fn hiding(&self, Name { text, span }: &Name) -> Option<Diagnostic> {
        let (what, declared) = match (self.visible(text), self.globals.get(text)) {
            (Some((1.., Variable { role: Role::Plain, span, .. })), _) => ("outer variable", *span),
            (None, Some(super::Declared { meaning: Global::Constant(_, what), span, .. })) => (*what, *span),
            _ => return None,
        };
        let warning =
            Diagnostic::warning(*span, format!("this `{text}` is a new variable, and hides the {what} `{text}`"));
        let help = format!("rename it; to match only the {what}'s value, test it with `== {text}` in a condition");
        Some(warning.also(declared, "hidden").help(help))
    }
}
