//! Expressions and items, by walking the tree.

use language::ir::{Body, Definition, Expr, ExprKind, Item, Pattern};
use language::value::Rule;
use language::{Value, builtin, ops, with_stack};

use crate::{Fault, Reducer};

/// The variables in scope, by slot. A binding is made in a copy, so it ends with its scope.
pub(crate) type Frame = Vec<Option<Value>>;

/// How many calls may wait for a result.
const MAX_CALL_DEPTH: u32 = 20_000;

/// An expression's value, or the call in tail position that will give it.
enum Tail {
    Value(Value),
    Call(usize, Vec<Value>),
}

impl Reducer<'_> {
    /// The molecules that the program starts with.
    pub fn first_solution(&self) -> Result<Vec<Value>, Fault> {
        release(elements(&self.evaluate(&self.program.main)?)?)
    }

    pub fn evaluate(&self, body: &Body) -> Result<Value, Fault> {
        self.value(&body.expr, &vec![None; body.slots]).map_err(outside_condition)
    }

    pub(crate) fn constant(&self, index: usize) -> Result<Value, Fault> {
        if let Some(known) = &self.constants.borrow()[index] {
            return Ok(known.clone());
        }
        let constant = &self.program.constants[index];
        let value = match &constant.definition {
            Definition::Let(body) | Definition::Param(body) => self.evaluate(body)?,
            Definition::Input(_) => return Err(Fault::Failed(format!("the input `{}` has no value", constant.name))),
        };
        self.set_constant(index, value.clone());
        Ok(value)
    }

    pub(crate) fn holds(&self, condition: &Expr, frame: &Frame) -> Result<bool, Fault> {
        Ok(ops::truth(&self.value(condition, frame)?)?)
    }

    fn value(&self, expr: &Expr, frame: &Frame) -> Result<Value, Fault> {
        let mut tail = with_stack(|| self.tail(expr, frame))?;
        loop {
            match tail {
                Tail::Value(value) => return Ok(value),
                Tail::Call(function, arguments) => {
                    tail = self.enter(function, &arguments).map_err(outside_condition)?
                }
            }
        }
    }

    fn values(&self, exprs: &[Expr], frame: &Frame) -> Result<Vec<Value>, Fault> {
        exprs.iter().map(|expr| self.value(expr, frame)).collect()
    }

    fn enter(&self, function: usize, arguments: &[Value]) -> Result<Tail, Fault> {
        self.burn()?;
        let function = &self.program.functions[function];
        if self.depth.get() == MAX_CALL_DEPTH {
            return Err(Fault::Failed(format!("`{}` recurses too deeply", function.name)));
        }
        let mut frame = vec![None; function.body.slots];
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            frame = self.bind(parameter, argument, &frame)?;
        }
        self.depth.update(|depth| depth + 1);
        let tail = with_stack(|| self.tail(&function.body.expr, &frame));
        self.depth.update(|depth| depth - 1);
        tail
    }

    fn bind(&self, pattern: &Pattern, value: &Value, frame: &Frame) -> Result<Frame, Fault> {
        let first = self.matches(pattern, value, frame)?.into_iter().next();
        first.ok_or_else(|| Fault::Failed(format!("{value} does not match the pattern")))
    }

    fn tail(&self, expr: &Expr, frame: &Frame) -> Result<Tail, Fault> {
        let value = |expr| self.value(expr, frame);
        Ok(Tail::Value(match &expr.kind {
            ExprKind::Literal(literal) => literal.to_value(),
            ExprKind::Local(slot) => local(frame, *slot),
            ExprKind::Constant(index) => self.constant(*index)?,
            ExprKind::Rule(index, captured) => {
                let name = self.program.rules[*index].name.clone();
                Value::Rule(Rule::new(*index, name, captured.iter().map(|slot| local(frame, *slot))))
            }
            ExprKind::Tuple(fields) => Value::tuple(self.values(fields, frame)?),
            ExprKind::List(items) => Value::list(self.items(items, frame)?),
            ExprKind::Solution(items) => Value::solution(self.items(items, frame)?),
            ExprKind::Unary(op, operand) => ops::unary(*op, &value(operand)?)?,
            ExprKind::Binary(op, left, right) => crate::arithmetic::binary(*op, &value(left)?, &value(right)?)?,
            ExprKind::And(left, right) => Value::Bool(self.holds(left, frame)? && self.holds(right, frame)?),
            ExprKind::Or(left, right) => Value::Bool(self.holds(left, frame)? || self.holds(right, frame)?),
            ExprKind::InstanceOf(operand, filter) => Value::Bool(filter.accepts(&value(operand)?)),
            ExprKind::If(condition, then, otherwise) => {
                return self.tail(if self.holds(condition, frame)? { then } else { otherwise }, frame);
            }
            ExprKind::Let(pattern, bound, body) => return self.tail(body, &self.bind(pattern, &value(bound)?, frame)?),
            ExprKind::Call(function, arguments) => return Ok(Tail::Call(*function, self.values(arguments, frame)?)),
            ExprKind::Builtin(function, arguments) => builtin::call(*function, &self.values(arguments, frame)?)?,
            ExprKind::Extern(..) => return Err(Fault::Failed("the reference reducer runs no kernels".into())),
            ExprKind::Try(attempt) => Value::tuple(match value(attempt) {
                Ok(value) => [Value::symbol("Ok"), value],
                Err(Fault::WrongType(message) | Fault::Failed(message)) => {
                    [Value::symbol("Error"), Value::string(&message)]
                }
                Err(Fault::Exhausted) => return Err(Fault::Exhausted),
            }),
        }))
    }

    pub(crate) fn items(&self, items: &[Item], frame: &Frame) -> Result<Vec<Value>, Fault> {
        let mut molecules = Vec::new();
        for item in items {
            molecules.extend(with_stack(|| self.item(item, frame))?);
        }
        Ok(molecules)
    }

    fn item(&self, item: &Item, frame: &Frame) -> Result<Vec<Value>, Fault> {
        match item {
            Item::One(expr) => Ok(vec![self.value(expr, frame)?]),
            Item::Spread(expr) => elements(&self.value(expr, frame)?),
            Item::If { condition, then, otherwise } => {
                self.items(if self.holds(condition, frame)? { then } else { otherwise }, frame)
            }
            Item::Let { pattern, value, body } => {
                self.items(body, &self.bind(pattern, &self.value(value, frame)?, frame)?)
            }
            Item::For { pattern, source, filter, body } => {
                let mut molecules = Vec::new();
                for element in elements(&self.value(source, frame)?)? {
                    let Some(frame) = self.matches(pattern, &element, frame)?.into_iter().next() else { continue };
                    if filter.as_ref().map_or(Ok(true), |filter| self.holds(filter, &frame))? {
                        molecules.extend(self.items(body, &frame)?);
                    }
                }
                Ok(molecules)
            }
        }
    }
}

pub(crate) fn local(frame: &Frame, slot: usize) -> Value {
    frame[slot].clone().expect("a checked program binds a variable before it uses it")
}

/// Only what is written in a condition itself makes it false by a wrong type.
pub(crate) fn outside_condition(fault: Fault) -> Fault {
    if let Fault::WrongType(message) = fault { Fault::Failed(message) } else { fault }
}

/// A list's elements, or a solution's molecules or a map's pairs in canonical order.
fn elements(value: &Value) -> Result<Vec<Value>, Fault> {
    match value {
        Value::List(list) => Ok(list.to_vec()),
        Value::Solution(solution) => Ok(solution.sorted().to_vec()),
        Value::Map(map) => Ok(map.pairs().to_vec()),
        _ => Err(Fault::WrongType(format!("{value} is not a list or a solution"))),
    }
}

/// The molecules as a solution holds them.
pub(crate) fn release(molecules: Vec<Value>) -> Result<Vec<Value>, Fault> {
    molecules
        .iter()
        .map(|molecule| molecule.released().ok_or_else(|| Fault::Failed("a NaN was released".into())))
        .collect()
}
