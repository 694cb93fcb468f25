//! Expressions and items.

use super::patterns::is_capitalised;
use super::rules::Setting;
use super::scope::Role;
use super::{Global, Lowering};
use crate::diagnostic::{Diagnostic, closest};
use crate::ir::{BinaryOp, Builtin, Expr, ExprKind, Item, Literal, Pattern, Span, UnaryOp};
use crate::syntax::tree::{self, ExprKind as Syntax, Operator};
use crate::with_stack;

impl Lowering {
    pub(super) fn expr(&mut self, expr: &tree::Expr) -> Expr {
        let expr = expr.bare();
        Expr { kind: with_stack(|| self.expr_kind(expr)), span: expr.span }
    }

    pub(super) fn exprs(&mut self, exprs: &[tree::Expr]) -> Vec<Expr> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn boxed(&mut self, expr: &tree::Expr) -> Box<Expr> {
        Box::new(self.expr(expr))
    }

    fn expr_kind(&mut self, expr: &tree::Expr) -> ExprKind {
        match &expr.kind {
            Syntax::Literal(literal) => ExprKind::Literal(literal.clone()),
            Syntax::Name(name) => self.name(name, expr.span),
            Syntax::Tuple(fields) => ExprKind::Tuple(self.exprs(fields)),
            Syntax::List(items) => ExprKind::List(self.items(items)),
            Syntax::Map(items) => {
                let pairs = Expr { kind: ExprKind::List(self.items(items)), span: expr.span };
                ExprKind::Builtin(Builtin::MapOf, vec![pairs])
            }
            Syntax::Solution(items) => ExprKind::Solution(self.molecules(items)),
            Syntax::Rule(rule) => self.rule(rule, expr.span, Setting::Value),
            Syntax::Unary(op, operand) => ExprKind::Unary(*op, self.operand(operand, *op == UnaryOp::Negate)),
            Syntax::Binary(Operator::And, left, right) => ExprKind::And(self.boxed(left), self.boxed(right)),
            Syntax::Binary(Operator::Or, left, right) => ExprKind::Or(self.boxed(left), self.boxed(right)),
            Syntax::Binary(Operator::Strict(op), left, right) => {
                use BinaryOp::{Add, Divide, Modulo, Multiply, Remainder, Subtract};
                let arithmetic = matches!(op, Add | Subtract | Multiply | Divide | Remainder | Modulo);
                ExprKind::Binary(*op, self.operand(left, arithmetic), self.operand(right, arithmetic))
            }
            Syntax::Call(name, arguments) => self.call(name, arguments),
            Syntax::Method(name, arguments) => self.method(name, arguments),
            Syntax::Field(owner, name) => self.field(owner, name),
            Syntax::Convert(ty, arguments) => self.conversion(ty, arguments),
            Syntax::InstanceOf(operand, ty) => ExprKind::InstanceOf(self.boxed(operand), self.filter(ty)),
            Syntax::If(parts) => ExprKind::If(self.boxed(&parts[0]), self.boxed(&parts[1]), self.boxed(&parts[2])),
            Syntax::Let(pattern, value, body) if body.len() == 1 => self.scoped(|lowering| {
                let (pattern, value) = lowering.binding(pattern, value);
                ExprKind::Let(pattern.into(), value.into(), lowering.boxed(&body[0]))
            }),
            Syntax::Let(..) | Syntax::Parenthesised(_) | Syntax::Nothing | Syntax::Spread(_) | Syntax::For { .. } => {
                let error =
                    Diagnostic::error(expr.span, "one value is needed here, but this gives any number of molecules");
                self.fail(
                    error.help("gather them in a list `[ ... ]` or a solution `< ... >`; a tuple is written `a:b`"),
                )
            }
        }
    }

    fn operand(&mut self, expr: &tree::Expr, arithmetic: bool) -> Box<Expr> {
        if let (Syntax::Name(name), true) = (&expr.bare().kind, arithmetic) {
            self.use_as_number(name);
        }
        self.boxed(expr)
    }

    /// The declared value `name`, which the current declaration now depends on.
    pub(super) fn global(&mut self, name: &str) -> Option<Global> {
        let declared = self.globals.get(name)?;
        let meaning = declared.meaning.clone();
        self.depend_on(declared.position);
        Some(meaning)
    }

    fn name(&mut self, name: &str, span: Span) -> ExprKind {
        if let Some(slot) = self.mention(name) {
            return ExprKind::Local(slot);
        }
        match (self.global(name), name) {
            (Some(Global::Constant(index, _)), _) => ExprKind::Constant(index),
            (Some(Global::Rule(index, _)), _) => ExprKind::Rule(index, Vec::new()),
            (None, "pi") => ExprKind::Literal(Literal::Float(std::f64::consts::PI)),
            (None, "inf") => ExprKind::Literal(Literal::Float(f64::INFINITY)),
            (None, _) if is_capitalised(name) => ExprKind::Literal(Literal::Symbol(name.into())),
            (None, _) => {
                self.fail(Diagnostic::error(span, format!("unknown name `{name}`")).help(self.advice_on(name)))
            }
        }
    }

    fn advice_on(&self, name: &str) -> String {
        let known = self.local_names().chain(self.globals.keys().map(String::as_str));
        if name == "_" {
            "`_` matches a value without naming it; give it a name in the pattern to use it".into()
        } else if self.is_function(name) {
            format!("`{name}` is a function, so call it: `{name}(...)`")
        } else if let Some(other) = self.reports_more().then(|| closest(name, known)).flatten() {
            format!("did you mean `{other}`?")
        } else {
            "bind it in a pattern or with `let`; a symbol starts with a capital letter, and a string has quotes".into()
        }
    }

    /// Lowers `let pattern = value`, and leaves the pattern's variables in scope.
    fn binding(&mut self, pattern: &tree::Pattern, value: &tree::Expr) -> (Pattern, Expr) {
        let (value, role) = match (&pattern.kind, value.as_rule()) {
            (tree::PatternKind::Name(name, None), Some(rule @ tree::Rule { name: Some(rule_name), .. })) => {
                let span = value.bare().span;
                (
                    Expr { kind: self.rule(rule, span, Setting::Let(name)), span },
                    Role::Rule(rule_name.text.as_str().into()),
                )
            }
            _ => (self.expr(value), Role::Plain),
        };
        (self.let_pattern(pattern, role), value)
    }

    fn one_item(&mut self, item: &tree::Expr) -> Vec<Item> {
        self.items(std::slice::from_ref(item))
    }

    pub(super) fn item(&mut self, item: &tree::Expr, out: &mut Vec<Item>) {
        with_stack(|| {
            let lowered = match &item.kind {
                Syntax::Nothing => return,
                Syntax::Parenthesised(items) if !item.is_molecule() => return out.extend(self.items(items)),
                Syntax::Spread(source) => Item::Spread(self.expr(source)),
                Syntax::Binary(Operator::Strict(BinaryOp::Range), ..) => Item::Spread(self.expr(item)),
                Syntax::Name(name) if self.visible(name).is_some_and(|(_, variable)| variable.role == Role::Rest) => {
                    Item::Spread(self.expr(item))
                }
                Syntax::Rule(rule) => Item::One(Expr {
                    kind: self.rule(rule, item.span, Setting::Item { alone: false }),
                    span: item.span,
                }),
                Syntax::If(parts) => Item::If {
                    condition: self.expr(&parts[0]),
                    then: self.one_item(&parts[1]),
                    otherwise: self.one_item(&parts[2]),
                },
                Syntax::Let(pattern, value, body) => self.scoped(|lowering| {
                    let (pattern, value) = lowering.binding(pattern, value);
                    Item::Let { pattern, value, body: lowering.items(body) }
                }),
                Syntax::For { pattern, source, filter, body } => self.scoped(|lowering| Item::For {
                    source: lowering.expr(source),
                    pattern: lowering.for_pattern(pattern),
                    filter: filter.as_ref().map(|filter| lowering.expr(filter)),
                    body: lowering.one_item(body),
                }),
                _ => Item::One(self.expr(item)),
            };
            out.push(lowered);
        });
    }
}
