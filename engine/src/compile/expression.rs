//! Expressions, as values and as branches.

use language::ir::{BinaryOp, Expr, ExprKind, Literal, UnaryOp};
use language::ops;
use language::value::{Rule, Value, with_stack};

use super::list::only_element;
use super::{Compiler, Ty, Val};
use crate::fault::Fault;
use crate::ir::{Label, Operand};
use crate::vm::object::{BOOL, LIST, RULE, STRING};
use crate::vm::{Cell, Operation, with_host};

/// A tuple with more values than this is boxed at once, so that nesting cannot multiply the registers.
const MOST_IN_REGISTERS: usize = 64;

/// Is given each expression that may decide an outcome.
pub(super) type Leaf<'l, 'a, 'c> = &'l mut dyn FnMut(&mut Compiler<'a, 'c>, &Expr) -> Option<()>;

impl<'a, 'c> Compiler<'a, 'c> {
    pub fn literal(&mut self, literal: &Literal) -> Val {
        let value = literal.to_value();
        self.embed(&value, &Ty::of(&value))
    }

    /// A constant's evaluation is free, since only its first reader would pay.
    pub fn constant(&mut self, index: usize) -> Option<Val> {
        if !self.library.constants.contains_key(&index) {
            let outcome = match &self.interruption {
                Some(fault) => Err(fault.clone()),
                None => with_host(|host| self.library.environment.constant(index, host)),
            };
            let outcome = outcome.map(|(value, known)| self.embed(&value, &known));
            self.library.constants.insert(index, outcome);
        }
        match self.library.constants[&index].clone() {
            Ok(value) => Some(value),
            Err(fault) if fault.interrupts() => self.settle(Err(fault)),
            Err(fault) => self.attempt(&[], &Ty::Never, move |_, _| Err(fault.clone())),
        }
    }

    pub fn local(&self, slot: usize) -> Val {
        self.unit.locals[slot].clone().expect("a variable is bound before it is read")
    }

    pub(super) fn expressions<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Option<Vec<Val>> {
        exprs.into_iter().map(|expr| self.expression(expr)).collect()
    }

    pub fn expression(&mut self, expr: &Expr) -> Option<Val> {
        with_stack(|| self.lower(expr))
    }

    fn lower(&mut self, expr: &Expr) -> Option<Val> {
        let span = expr.span;
        let operate = |this: &mut Self, operation, operands: &[&Expr]| {
            let operands = this.expressions(operands.iter().copied())?;
            this.operate(operation, &operands, span)
        };
        match &expr.kind {
            ExprKind::Literal(literal) => Some(self.literal(literal)),
            ExprKind::Local(slot) => Some(self.local(*slot)),
            ExprKind::Constant(index) => self.constant(*index),
            ExprKind::Rule(definition, captured) => {
                let (definition, name) = (*definition, self.program.rules[*definition].name.clone());
                let captured: Vec<_> = captured.iter().map(|slot| self.local(*slot)).collect();
                let arguments = self.all_boxed(&captured);
                self.attempt(&arguments, &Ty::Tag(RULE), move |context, arguments| {
                    let rule =
                        Rule::new(definition, name.clone(), Cell::all(arguments).map(|cell| context.export(cell)));
                    context.import(&Fault::check_limits(Value::Rule(rule), span)?)
                })
            }
            ExprKind::Tuple(fields) => {
                let tuple = Val::Fields(self.expressions(fields)?.into());
                self.unit.span = span;
                Some(if tuple.size() > MOST_IN_REGISTERS {
                    Val::Word(tuple.ty(), self.boxed(&tuple)[1])
                } else {
                    tuple
                })
            }
            ExprKind::List(items) => self.list(items, span),
            ExprKind::Solution(items) => self.solution(items, span),
            ExprKind::Binary(BinaryOp::Concat, left, right) if let Some(element) = only_element(right) => {
                let (list, element) = (self.expression(left)?, self.expression(element)?);
                self.append(&list, &element, span)
            }
            ExprKind::Binary(BinaryOp::Concat, start, right)
                if let ExprKind::Binary(BinaryOp::Concat, left, middle) = &start.kind
                    && let Some(middle) = only_element(middle) =>
            {
                let (left, middle) = (self.expression(left)?, self.expression(middle)?);
                if left.tag() == Some(LIST) {
                    let right = self.expression(right)?;
                    return self.splice([left, middle, right], span);
                }
                let operands = [self.append(&left, &middle, start.span)?, self.expression(right)?];
                self.operate(Operation::Binary(BinaryOp::Concat), &operands, span)
            }
            ExprKind::Binary(BinaryOp::Concat, left, right) if let Some(element) = only_element(left) => {
                let (first, rest) = ([self.expression(element)?], self.expression(right)?);
                self.prepend(&first, &rest, span, |this| {
                    let operands = [this.list_of(&first, 0, true), rest.clone()];
                    this.operate(Operation::Binary(BinaryOp::Concat), &operands, span)
                })
            }
            ExprKind::Unary(op, operand) => operate(self, Operation::Unary(*op), &[operand]),
            ExprKind::Binary(op, left, right) => operate(self, Operation::Binary(*op), &[left, right]),
            ExprKind::Builtin(builtin, all) => operate(self, Operation::Builtin(*builtin), &Vec::from_iter(all)),
            ExprKind::And(..) | ExprKind::Or(..) | ExprKind::InstanceOf(..) => {
                let (mut merge, otherwise) = (self.begin_merge(), self.block());
                let holds = self.branch(expr, false, otherwise);
                self.arm(&mut merge, holds.map(|()| Val::bool(1)));
                self.end();
                self.arm(&mut merge, Some(Val::bool(0)));
                self.merged(merge)
            }
            ExprKind::If(condition, then, otherwise)
                if self.is_cheap(then, &mut 7) && self.is_cheap(otherwise, &mut 7) =>
            {
                self.choose(condition, then, otherwise)
            }
            ExprKind::Call(function, arguments) if !self.facts.is_small(*function) => {
                let arguments = self.expressions(arguments)?;
                self.call(*function, &arguments)
            }
            ExprKind::If(..) | ExprKind::Let(..) | ExprKind::Call(..) => {
                let mut merge = self.begin_merge();
                self.open_up(expr, &mut |this, leaf| {
                    let value = this.expression(leaf);
                    this.arm(&mut merge, value);
                    None
                });
                self.merged(merge)
            }
            ExprKind::Extern(index, arguments) => {
                let (index, environment, arguments) =
                    (*index, self.library.environment.clone(), self.expressions(arguments)?);
                let arguments = self.all_boxed(&arguments);
                self.attempt(&arguments, &Ty::Any, move |context, arguments| {
                    let values: Vec<_> = Cell::all(arguments).map(|cell| context.export(cell)).collect();
                    let result = environment.call_extern(index, &values, span, context)?;
                    context.import(&result)
                })
            }
            ExprKind::Try(inner) => self.catch(inner),
        }
    }

    /// Follows choices, `let`s and calls of small functions to the expressions that give the value.
    pub(super) fn outcomes(&mut self, expr: &Expr, leaf: Leaf<'_, 'a, 'c>) -> Option<()> {
        match &expr.kind {
            ExprKind::If(_, then, otherwise) if self.is_cheap(then, &mut 7) && self.is_cheap(otherwise, &mut 7) => {
                leaf(self, expr)
            }
            ExprKind::Call(function, _) if !self.facts.is_small(*function) => leaf(self, expr),
            _ => with_stack(|| self.open_up(expr, leaf)),
        }
    }

    fn open_up(&mut self, expr: &Expr, leaf: Leaf<'_, 'a, 'c>) -> Option<()> {
        match &expr.kind {
            ExprKind::If(condition, then, otherwise) => {
                self.either(condition, &mut |this, holds| this.outcomes(if holds { then } else { otherwise }, leaf))
            }
            ExprKind::Let(pattern, value, body) => {
                let value = self.expression(value)?;
                self.unbind(pattern);
                self.require(pattern, &value)?;
                self.outcomes(body, leaf)
            }
            ExprKind::Call(function, arguments) => {
                let (arguments, definition) = (self.expressions(arguments)?, &self.program.functions[*function]);
                let caller = std::mem::replace(&mut self.unit.locals, vec![None; definition.body.slots]);
                let in_function = std::mem::replace(&mut self.unit.in_function, true);
                let outcome =
                    self.enter(*function, &arguments).and_then(|()| self.outcomes(&definition.body.expr, leaf));
                (self.unit.locals, self.unit.in_function) = (caller, in_function);
                outcome
            }
            _ => leaf(self, expr),
        }
    }

    /// Writes both arms of a choice.
    pub(super) fn either(
        &mut self,
        condition: &Expr,
        arm: &mut dyn FnMut(&mut Self, bool) -> Option<()>,
    ) -> Option<()> {
        let (done, otherwise) = (self.block(), self.block());
        self.unit.branches += 1;
        let then = self.branch(condition, false, otherwise).and_then(|()| arm(self, true));
        if then.is_some() {
            self.jump(done);
        }
        self.end();
        let otherwise = arm(self, false);
        self.unit.branches -= 1;
        self.end();
        then.or(otherwise)
    }

    /// Goes to `target` if a condition is `when`.
    pub fn branch(&mut self, expr: &Expr, when: bool, target: Label) -> Option<()> {
        with_stack(|| match &expr.kind {
            ExprKind::And(left, right) | ExprKind::Or(left, right) => {
                let decides = matches!(expr.kind, ExprKind::Or(..));
                if decides == when {
                    self.branch(left, when, target)?;
                    return self.branch(right, when, target);
                }
                let decided = self.block();
                let _ = self.branch(left, decides, decided).and_then(|()| self.branch(right, when, target));
                self.end();
                Some(())
            }
            ExprKind::Unary(UnaryOp::Not, inner) if matches!(inner.kind, ExprKind::And(..) | ExprKind::Or(..)) => {
                self.branch(inner, !when, target)
            }
            _ => {
                let truth = self.truth(expr)?;
                if when {
                    self.jump_if(truth, target)
                } else {
                    self.jump_unless(truth, target)
                }
                Some(())
            }
        })
    }

    /// The word of an expression that has to give a Bool.
    fn truth(&mut self, expr: &Expr) -> Option<Operand> {
        if let ExprKind::InstanceOf(inner, filter) = &expr.kind {
            let value = self.expression(inner)?;
            return Some(self.accepts(filter, &value));
        }
        let (value, span) = (self.expression(expr)?, expr.span);
        if let Val::Word(Ty::BOOL, word) = value {
            return Some(word);
        }
        let cell = self.boxed(&value);
        let is_other = self.apply(crate::ir::Op::Ne, cell[0], BOOL);
        self.unit.doubtful_calls += 1;
        self.rarely(is_other);
        self.attempt(&cell, &Ty::Never, move |context, cell| {
            let truth = ops::truth(&context.export(Cell::new(cell[0], cell[1])));
            truth.map(Cell::bool).map_err(|error| Fault::from_operator(error, span))
        });
        self.end();
        Some(cell[1])
    }

    /// Whether an expression is a little arithmetic on Ints, which is cheaper to do in vain than to mispredict.
    fn is_cheap(&self, expr: &Expr, nodes_left: &mut u32) -> bool {
        use BinaryOp::{Add, Divide, Modulo, Multiply, Remainder, Subtract};
        let Some(left) = nodes_left.checked_sub(1) else { return false };
        *nodes_left = left;
        match &expr.kind {
            ExprKind::Literal(literal) => matches!(literal, Literal::Int(_)),
            ExprKind::Local(slot) => matches!(self.unit.locals[*slot], Some(Val::Word(Ty::INT, _))),
            ExprKind::Binary(Add | Subtract | Multiply, a, b) => {
                self.is_cheap(a, nodes_left) && self.is_cheap(b, nodes_left)
            }
            ExprKind::Binary(Divide | Remainder | Modulo, a, b) => {
                matches!(b.kind, ExprKind::Literal(Literal::Int(1..))) && self.is_cheap(a, nodes_left)
            }
            _ => false,
        }
    }

    /// Evaluates both arms, of which only the one that is taken may fail.
    fn choose(&mut self, condition: &Expr, then: &Expr, otherwise: &Expr) -> Option<Val> {
        let holds = self.truth(condition)?;
        let fails = self.not(holds);
        let [then, otherwise] = [(then, holds), (otherwise, fails)].map(|(arm, is_taken)| {
            self.unit.guard = Some(is_taken);
            self.expression(arm).map_or(0.into(), |value| self.boxed(&value)[1])
        });
        self.unit.guard = None;
        Some(Val::int(self.select(holds, then, otherwise)))
    }

    fn catch(&mut self, inner: &Expr) -> Option<Val> {
        let [ok, error] = ["Ok", "Error"].map(|name| self.literal(&Literal::Symbol(name.into())));
        let (mut merge, handler) = (self.begin_merge(), self.block());
        let outer = std::mem::replace(&mut self.unit.handler, handler);
        let value = self.expression(inner);
        self.arm(&mut merge, value.map(|value| Val::Fields([ok, value].into())));
        self.unit.handler = outer;
        self.end();
        let [_, word] = self.host(&[], |context, _| {
            let fault = context.take_fault();
            Ok(Cell::new(STRING, context.text(fault.message.as_bytes())?))
        });
        let message = Val::Word(Ty::STRING, word);
        self.keep(&message);
        self.arm(&mut merge, Some(Val::Fields([error, message].into())));
        self.merged(merge)
    }
}
