//! Type inference: from an expression and the types of its variables to a [`Term`], where there is one.

use std::rc::Rc;

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Filter, Pattern, PatternKind, Program, Span, UnaryOp};
use language::value::{Type, Value, with_stack};

use super::{Grid, Kind, Op, Register, Signature, Term, unbox, with_bindings, word};
use crate::eval::Operation;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Typed(pub Term, pub Type);

/// What a term may refer to. `None` means that it cannot be a word here.
pub(crate) trait Environment {
    fn constant(&mut self, index: usize) -> Option<Value>;
    /// A constant that is a table of numbers.
    fn grid(&mut self, index: usize) -> Option<Rc<Grid>>;
    /// The word of a string or symbol.
    fn intern(&mut self, _text: &Value) -> Option<i64> {
        None
    }
    /// A register with the length of the string or list in another.
    fn length(&mut self, _value: Register, _found: Type) -> Option<Register> {
        None
    }
    fn variable(&mut self, found: Type) -> Option<Register>;
    /// A number for the function on arguments of these kinds, and the kind of its result.
    fn function(&mut self, _index: usize, _arguments: &[Kind]) -> Option<(usize, Kind)> {
        None
    }
    /// Makes room for tuples and lists, if it can.
    fn make_room(&mut self) -> bool {
        false
    }
}

pub(crate) struct Typer<'a> {
    /// By slot.
    pub locals: Vec<Option<Typed>>,
    pub environment: &'a mut dyn Environment,
    pub program: &'a Program,
    /// How many more calls may be replaced by their function's body, where the environment has no functions.
    pub inline_allowance: u32,
}

fn is_number(found: Type) -> bool {
    matches!(found, Type::Int | Type::Float)
}

fn choice(condition: Term, then: Term, otherwise: Term) -> Term {
    match condition {
        Term::Word(0) => otherwise,
        Term::Word(_) => then,
        _ => Term::If(Box::new([condition, then, otherwise])),
    }
}

impl Typer<'_> {
    pub fn value(&mut self, value: &Value) -> Option<Typed> {
        let word = match value {
            Value::String(_) | Value::Symbol(_) => self.environment.intern(value),
            _ => unbox(value),
        };
        Some(Typed(Term::Word(word?), value.type_of()))
    }

    pub fn of_type(&mut self, expr: &Expr, wanted: Type) -> Option<Term> {
        self.term(expr).filter(|typed| typed.1 == wanted).map(|typed| typed.0)
    }

    /// Makes a pattern that is just a name stand for a new variable, if it takes every value of the type.
    pub fn bind(&mut self, pattern: &Pattern, found: Type) -> Option<Register> {
        let PatternKind::Bind(slot, filter) = &pattern.kind else { return None };
        if !filter.admits(found) || matches!(filter, Filter::Named(_)) {
            return None;
        }
        let register = self.environment.variable(found)?;
        if let Some(slot) = slot {
            self.locals[*slot] = Some(Typed(Term::Variable(register), found));
        }
        Some(register)
    }

    /// Binds patterns that stand side by side, unless they repeat a variable.
    pub fn bind_all(&mut self, patterns: &[Pattern], types: impl IntoIterator<Item = Type>) -> Option<Vec<Register>> {
        let slot = |pattern: &Pattern| if let PatternKind::Bind(slot, _) = pattern.kind { slot } else { None };
        let slots: Vec<_> = patterns.iter().filter_map(slot).collect();
        if (1..slots.len()).any(|at| slots[..at].contains(&slots[at])) {
            return None;
        }
        patterns.iter().zip(types).map(|(pattern, found)| self.bind(pattern, found)).collect()
    }

    pub fn term(&mut self, expr: &Expr) -> Option<Typed> {
        let typed = self.bare_term(expr)?;
        if matches!(expr.kind, ExprKind::If(..) | ExprKind::Let(..) | ExprKind::Call(..)) || !typed.0.ends_in_call() {
            return Some(typed);
        }
        // The call in `a || f(x)` or `int(f(x))` is not in tail position, and must count towards the depth.
        let result = self.environment.variable(typed.1)?;
        Some(with_bindings(vec![(result, typed.0)], Typed(Term::Variable(result), typed.1)))
    }

    fn bare_term(&mut self, expr: &Expr) -> Option<Typed> {
        with_stack(|| match &expr.kind {
            ExprKind::Literal(literal) => self.value(&literal.to_value()),
            ExprKind::Local(slot) => self.locals[*slot].clone(),
            ExprKind::Constant(index) => {
                let value = self.environment.constant(*index)?;
                self.value(&value)
            }
            ExprKind::Unary(op, operand) => apply(Operation::Unary(*op), vec![self.term(operand)?], expr.span),
            ExprKind::Binary(BinaryOp::Index, ..) => self.element(expr).or_else(|| self.compound(expr)),
            ExprKind::Builtin(Builtin::Length, operands) => {
                self.length(operands.first()?).or_else(|| self.compound(expr))
            }
            ExprKind::Binary(BinaryOp::Concat, ..) | ExprKind::Builtin(Builtin::Sum | Builtin::Contains, _) => {
                self.compound(expr)
            }
            ExprKind::Binary(op, a, b) => apply(Operation::Binary(*op), vec![self.term(a)?, self.term(b)?], expr.span),
            ExprKind::Builtin(builtin, operands) => {
                apply(Operation::Builtin(*builtin), self.terms(operands)?, expr.span)
            }
            ExprKind::And(a, b) | ExprKind::Or(a, b) => {
                let (a, b) = (self.of_type(a, Type::Bool)?, self.of_type(b, Type::Bool)?);
                let both = matches!(expr.kind, ExprKind::And(..));
                Some(Typed(if both { choice(a, b, Term::Word(0)) } else { choice(a, Term::Word(1), b) }, Type::Bool))
            }
            ExprKind::InstanceOf(inner, filter) => match self.term(inner)? {
                Typed(Term::Variable(_), found) if found != Type::Rule => {
                    self.value(&Value::Bool(filter.admits(found)))
                }
                _ => None,
            },
            ExprKind::If(condition, then, otherwise) => {
                let (condition, Typed(then, found)) = (self.of_type(condition, Type::Bool)?, self.term(then)?);
                Some(Typed(choice(condition, then, self.of_type(otherwise, found)?), found))
            }
            ExprKind::Let(pattern, value, body) => {
                if let (PatternKind::Tuple(parts), ExprKind::Binary(BinaryOp::Index, table, _)) =
                    (&pattern.kind, &value.kind)
                    && matches!(table.kind, ExprKind::Constant(_))
                {
                    return self.take_row_apart(parts, value, body);
                }
                let value = self.term(value)?;
                let bindings = self.take_apart(std::slice::from_ref(pattern), vec![value])?;
                Some(with_bindings(bindings, self.term(body)?))
            }
            ExprKind::Call(index, arguments) => {
                let arguments = self.terms(arguments)?;
                let kinds = arguments.iter().map(Typed::kind).collect::<Option<Vec<_>>>()?;
                let Some((function, result)) = self.environment.function(*index, &kinds) else {
                    return self.inline(*index, arguments);
                };
                let arguments = arguments.into_iter().map(|argument| argument.0).collect();
                Some(Typed::of_kind(Term::Call(function, arguments, expr.span), result))
            }
            _ => self.compound(expr),
        })
    }

    pub fn terms(&mut self, exprs: &[Expr]) -> Option<Vec<Typed>> {
        exprs.iter().map(|expr| self.term(expr)).collect()
    }
}

fn node(op: Op, operation: Operation, operands: Vec<Typed>, result: Type, span: Span) -> Typed {
    let signature = Signature { operation, operands: std::array::from_fn(|at| operands.get(at).map(|one| one.1)) };
    let terms: Vec<_> = operands.into_iter().map(|one| one.0).collect();
    let is_constant = terms.iter().all(|term| matches!(term, Term::Word(_)));
    let term = Term::Apply(if let Op::General(_) = op { Op::General(signature) } else { op }, terms, signature, span);
    Typed(is_constant.then(|| term.evaluate(&|_| 0)).flatten().map_or(term, Term::Word), result)
}

fn to_float(operand: Typed, span: Span) -> Typed {
    match operand {
        Typed(_, Type::Float) => operand,
        Typed(Term::Word(number), _) => Typed(Term::Word(word(number as f64)), Type::Float),
        _ => node(Op::ToFloat, Operation::Builtin(Builtin::Float), vec![operand], Type::Float, span),
    }
}

/// The instructions of a comparison, on Ints and on Floats.
fn comparison(op: BinaryOp) -> Option<(Op, Op)> {
    Some(match op {
        BinaryOp::Equal => (Op::Equal, Op::FloatEqual),
        BinaryOp::NotEqual => (Op::NotEqual, Op::FloatNotEqual),
        BinaryOp::Less => (Op::Less, Op::FloatLess),
        BinaryOp::LessOrEqual => (Op::LessOrEqual, Op::FloatLessOrEqual),
        BinaryOp::Greater => (Op::Greater, Op::FloatGreater),
        BinaryOp::GreaterOrEqual => (Op::GreaterOrEqual, Op::FloatGreaterOrEqual),
        _ => return None,
    })
}

/// The one instruction that does an operation on two Ints, if its result is a Bool, or an Int, as asked.
pub(crate) fn on_two_ints(operation: Operation, gives_bool: bool) -> Option<Op> {
    let operands = [0, 1].map(|register| Typed(Term::Variable(register), Type::Int));
    let Typed(Term::Apply(op, terms, ..), found) = apply(operation, operands.into(), Span::default())? else {
        return None;
    };
    (terms == [Term::Variable(0), Term::Variable(1)] && found == if gives_bool { Type::Bool } else { Type::Int })
        .then_some(op)
}

fn apply(operation: Operation, mut operands: Vec<Typed>, span: Span) -> Option<Typed> {
    use Builtin as B;
    use Operation::{Binary, Builtin as Call, Unary};
    let general = Op::General(Signature { operation, operands: [None; 3] });
    let all = |wanted: Type| operands.iter().all(|one| one.1 == wanted);
    let (ints, floats, bools) = (all(Type::Int), all(Type::Float), all(Type::Bool));
    let numbers = operands.iter().all(|one| is_number(one.1)) && (1..=3).contains(&operands.len());
    let as_floats = |operands: Vec<Typed>| operands.into_iter().map(|one| to_float(one, span)).collect();

    if let Binary(op) = operation
        && let Some((on_ints, on_floats)) = comparison(op)
    {
        let (a, b) = (&operands[0], &operands[1]);
        let exact = |one: &Typed| one.1 == Type::Float || matches!(one.0, Term::Word(n) if n.unsigned_abs() < 1 << 53);
        let identity = matches!(op, BinaryOp::Equal | BinaryOp::NotEqual);
        let harmless = |one: &Typed| matches!(one.0, Term::Word(_) | Term::Variable(_));
        let op = match () {
            _ if ints || (identity && a.1 == b.1 && matches!(a.1, Type::Bool | Type::String | Type::Symbol)) => on_ints,
            _ if numbers && exact(a) && exact(b) => {
                return Some(node(on_floats, operation, as_floats(operands), Type::Bool, span));
            }
            _ if numbers => general,
            _ if identity && a.1 != b.1 && harmless(a) && harmless(b) => {
                return Some(Typed(Term::Word(i64::from(op == BinaryOp::NotEqual)), Type::Bool));
            }
            _ => return None,
        };
        return Some(node(op, operation, operands, Type::Bool, span));
    }
    if operation == Unary(UnaryOp::Not) && bools {
        operands.push(Typed(Term::Word(1), Type::Bool));
        return Some(node(Op::Xor, operation, operands, Type::Bool, span));
    }
    if !numbers {
        return None;
    }
    let by_type = |on_ints, on_floats| if ints { (on_ints, Type::Int) } else { (on_floats, Type::Float) };
    let (op, result) = match (operation, operands.len()) {
        (Unary(UnaryOp::Negate), _) => by_type(Op::Negate, Op::FloatNegate),
        (Binary(BinaryOp::Add), _) => by_type(Op::Add, Op::FloatAdd),
        (Binary(BinaryOp::Subtract), _) => by_type(Op::Subtract, Op::FloatSubtract),
        (Binary(BinaryOp::Multiply), _) => by_type(Op::Multiply, Op::FloatMultiply),
        (Binary(BinaryOp::Divide), _) => by_type(Op::Divide, Op::FloatDivide),
        (Binary(BinaryOp::Remainder), _) => by_type(Op::Remainder, general),
        (Binary(BinaryOp::Modulo), _) => by_type(Op::Modulo, general),
        (Call(B::Abs), 1) => by_type(Op::Abs, Op::FloatAbs),
        (Call(B::Pow), 2) => by_type(Op::Pow, general),
        (Call(B::Min), 2) if ints || floats => by_type(Op::Min, general),
        (Call(B::Max), 2) if ints || floats => by_type(Op::Max, general),
        (Call(B::Min | B::Max), 3) if ints || floats => by_type(general, general),
        (Call(B::Sqrt), 1) => (Op::Sqrt, Type::Float),
        (Call(B::Exp | B::Log | B::Sin | B::Cos | B::Tan), 1) | (Call(B::Atan2), 2) => (general, Type::Float),
        (Call(B::Float), 1) => return operands.pop().map(|only| to_float(only, span)),
        (Call(B::Floor | B::Ceil | B::Round | B::Int), 1) if ints => return operands.pop(),
        (Call(B::Int), 1) => (Op::Truncate, Type::Int),
        (Call(B::Floor), 1) => (Op::Floor, Type::Int),
        (Call(B::Ceil), 1) => (Op::Ceil, Type::Int),
        (Call(B::Round), 1) => (Op::Round, Type::Int),
        _ if !ints => return None,
        (Call(B::MulMod), 3) => (Op::MulMod, Type::Int),
        (Call(B::PowMod), 3) => (general, Type::Int),
        (Call(B::BitAnd), 2) => (Op::And, Type::Int),
        (Call(B::BitOr), 2) => (Op::Or, Type::Int),
        (Call(B::BitXor), 2) => (Op::Xor, Type::Int),
        (Call(B::ShiftLeft), 2) => (Op::ShiftLeft, Type::Int),
        (Call(B::ShiftRight), 2) => (Op::ShiftRight, Type::Int),
        (Call(B::Hash | B::Random), 2) => {
            let stream = node(Op::Hash, Call(B::Hash), vec![operands.remove(0)], Type::Int, span);
            let seed = node(Op::Xor, Call(B::BitXor), vec![stream, operands.remove(0)], Type::Int, span);
            return apply(operation, vec![seed], span);
        }
        (Call(B::Hash), 1) => (Op::Hash, Type::Int),
        (Call(B::Random), 1) => return Some(node(Op::Random, operation, operands, Type::Float, span)),
        _ => return None,
    };
    Some(node(op, operation, if result == Type::Float { as_floats(operands) } else { operands }, result, span))
}
