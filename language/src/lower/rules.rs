//! Rules, with what they capture.

use std::sync::Arc;

use foldhash::HashSet;

use super::scope::{Role, Variable};
use super::{Global, Lowering};
use crate::diagnostic::Diagnostic;
use crate::ir::{ExprKind, Filter, Item, Pattern, PatternKind, RuleDef, Slot, Span};
use crate::syntax::tree::{self, Name};
use crate::warnings::InlineRule;

/// Where a rule is written.
#[derive(Clone, Copy)]
pub(super) enum Setting<'a> {
    Value,
    /// As the value of a local `let` of this name.
    Let(&'a Name),
    /// As an item, with no parentheses around it. `alone`: last in a solution that has nothing else but rules.
    Item {
        alone: bool,
    },
}

impl Lowering {
    /// The name of the rule that `name` stands for here.
    pub(super) fn rule_in_scope(&self, name: &str) -> Option<Arc<str>> {
        match (self.visible(name), self.globals.get(name).map(|global| &global.meaning)) {
            (Some((_, Variable { role: Role::Rule(rule), .. })), _) | (None, Some(Global::Rule(_, rule))) => {
                Some(rule.clone())
            }
            _ => None,
        }
    }

    /// The items of a solution.
    pub(super) fn molecules(&mut self, items: &[tree::Expr]) -> Vec<Item> {
        let Some((last @ tree::Expr { kind: tree::ExprKind::Rule(rule), .. }, before)) = items.split_last() else {
            return self.items(items);
        };
        let is_rule = |item: &tree::Expr| match &item.kind {
            tree::ExprKind::Name(name) => self.rule_in_scope(name).is_some(),
            _ => item.as_rule().is_some(),
        };
        let setting = Setting::Item { alone: before.iter().all(is_rule) };
        let mut lowered = self.items(before);
        lowered.push(Item::One(crate::ir::Expr { kind: self.rule(rule, last.span, setting), span: last.span }));
        lowered
    }

    pub(super) fn rule(&mut self, rule: &tree::Rule, span: Span, setting: Setting) -> ExprKind {
        if self.detached {
            let error = Diagnostic::error(span, "a running job cannot be given a new rule");
            return self.fail(error.help("declare the rule in the program, and give its name here"));
        }
        let name: Option<Arc<str>> = rule.name.as_ref().map(|name| name.text.as_str().into());
        // A rule written `name = replace ...` sees itself too, where the name means nothing else.
        let own_name =
            rule.name.as_ref().filter(|n| self.visible(&n.text).is_none() && !self.globals.contains_key(&n.text));
        let let_name = if let Setting::Let(name) = setting { Some(name) } else { None };

        self.outer.push(std::mem::take(&mut self.frame));
        let mut this = None;
        for Name { text, span } in own_name.into_iter().chain(let_name) {
            let slot = *this.get_or_insert_with(|| self.frame.new_slot());
            self.frame.bind(text, Variable { slot, role: name.clone().map_or(Role::Plain, Role::Rule), span: *span });
        }
        let mut reactants = self.rule_reactants(&rule.reactants);
        let condition = rule.condition.as_ref().map(|condition| self.expr(condition));
        let products = self.products(rule, setting);
        let frame = std::mem::replace(&mut self.frame, self.outer.pop().unwrap_or_default());

        reactants.patterns.iter_mut().for_each(|reactant| restrict_to_numbers(reactant, &frame.arithmetic));
        let this = this.filter(|slot| frame.used.contains(slot));
        let (captured, captures) = frame.captures.into_iter().unzip();
        let (one_shot, slots) = (rule.one_shot, frame.slots);
        self.rules.insert(
            rule.index,
            RuleDef { name, span, one_shot, captures, this, slots, reactants, condition, products },
        );
        ExprKind::Rule(rule.index, captured)
    }

    /// Also notes the last products of an inline rule that use no reactant, since they may not be meant as products.
    fn products(&mut self, rule: &tree::Rule, setting: Setting) -> Vec<Item> {
        self.frame.in_products = true;
        let mut products = Vec::new();
        let mut unrelated: Option<(usize, Span)> = None;
        for (position, product) in rule.products.iter().enumerate() {
            let (first, mentions) = (products.len(), self.frame.reactant_mentions);
            self.item(product, &mut products);
            let is_unrelated = position > 0 && mentions == self.frame.reactant_mentions;
            unrelated = unrelated.or(Some((first, product.span))).filter(|_| is_unrelated);
        }
        if let (Setting::Item { alone }, Some((first, span)), None) = (setting, unrelated, &rule.condition) {
            let after_nothing = matches!(rule.products[0].kind, tree::ExprKind::Nothing);
            self.findings.inline_rules.push(InlineRule {
                rule: rule.index,
                first,
                span,
                certain: alone || after_nothing,
            });
        }
        products
    }
}

/// Makes the untyped reactants that the products use in arithmetic match only numbers.
fn restrict_to_numbers(pattern: &mut Pattern, arithmetic: &HashSet<Slot>) {
    let inner = match &mut pattern.kind {
        PatternKind::Bind(Some(slot), filter @ Filter::NotRule) if arithmetic.contains(slot) => {
            return *filter = Filter::Number;
        }
        PatternKind::Tuple(inner) | PatternKind::List(inner, _) => inner,
        PatternKind::Solution(reactants) => &mut reactants.patterns,
        _ => return,
    };
    inner.iter_mut().for_each(|pattern| restrict_to_numbers(pattern, arithmetic));
}
