//! Expressions as closures, with short cuts for the commonest operands.

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Literal, Span, UnaryOp};
use language::value::{Rule, Value, with_stack};
use language::{number, ops};

use super::{Context, Fault, Operation, Outcome, Output, Scope};

type Closure<T> = Box<dyn Fn(&mut Context) -> Outcome<T>>;
pub(crate) type Test = Closure<bool>;

pub(crate) enum Code {
    Local(usize),
    Int(i64),
    Run(Closure<Value>),
}

impl Code {
    pub(super) fn new(run: impl Fn(&mut Context) -> Outcome<Value> + 'static) -> Self {
        Self::Run(Box::new(run))
    }

    #[inline(always)]
    pub fn value(&self, context: &mut Context) -> Outcome<Value> {
        match self {
            Self::Local(place) => Ok(match context.local(*place) {
                Value::Int(number) => Value::Int(*number),
                other => other.clone(),
            }),
            Self::Int(number) => Ok(Value::Int(*number)),
            Self::Run(run) => run(context),
        }
    }
}

/// A closure for an operation on two values, which tries `on_ints` first.
fn pair<T: 'static>(
    (operation, span): (Operation, Span),
    [left, right]: [Code; 2],
    on_ints: impl Fn(i64, i64) -> Option<T> + 'static,
    convert: impl Fn(Value) -> T + 'static,
) -> Closure<T> {
    Box::new(move |context| {
        let operands = [left.value(context)?, right.value(context)?];
        if let [Value::Int(a), Value::Int(b)] = operands
            && let Some(result) = on_ints(a, b)
        {
            // Two Ints own nothing, and this spares a call to the destructor.
            std::mem::forget(operands);
            return Ok(result);
        }
        operation.run(&operands, span, context).map(&convert)
    })
}

fn arithmetic(
    site: (Operation, Span),
    operands: [Code; 2],
    on_ints: impl Fn(i64, i64) -> Option<i64> + 'static,
) -> Code {
    Code::Run(pair(site, operands, move |a, b| on_ints(a, b).map(Value::Int), |value| value))
}

fn comparison(site: (Operation, Span), operands: [Code; 2], on_ints: impl Fn(&i64, &i64) -> bool + 'static) -> Test {
    pair(site, operands, move |a, b| Some(on_ints(&a, &b)), |value| matches!(value, Value::Bool(true)))
}

fn two_operands(operation: Operation, span: Span, operands: [Code; 2]) -> Code {
    let site = (operation, span);
    match operation {
        Operation::Binary(BinaryOp::Add) => arithmetic(site, operands, i64::checked_add),
        Operation::Binary(BinaryOp::Subtract) => arithmetic(site, operands, i64::checked_sub),
        Operation::Binary(BinaryOp::Multiply) => arithmetic(site, operands, i64::checked_mul),
        Operation::Binary(BinaryOp::Divide) => arithmetic(site, operands, i64::checked_div),
        Operation::Binary(BinaryOp::Remainder) => arithmetic(site, operands, number::remainder),
        Operation::Binary(BinaryOp::Modulo) => arithmetic(site, operands, number::modulo),
        Operation::Builtin(Builtin::BitAnd) => arithmetic(site, operands, |a, b| Some(a & b)),
        Operation::Builtin(Builtin::BitOr) => arithmetic(site, operands, |a, b| Some(a | b)),
        Operation::Builtin(Builtin::BitXor) => arithmetic(site, operands, |a, b| Some(a ^ b)),
        Operation::Builtin(Builtin::ShiftLeft) => arithmetic(site, operands, number::shl),
        Operation::Builtin(Builtin::ShiftRight) => arithmetic(site, operands, number::shr),
        Operation::Builtin(Builtin::Min) => arithmetic(site, operands, |a, b| Some(a.min(b))),
        Operation::Builtin(Builtin::Max) => arithmetic(site, operands, |a, b| Some(a.max(b))),
        Operation::Builtin(Builtin::Pow) => arithmetic(site, operands, number::pow),
        _ => arithmetic(site, operands, |_, _| None),
    }
}

/// Evaluates the operands onto the stack, and gives them to `take`.
#[inline]
fn with_operands<T>(
    operands: &[Code],
    context: &mut Context,
    take: impl FnOnce(std::vec::Drain<Value>) -> T,
) -> Outcome<T> {
    let start = context.push_all(operands)?;
    Ok(take(context.stack.drain(start..)))
}

impl Context<'_> {
    /// Returns where on the stack the values start. After a fault the stack is as it was.
    #[inline]
    pub(super) fn push_all(&mut self, operands: &[Code]) -> Outcome<usize> {
        let start = self.stack.len();
        for operand in operands {
            match operand.value(self) {
                Ok(value) => self.stack.push(value),
                Err(fault) => {
                    self.stack.truncate(start);
                    return Err(fault);
                }
            }
        }
        Ok(start)
    }
}

impl Scope<'_> {
    pub fn expression(&mut self, expr: &Expr) -> Code {
        self.expression_at(expr, false)
    }

    /// `tail` says that the value is the function's result.
    pub(super) fn expression_at(&mut self, expr: &Expr, tail: bool) -> Code {
        let span = expr.span;
        with_stack(|| match &expr.kind {
            ExprKind::Literal(Literal::Int(number)) => Code::Int(*number),
            ExprKind::Literal(literal) => {
                let value = literal.to_value();
                Code::new(move |_| Ok(value.clone()))
            }
            ExprKind::Local(slot) => Code::Local(self.places[*slot]),
            &ExprKind::Constant(index) => Code::new(move |context| context.machine.force(index, context)),
            ExprKind::Rule(definition, captured) => {
                let (definition, name) = (*definition, self.program.rules[*definition].name.clone());
                let places: Vec<usize> = captured.iter().map(|slot| self.places[*slot]).collect();
                Code::new(move |context| {
                    let captured = places.iter().map(|place| context.local(*place).clone());
                    Fault::check_limits(Value::Rule(Rule::new(definition, name.clone(), captured)), span)
                })
            }
            ExprKind::Tuple(fields) => {
                let fields = self.expressions(fields);
                Code::new(move |context| {
                    Fault::check_limits(with_operands(&fields, context, |all| Value::tuple(all))?, span)
                })
            }
            ExprKind::List(items) | ExprKind::Solution(items) => {
                let (items, ordered) = (self.items(items), matches!(expr.kind, ExprKind::List(_)));
                Code::new(move |context| {
                    let mut output = Output::new(ordered, span);
                    items.run(context, &mut output)?;
                    Fault::check_limits(output.into_value(), span)
                })
            }
            _ if is_test(expr) => {
                let test = self.test(expr);
                Code::new(move |context| test(context).map(Value::Bool))
            }
            ExprKind::Unary(op, operand) => self.operation(Operation::Unary(*op), span, &[operand]),
            ExprKind::Binary(op, left, right) => self.operation(Operation::Binary(*op), span, &[left, right]),
            ExprKind::Builtin(builtin, all) => self.operation(Operation::Builtin(*builtin), span, &Vec::from_iter(all)),
            ExprKind::If(condition, then, otherwise) => {
                let condition = self.test(condition);
                let branches = [self.expression_at(otherwise, tail), self.expression_at(then, tail)];
                Code::new(move |context| branches[usize::from(condition(context)?)].value(context))
            }
            ExprKind::Let(pattern, value, body) => {
                let (value, pattern, body) =
                    (self.expression(value), self.matcher(pattern), self.expression_at(body, tail));
                Code::new(move |context| {
                    pattern.require(value.value(context)?, context)?;
                    body.value(context)
                })
            }
            ExprKind::Call(function, arguments) => self.call(*function, arguments, span, tail),
            ExprKind::Extern(index, arguments) => {
                let (index, arguments) = (*index, self.expressions(arguments));
                Code::new(move |context| {
                    let arguments = with_operands(&arguments, context, |all| Vec::from_iter(all))?;
                    context.machine.call_extern(index, &arguments, span, context)
                })
            }
            ExprKind::Try(inner) => self.attempt(inner),
            ExprKind::And(..) | ExprKind::Or(..) | ExprKind::InstanceOf(..) => unreachable!("these are tests"),
        })
    }

    pub(super) fn expressions(&mut self, exprs: &[Expr]) -> Vec<Code> {
        exprs.iter().map(|expr| self.expression(expr)).collect()
    }

    fn operation(&mut self, operation: Operation, span: Span, operands: &[&Expr]) -> Code {
        match operands {
            [only] => {
                let only = self.expression(only);
                Code::new(move |context| operation.run(&[only.value(context)?], span, context))
            }
            [left, right] => two_operands(operation, span, [self.expression(left), self.expression(right)]),
            _ => {
                let operands: Vec<Code> = operands.iter().map(|operand| self.expression(operand)).collect();
                Code::new(move |context| {
                    let values = with_operands(&operands, context, |all| smallvec::SmallVec::<[_; 4]>::from_iter(all))?;
                    operation.run(&values, span, context)
                })
            }
        }
    }

    fn attempt(&mut self, inner: &Expr) -> Code {
        let (span, inner) = (inner.span, self.expression(inner));
        let (ok, error) = (Value::symbol("Ok"), Value::symbol("Error"));
        Code::new(move |context| match inner.value(context) {
            Ok(value) => Fault::check_limits(Value::tuple([ok.clone(), value]), span),
            Err(fault) if fault.interrupts() => Err(fault),
            Err(fault) => Ok(Value::tuple([error.clone(), Value::string(&fault.message)])),
        })
    }

    /// Compiles an expression that has to give a Bool.
    pub fn test(&mut self, expr: &Expr) -> Test {
        let span = expr.span;
        with_stack(|| -> Test {
            match &expr.kind {
                ExprKind::And(left, right) => {
                    let (left, right) = (self.test(left), self.test(right));
                    Box::new(move |context| Ok(left(context)? && right(context)?))
                }
                ExprKind::Or(left, right) => {
                    let (left, right) = (self.test(left), self.test(right));
                    Box::new(move |context| Ok(left(context)? || right(context)?))
                }
                ExprKind::InstanceOf(inner, filter) => {
                    let (inner, filter) = (self.expression(inner), filter.clone());
                    Box::new(move |context| Ok(filter.accepts(&inner.value(context)?)))
                }
                ExprKind::Binary(op, left, right) if is_test(expr) => {
                    let (site, operands) =
                        ((Operation::Binary(*op), span), [self.expression(left), self.expression(right)]);
                    match op {
                        BinaryOp::Equal => comparison(site, operands, i64::eq),
                        BinaryOp::NotEqual => comparison(site, operands, i64::ne),
                        BinaryOp::Less => comparison(site, operands, i64::lt),
                        BinaryOp::LessOrEqual => comparison(site, operands, i64::le),
                        BinaryOp::Greater => comparison(site, operands, i64::gt),
                        _ => comparison(site, operands, i64::ge),
                    }
                }
                ExprKind::Unary(UnaryOp::Not, inner) if is_test(inner) => {
                    let inner = self.test(inner);
                    Box::new(move |context| Ok(!inner(context)?))
                }
                _ => {
                    let code = self.expression(expr);
                    Box::new(move |context| {
                        ops::truth(&code.value(context)?).map_err(|error| Fault::from_operator(error, span))
                    })
                }
            }
        })
    }
}

/// Whether an expression can only give a Bool.
fn is_test(expr: &Expr) -> bool {
    use BinaryOp::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
    matches!(
        expr.kind,
        ExprKind::And(..)
            | ExprKind::Or(..)
            | ExprKind::InstanceOf(..)
            | ExprKind::Binary(Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual, ..)
    )
}
