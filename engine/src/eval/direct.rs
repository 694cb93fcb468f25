//! Closures for operators and built-ins, which deal with the commonest operands themselves.

use language::builtin::sum_of_ints;
use language::ir::{BinaryOp, Builtin, Span};
use language::number;
use language::value::Value;

use super::expression::Closure;
use super::operation::{ELEMENT_COST, LIST_COST};
use super::{Code, Context, Operation, Outcome, Test};

type Site = (Operation, Span);

/// A closure for an operation on two values, which tries `on_ints` first.
fn pair<T: 'static>(
    site: Site,
    [left, right]: [Code; 2],
    on_ints: impl Fn(i64, i64) -> Option<T> + 'static,
    convert: impl Fn(Value) -> T + 'static,
) -> Closure<T> {
    Box::new(move |context| {
        let operands = match left.value(context)? {
            Value::Int(a) => match right.value(context)? {
                Value::Int(b) => match on_ints(a, b) {
                    Some(result) => return Ok(result),
                    None => [Value::Int(a), Value::Int(b)],
                },
                other => [Value::Int(a), other],
            },
            other => [other, right.value(context)?],
        };
        site.0.run(&operands, site.1, context).map(&convert)
    })
}

fn arithmetic(site: Site, operands: [Code; 2], on_ints: impl Fn(i64, i64) -> Option<i64> + 'static) -> Code {
    Code::Run(pair(site, operands, move |a, b| on_ints(a, b).map(Value::Int), |value| value))
}

fn relation(site: Site, operands: [Code; 2], on_ints: impl Fn(&i64, &i64) -> bool + 'static) -> Test {
    pair(site, operands, move |a, b| Some(on_ints(&a, &b)), |value| matches!(value, Value::Bool(true)))
}

pub(super) fn comparison(op: BinaryOp, span: Span, operands: [Code; 2]) -> Test {
    let site = (Operation::Binary(op), span);
    match op {
        BinaryOp::Equal => relation(site, operands, i64::eq),
        BinaryOp::NotEqual => relation(site, operands, i64::ne),
        BinaryOp::Less => relation(site, operands, i64::lt),
        BinaryOp::LessOrEqual => relation(site, operands, i64::le),
        BinaryOp::Greater => relation(site, operands, i64::gt),
        _ => relation(site, operands, i64::ge),
    }
}

/// A closure that looks at its first operand where it lies. `quick` gives the result and its cost, if it can.
fn inspecting<const N: usize>(
    site: Site,
    first: Code,
    others: [Code; N],
    quick: impl Fn(&Value, &[Value; N]) -> Option<(Value, u64)> + 'static,
) -> Code {
    Code::new(move |context| {
        let owned = if first.peek(context).is_some() { None } else { Some(first.value(context)?) };
        let mut values = [const { Value::Bool(false) }; N];
        for (value, code) in values.iter_mut().zip(&others) {
            // What it replaces owns nothing.
            std::mem::forget(std::mem::replace(value, code.value(context)?));
        }
        let subject = owned.as_ref().or_else(|| first.peek(context)).expect("it was evaluated, or lies at hand");
        let Some((result, cost)) = quick(subject, &values) else {
            return slowly(site, subject.clone(), &values, context);
        };
        context.charge(cost)?;
        Ok(result)
    })
}

#[inline(never)]
fn slowly(site: Site, first: Value, others: &[Value], context: &mut Context) -> Outcome<Value> {
    let operands: smallvec::SmallVec<[Value; 4]> = [first].into_iter().chain(others.iter().cloned()).collect();
    site.0.run(&operands, site.1, context)
}

fn length(value: &Value, _: &[Value; 0]) -> Option<(Value, u64)> {
    let length = match value {
        Value::List(list) => list.len(),
        Value::String(text) => text.char_count(),
        _ => return None,
    };
    Some((Value::Int(length as i64), 0))
}

fn sum(terms: &Value, _: &[Value; 0]) -> Option<(Value, u64)> {
    let Value::List(list) = terms else { return None };
    Some((Value::Int(sum_of_ints(list)?), ELEMENT_COST * list.len() as u64))
}

fn element(sequence: &Value, [index]: &[Value; 1]) -> Option<(Value, u64)> {
    let element = match (sequence, index) {
        (Value::List(list), Value::Int(index @ 0..)) => list.get(*index as usize),
        (Value::Tuple(fields), Value::Int(index @ 0..)) => fields.get(*index as usize).cloned(),
        _ => None,
    };
    Some((element?, 0))
}

fn contains_int(sequence: &Value, [wanted]: &[Value; 1]) -> Option<(Value, u64)> {
    let (Value::List(list), Value::Int(wanted)) = (sequence, wanted) else { return None };
    // What `Operation::run` would charge, since how a list is stored must not show in the work.
    let cost = ELEMENT_COST * list.len() as u64;
    for element in list.as_slice()? {
        match element {
            Value::Int(number) if number == wanted => return Some((Value::Bool(true), cost)),
            Value::Int(_) => {}
            _ => return None,
        }
    }
    Some((Value::Bool(false), cost))
}

fn join_short_lists(first: &Value, [second]: &[Value; 1]) -> Option<(Value, u64)> {
    let (Value::List(first), Value::List(second)) = (first, second) else { return None };
    let weight = first.contents().weight.saturating_add(second.contents().weight);
    (weight < 1 << 16 && first.len().saturating_add(second.len()) < 1 << 16)
        .then(|| (Value::List(first.concat(second)), LIST_COST))
}

fn ascii_slice(text: &Value, bounds: &[Value; 2]) -> Option<(Value, u64)> {
    let (Value::String(text), [Value::Int(from @ 0..), Value::Int(to @ 0..)]) = (text, bounds) else { return None };
    let part = text.get(*from as usize..*to as usize).filter(|_| text.char_count() == text.len())?;
    Some((Value::string(part), 10 + part.len() as u64 / 4))
}

pub(super) fn operation(operation: Operation, span: Span, operands: Vec<Code>) -> Code {
    let site = (operation, span);
    let operands = match <[Code; 2]>::try_from(operands) {
        Ok(two) => return two_operands(site, two),
        Err(operands) => operands,
    };
    let operands = match (operation, <[Code; 1]>::try_from(operands)) {
        (Operation::Builtin(Builtin::Length), Ok([only])) => return inspecting(site, only, [], length),
        (Operation::Builtin(Builtin::Sum), Ok([only])) => return inspecting(site, only, [], sum),
        (_, Ok([only])) => return Code::new(move |context| operation.run(&[only.value(context)?], span, context)),
        (_, Err(operands)) => operands,
    };
    match (operation, <[Code; 3]>::try_from(operands)) {
        (Operation::Builtin(Builtin::Slice), Ok([text, from, to])) => inspecting(site, text, [from, to], ascii_slice),
        (_, Ok([a, b, c])) => Code::new(move |context| {
            operation.run(&[a.value(context)?, b.value(context)?, c.value(context)?], span, context)
        }),
        (_, Err(operands)) => Code::new(move |context| {
            let values = operands.iter().map(|operand| operand.value(context)).collect::<Outcome<Vec<_>>>()?;
            operation.run(&values, span, context)
        }),
    }
}

fn two_operands(site: Site, [left, right]: [Code; 2]) -> Code {
    let operands = match site.0 {
        Operation::Binary(BinaryOp::Index) => return inspecting(site, left, [right], element),
        Operation::Builtin(Builtin::Contains) => return inspecting(site, left, [right], contains_int),
        Operation::Binary(BinaryOp::Concat) => return inspecting(site, left, [right], join_short_lists),
        _ => [left, right],
    };
    match site.0 {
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
