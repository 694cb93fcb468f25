//! The syntax tree to a checked program: names are resolved and sugar is removed.

mod calls;
mod cycles;
mod declarations;
mod expressions;
mod patterns;
mod rules;
mod scope;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use calls::java_class;
use scope::Frame;

use crate::Query;
use crate::diagnostic::{Diagnostic, MAX_DIAGNOSTICS};
use crate::ir::{Body, Expr, ExprKind, Item, Literal, Program, RuleDef, Span};
use crate::syntax::tree;
use crate::warnings::InlineRule;

/// What a declared name stands for, in the namespace of values.
#[derive(Clone)]
enum Global {
    /// With its place among the constants, and the word for it in a message.
    Constant(usize, &'static str),
    Rule(usize, Arc<str>),
}

/// What a declared name stands for, in the namespace of functions.
#[derive(Clone, Copy)]
enum Callee {
    Function(usize),
    Extern(usize),
}

struct Declared<T> {
    meaning: T,
    span: Span,
    /// Its place among the declarations.
    position: usize,
}

/// What lowering notices besides errors.
#[derive(Default)]
pub(crate) struct Findings {
    pub warnings: Vec<Diagnostic>,
    pub inline_rules: Vec<InlineRule>,
}

#[derive(Default)]
pub(crate) struct Lowering {
    globals: BTreeMap<String, Declared<Global>>,
    /// With the least and the most arguments of each.
    callees: BTreeMap<String, Declared<(Callee, usize, usize)>>,
    rule_names: BTreeSet<String>,
    rules: BTreeMap<usize, RuleDef>,
    /// The frame of the innermost open rule, function or constant.
    frame: Frame,
    /// The frames around it, outermost first.
    outer: Vec<Frame>,
    /// For each declaration lowered so far, those that its evaluation uses.
    uses: Vec<Vec<usize>>,
    /// Whether the text stands apart from the program, so that it cannot add a rule.
    detached: bool,
    errors: Vec<Diagnostic>,
    findings: Findings,
}

impl Lowering {
    pub fn new(tree: &tree::Program) -> Self {
        let mut lowering = Lowering { rule_names: tree.rule_names.iter().cloned().collect(), ..Self::default() };
        lowering.declare_all(&tree.declarations);
        lowering
    }

    pub fn program(
        mut self,
        tree: &tree::Program,
        file: &str,
        text: &str,
    ) -> Result<(Program, Findings), Vec<Diagnostic>> {
        let (functions, constants, externs) = self.declarations(&tree.declarations);
        self.errors.extend(cycles::find(&tree.declarations, &self.uses));
        self.uses.clear();
        let outputs = self.outputs(&tree.outputs);
        let main = self.solution(&tree.solution, tree.solution_span);
        let rules = std::mem::take(&mut self.rules).into_values().collect();
        let program = Program {
            source_name: file.into(),
            source: text.into(),
            rules,
            functions,
            constants,
            externs,
            outputs,
            main,
        };
        let findings = std::mem::take(&mut self.findings);
        self.finish((program, findings))
    }

    pub fn injection(mut self, items: &[tree::Expr], length: usize) -> Result<Body, Vec<Diagnostic>> {
        self.detached = true;
        let body = self.solution(items, Span { start: 0, end: length });
        self.finish(body)
    }

    pub fn query(mut self, pattern: &tree::Pattern) -> Result<Query, Vec<Diagnostic>> {
        let pattern = self.lone_reactant(pattern);
        let slots = self.frame.slots;
        self.finish(Query { slots, pattern })
    }

    fn finish<T>(self, lowered: T) -> Result<T, Vec<Diagnostic>> {
        if self.errors.is_empty() { Ok(lowered) } else { Err(self.errors) }
    }

    fn solution(&mut self, items: &[tree::Expr], span: Span) -> Body {
        self.body(|lowering| Expr { kind: ExprKind::Solution(lowering.molecules(items)), span })
    }

    /// Lowers an expression that has a frame of its own.
    fn body(&mut self, lower: impl FnOnce(&mut Self) -> Expr) -> Body {
        let expr = lower(self);
        Body { slots: std::mem::take(&mut self.frame).slots, expr }
    }

    /// Whether another error would be reported. Suggesting a spelling is too slow to do for nothing.
    fn reports_more(&self) -> bool {
        self.errors.len() < MAX_DIAGNOSTICS
    }

    /// Records an error, and gives an expression to stand in for the faulty one.
    fn fail(&mut self, error: Diagnostic) -> ExprKind {
        if self.reports_more() {
            self.errors.push(error);
        }
        ExprKind::Literal(Literal::Bool(false))
    }

    /// Notes that evaluating the current declaration evaluates another. Making a rule does not run its body.
    fn depend_on(&mut self, position: usize) {
        if let (Some(uses), true) = (self.uses.last_mut(), self.outer.is_empty()) {
            uses.push(position);
        }
    }

    fn items(&mut self, items: &[tree::Expr]) -> Vec<Item> {
        let mut lowered = Vec::with_capacity(items.len());
        items.iter().for_each(|item| self.item(item, &mut lowered));
        lowered
    }
}
