//! Finds, and replaces, the first solution in a molecule that may still react.

use language::value::{Solution, Value, with_stack};

fn first_active_part(molecule: &Value) -> Option<(usize, Value)> {
    match molecule {
        Value::Tuple(fields) => fields.iter().cloned().enumerate().find(|(_, field)| field.traits().is_active()),
        Value::List(list) => list.first_active().and_then(|at| Some((at, list.get(at)?))),
        _ => None,
    }
}

/// That solution, and how many values lie around its molecules.
pub(super) fn first_active(molecule: &Value) -> (Solution, u32) {
    let (mut value, mut depth) = (molecule.clone(), 1);
    loop {
        match (first_active_part(&value), value) {
            (Some((_, part)), _) => (value, depth) = (part, depth + 1),
            (None, Value::Solution(solution)) => return (solution, depth),
            (None, _) => unreachable!("an active molecule holds a solution"),
        }
    }
}

pub(super) fn replace_first_active(molecule: &Value, solution: Solution) -> Value {
    let Some((at, part)) = first_active_part(molecule) else { return Value::Solution(solution) };
    let part = with_stack(|| replace_first_active(&part, solution));
    match molecule {
        Value::Tuple(fields) => Value::tuple([&fields[..at], &[part], &fields[at + 1..]].concat()),
        Value::List(list) => {
            Value::List(list.slice(0, at).concat(&vec![part].into()).concat(&list.slice(at + 1, list.len())))
        }
        _ => unreachable!("only tuples and lists have parts"),
    }
}
