//! `--set NAME=TEXT`.

use super::{InputError, cells};
use crate::ir::{BinaryOp, Builtin};
use crate::ops;
use crate::syntax::tree::{Expr, ExprKind, Operator};
use crate::syntax::{is_symbol, parse_items};
use crate::value::{List, Type, Value, with_stack};

/// Reads `text` as a value of the type of `default`, for the parameter `name`.
pub fn parameter(name: &str, default: &Value, text: &str) -> Result<Value, InputError> {
    let (ty, word) = (default.type_of(), text.trim());
    let written = || parse_items(word).ok().and_then(|items| elements(&items));
    let one = || parse_items(word).ok().filter(|items| items.len() == 1).and_then(|items| literal(&items[0]));
    let value = match ty {
        Type::String => Ok(Value::string(text)),
        Type::Bytes => Ok(Value::bytes(text.into())),
        Type::Bool => cells::boolean(word).map(Value::Bool),
        Type::Symbol => cells::check_symbol(word).map(|()| Value::symbol(word)),
        Type::Int => {
            cells::int(word).map(Value::Int).or_else(|why| one().filter(|value| value.type_of() == ty).ok_or(why))
        }
        Type::Float => {
            let number = cells::float(word).or_else(|| ops::as_float(&one()?));
            number.map(Value::Float).ok_or_else(|| cells::misfit(word, "a Float, which has a decimal point"))
        }
        // The brackets are a nuisance in a shell, so `1,2,3` and `1..3` will do.
        Type::List if word.is_empty() => Ok(Value::list([])),
        Type::List if !word.starts_with('[') => {
            written().map(Value::List).ok_or_else(|| cells::misfit(word, "a List of plain values"))
        }
        Type::Rule => Err("a rule cannot be set from the command line".into()),
        Type::List | Type::Tuple | Type::Solution | Type::Map => one()
            .filter(|value| value.type_of() == ty)
            .ok_or_else(|| cells::misfit(word, &format!("a {ty} of plain values"))),
    };
    value
        .map_err(|why| InputError::new(format!("cannot set `{name}`, whose default is {}: {why}", ops::brief(default))))
}

/// The value of an expression that computes nothing.
fn literal(expr: &Expr) -> Option<Value> {
    with_stack(|| match &expr.bare().kind {
        ExprKind::Literal(literal) => Some(literal.to_value()),
        ExprKind::Name(name) if name == "inf" => Some(Value::Float(f64::INFINITY)),
        ExprKind::Name(name) => is_symbol(name).then(|| Value::symbol(name)),
        ExprKind::Tuple(fields) => fields.iter().map(literal).collect::<Option<_>>().map(Value::Tuple),
        ExprKind::List(items) => elements(items).map(Value::List),
        ExprKind::Map(items) => crate::builtin::call(Builtin::MapOf, &[Value::List(elements(items)?)]).ok(),
        ExprKind::Solution(items) => {
            elements(items).map(|molecules| Value::Solution(crate::value::Solution::new(molecules)))
        }
        _ => None,
    })
}

fn elements(items: &[Expr]) -> Option<List> {
    items.iter().try_fold(List::default(), |list, item| {
        let more = match &item.kind {
            ExprKind::Binary(Operator::Strict(BinaryOp::Range), first, last) => {
                ops::binary(BinaryOp::Range, &literal(first)?, &literal(last)?).ok()?
            }
            _ => Value::list([literal(item)?]),
        };
        if let Ok(Value::List(joined)) = ops::binary(BinaryOp::Concat, &Value::List(list), &more) {
            Some(joined)
        } else {
            None
        }
    })
}
