//! Expressions as closures, with short cuts for the commonest operands.

use std::cell::OnceCell;

use language::ir::{BinaryOp, Expr, ExprKind, Literal, Span, UnaryOp};
use language::ops;
use language::value::{Rule, Value, with_stack};

use super::output::Purpose;
use super::{Context, Fault, Operation, Outcome, Output, Scope, direct};

pub(super) type Closure<T> = Box<dyn Fn(&mut Context) -> Outcome<T>>;
pub(crate) type Test = Closure<bool>;

pub(crate) enum Code {
    Local(usize),
    Int(i64),
    /// Keeps the value once it is known.
    Constant(usize, OnceCell<Value>),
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
            Self::Constant(index, known) => match known.get() {
                Some(Value::Int(number)) => Ok(Value::Int(*number)),
                _ => read_constant(*index, known, context),
            },
            Self::Run(run) => run(context),
        }
    }

    /// The value, if it lies somewhere already.
    #[inline(always)]
    pub(super) fn peek<'a>(&'a self, context: &'a Context) -> Option<&'a Value> {
        match self {
            Self::Local(place) => Some(context.local(*place)),
            Self::Constant(_, known) => known.get(),
            _ => None,
        }
    }
}

#[inline(never)]
fn read_constant(index: usize, known: &OnceCell<Value>, context: &mut Context) -> Outcome<Value> {
    let value = context.machine.force(index, context)?;
    known.get_or_init(|| value.clone());
    Ok(value)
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
                Ok(Value::Int(number)) => self.stack.push(Value::Int(number)),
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
        if let Some(guess) = self.guess(expr, false) {
            let general = self.behind_guess(|scope| scope.expression(expr));
            return Code::new(move |context| match guess.word(context) {
                Some(number) => Ok(Value::Int(number)),
                None => general.value(context),
            });
        }
        let span = expr.span;
        with_stack(|| match &expr.kind {
            ExprKind::Literal(Literal::Int(number)) => Code::Int(*number),
            ExprKind::Literal(literal) => {
                let value = literal.to_value();
                Code::new(move |_| Ok(value.clone()))
            }
            ExprKind::Local(slot) => Code::Local(self.places[*slot]),
            ExprKind::Constant(index) => Code::Constant(*index, OnceCell::new()),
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
                let purpose = if matches!(expr.kind, ExprKind::List(_)) { Purpose::List } else { Purpose::Solution };
                let items = self.items(items);
                Code::new(move |context| {
                    let mut output = Output::new(purpose, span);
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
        direct::operation(operation, span, operands.iter().map(|operand| self.expression(operand)).collect())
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
        if let Some(guess) = self.guess(expr, true) {
            let general = self.behind_guess(|scope| scope.test(expr));
            return Box::new(move |context| match guess.word(context) {
                Some(truth) => Ok(truth != 0),
                None => general(context),
            });
        }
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
                    direct::comparison(*op, span, [self.expression(left), self.expression(right)])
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
