//! Rules that add Floats from different molecules. Rounding makes the last digits depend on the order of reactions.
//!
//! Types are not declared, so this follows where Floats may flow: into variables, constants, functions and the fields of
//! tuples, which are told apart by their tag and their position.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::builtin::gives_float;
use crate::diagnostic::{Diagnostic, MAX_DIAGNOSTICS, Severity};
use crate::ir::{BinaryOp, Builtin, Definition, Expr, ExprKind, Filter, InputForm, Item, Literal};
use crate::ir::{Pattern, PatternKind, Program, Slot, Span};
use crate::value::Type;

/// Floats are followed through at most this many declarations in a row.
const ROUNDS: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    Constant(usize),
    Result(usize),
    Parameter(usize, usize),
    /// By the tuple's tag, its length and the position in it.
    Field(Option<Arc<str>>, usize, usize),
    /// A molecule or an element of a list that is no tuple.
    Element,
}

struct Flow<'a> {
    program: &'a Program,
    floats: HashSet<Place>,
    /// The variables of the current frame that may be Floats.
    variables: HashSet<Slot>,
    /// In a rule, the reactant that binds each variable.
    reactants: HashMap<Slot, usize>,
    sums: Vec<Span>,
}

/// A note for each such sum.
pub fn float_sums(program: &Program) -> Vec<Diagnostic> {
    let (floats, variables, reactants, sums) = Default::default();
    let mut flow = Flow { program, floats, variables, reactants, sums };
    for _ in 0..ROUNDS {
        let before = flow.floats.len();
        flow.round();
        if flow.floats.len() == before {
            break;
        }
    }
    let note = |span| {
        let note =
            Diagnostic::warning(span, "this adds Floats in no fixed order, so the last digits may differ between runs");
        let help = "for the same digits every time, keep the terms in a solution and take its `sum`, which adds them in \
            canonical order: `replace-one <?terms> by sum(terms)`";
        Diagnostic { severity: Severity::Note, ..note.help(help) }
    };
    flow.sums.into_iter().take(MAX_DIAGNOSTICS).map(note).collect()
}

fn may_be_float(filter: &Filter) -> bool {
    matches!(filter, Filter::Type(Type::Float) | Filter::Number)
}

fn symbol(literal: Option<&Literal>) -> Option<Arc<str>> {
    if let Some(Literal::Symbol(name)) = literal { Some(name.clone()) } else { None }
}

impl Flow<'_> {
    fn mark(&mut self, place: Place, is_float: bool) {
        self.floats.extend(is_float.then_some(place));
    }

    fn round(&mut self) {
        let program = self.program;
        self.sums.clear();
        self.reactants.clear();
        for (index, constant) in program.constants.iter().enumerate() {
            self.variables.clear();
            match &constant.definition {
                Definition::Let(body) | Definition::Param(body) => {
                    let is_float = self.expr(&body.expr);
                    self.mark(Place::Constant(index), is_float);
                }
                Definition::Input(InputForm::Rows(columns)) => columns.iter().enumerate().for_each(|(at, column)| {
                    let place = if columns.len() == 1 { Place::Element } else { Place::Field(None, columns.len(), at) };
                    self.mark(place, may_be_float(&column.filter));
                }),
                Definition::Input(_) => {}
            }
        }
        for (index, function) in program.functions.iter().enumerate() {
            self.variables.clear();
            for (at, parameter) in function.parameters.iter().enumerate() {
                self.bind(parameter, self.floats.contains(&Place::Parameter(index, at)), None);
            }
            let is_float = self.expr(&function.body.expr);
            self.mark(Place::Result(index), is_float);
        }
        self.variables.clear();
        self.expr(&program.main.expr);
        for rule in &program.rules {
            self.variables.clear();
            self.reactants.clear();
            for (reactant, pattern) in rule.reactants.patterns.iter().enumerate() {
                self.bind(pattern, self.floats.contains(&Place::Element), Some(reactant).filter(|_| !rule.one_shot));
            }
            self.items(&rule.products);
        }
    }

    fn bind(&mut self, pattern: &Pattern, is_float: bool, reactant: Option<usize>) {
        crate::with_stack(|| match &pattern.kind {
            PatternKind::Bind(Some(slot), filter) => {
                let is_float = *filter == Filter::Type(Type::Float) || is_float && filter.admits(Type::Float);
                self.variables.extend(is_float.then_some(slot));
                self.reactants.extend(reactant.map(|reactant| (*slot, reactant)));
            }
            PatternKind::Tuple(parts) => {
                let tag = symbol(if let PatternKind::Literal(first) = &parts[0].kind { Some(first) } else { None });
                for (at, part) in parts.iter().enumerate() {
                    self.bind(part, self.floats.contains(&Place::Field(tag.clone(), parts.len(), at)), reactant);
                }
            }
            _ => {}
        });
    }

    /// Whether any of them may be a Float.
    fn items(&mut self, items: &[Item]) -> bool {
        let each = |item: &Item| {
            crate::with_stack(|| match item {
                Item::One(expr) => {
                    let is_float = self.expr(expr);
                    self.mark(Place::Element, is_float);
                    is_float
                }
                Item::Spread(expr) => self.expr(expr),
                Item::If { then, otherwise, .. } => self.items(then) | self.items(otherwise),
                Item::Let { pattern, value, body } | Item::For { pattern, source: value, body, .. } => {
                    let is_input = matches!(item, Item::For { .. }) && matches!(value.kind, ExprKind::Constant(_));
                    let is_float = self.expr(value) || is_input && self.floats.contains(&Place::Element);
                    self.bind(pattern, is_float, None);
                    self.items(body)
                }
            })
        };
        items.iter().map(each).fold(false, |any, is_float| any | is_float)
    }

    /// Whether it may be a Float, or a list of them.
    fn expr(&mut self, expr: &Expr) -> bool {
        crate::with_stack(|| match &expr.kind {
            ExprKind::Literal(literal) => matches!(literal, Literal::Float(_)),
            ExprKind::Local(slot) => self.variables.contains(slot),
            ExprKind::Constant(index) => self.floats.contains(&Place::Constant(*index)),
            ExprKind::List(items) | ExprKind::Solution(items) => self.items(items),
            ExprKind::Tuple(fields) => {
                let tag = symbol(if let ExprKind::Literal(first) = &fields[0].kind { Some(first) } else { None });
                self.pass(fields, |at| Place::Field(tag.clone(), fields.len(), at));
                false
            }
            ExprKind::Call(function, arguments) => {
                self.pass(arguments, |at| Place::Parameter(*function, at));
                self.floats.contains(&Place::Result(*function))
            }
            ExprKind::Extern(index, _) => {
                self.program.externs[*index].signature.as_ref().is_some_and(|(_, result)| may_be_float(result))
            }
            ExprKind::Builtin(builtin, arguments) => {
                use Builtin::{Abs, Max, Min, Pow, RoundTo, Sum};
                let any = arguments.iter().fold(false, |any, argument| self.expr(argument) | any);
                gives_float(*builtin) || any && matches!(builtin, Abs | Min | Max | Pow | RoundTo | Sum)
            }
            ExprKind::Binary(op, a, b) => {
                use BinaryOp::{Add, Concat, Divide, Index, Modulo, Multiply, Remainder, Subtract};
                let any = self.expr(a) | self.expr(b);
                let reactant =
                    |side: &Expr| if let ExprKind::Local(slot) = side.kind { self.reactants.get(&slot) } else { None };
                let is_fold = *op == Add && reactant(a).zip(reactant(b)).is_some_and(|(a, b)| a != b);
                self.sums.extend((any && is_fold).then_some(expr.span));
                any && matches!(op, Add | Subtract | Multiply | Divide | Remainder | Modulo | Index | Concat)
            }
            ExprKind::Unary(_, inner) => self.expr(inner),
            ExprKind::If(_, then, otherwise) => self.expr(then) | self.expr(otherwise),
            ExprKind::Let(pattern, value, body) => {
                let is_float = self.expr(value);
                self.bind(pattern, is_float, None);
                self.expr(body)
            }
            _ => false,
        })
    }

    fn pass(&mut self, values: &[Expr], place: impl Fn(usize) -> Place) {
        for (at, value) in values.iter().enumerate() {
            let is_float = self.expr(value);
            self.mark(place(at), is_float);
        }
    }
}
