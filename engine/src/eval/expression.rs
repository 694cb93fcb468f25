//! Expressions as closures, with short cuts for the commonest operands.

use std::cell::OnceCell;

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Literal, Span, UnaryOp};
use language::ops;
use language::value::{Rule, Value, with_stack};

use super::guess::Guess;
use super::output::Purpose;
use super::{Context, Fault, Operation, Outcome, Output, Scope, direct};

pub(super) type Closure<T> = Box<dyn Fn(&mut Context) -> Outcome<T>>;
pub(crate) type Test = Closure<bool>;

pub(crate) enum Code {
    Local(usize),
    Int(i64),
    /// Keeps the value once it is known.
    Constant(usize, OnceCell<Value>),
    /// With the general code for when the guess is wrong.
    Guessed(Guess, Box<Code>),
    Run(Closure<Value>),
}

impl Code {
    pub(super) fn new(run: impl Fn(&mut Context) -> Outcome<Value> + 'static) -> Self {
        Self::Run(Box::new(run))
    }

    /// The value, if it is an Int that is quickly had. Such an Int stays in a register.
    #[inline(always)]
    pub(super) fn quick_int(&self, context: &Context) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Guessed(guess, _) => guess.word(context),
            _ if let Some(Value::Int(number)) = self.peek(context) => Some(*number),
            _ => None,
        }
    }

    /// The value, where there is no quick Int.
    #[inline(always)]
    pub(super) fn other_value(&self, context: &mut Context) -> Outcome<Value> {
        match self {
            Self::Local(place) => Ok(context.local(*place).clone()),
            Self::Run(run) => run(context),
            _ => self.rare_value(context),
        }
    }

    #[inline(never)]
    fn rare_value(&self, context: &mut Context) -> Outcome<Value> {
        match self {
            Self::Guessed(_, general) => general.value(context),
            Self::Constant(index, known) => {
                let value = context.machine.force(*index, context)?;
                Ok(known.get_or_init(|| value).clone())
            }
            _ => self.value(context),
        }
    }

    #[inline(always)]
    pub fn value(&self, context: &mut Context) -> Outcome<Value> {
        match self.quick_int(context) {
            Some(number) => Ok(Value::Int(number)),
            None => self.other_value(context),
        }
    }

    #[inline(always)]
    pub(super) fn push_to(&self, values: &mut Vec<Value>, context: &mut Context) -> Outcome<()> {
        match self.quick_int(context) {
            Some(number) => push_int(values, number),
            None => push(values, self.other_value(context)?),
        }
        Ok(())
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

/// A plain `push` builds the value aside in case the vector has to grow, and then waits to copy it in one piece.
#[inline(always)]
fn push_int(values: &mut Vec<Value>, number: i64) {
    values.extend(std::iter::once_with(|| Value::Int(number)));
}

#[inline(always)]
fn push(values: &mut Vec<Value>, value: Value) {
    match value {
        Value::Int(number) => push_int(values, number),
        other => values.push(other),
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
            if let Some(number) = operand.quick_int(self) {
                push_int(&mut self.stack, number);
                continue;
            }
            match operand.other_value(self) {
                Ok(value) => push(&mut self.stack, value),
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
            return Code::Guessed(guess, Box::new(general));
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
                ExprKind::Unary(UnaryOp::Not, inner)
                    if is_test(inner) || matches!(inner.kind, ExprKind::Builtin(Builtin::Contains, _)) =>
                {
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
