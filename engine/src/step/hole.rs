//! A placeholder's bytes: a molecule with one of its solutions cut out, and the path to the hole.

use language::value::{List, Solution, Value, with_stack};

use crate::{Batch, Trouble};

/// Cuts out the first solution in a molecule that is wanted. Whatever holds a wanted value must be wanted too.
pub(super) fn cut(molecule: &Value, wanted: impl Fn(&Value) -> bool) -> Option<(Batch, Solution)> {
    let mut path = Vec::new();
    let mut part = molecule.clone();
    let inner = loop {
        let active = |(_, child): &(usize, Value)| wanted(child);
        let (place, child) = match &part {
            Value::Solution(inner) => break inner.clone(),
            Value::Tuple(fields) => fields.iter().cloned().enumerate().find(active)?,
            Value::List(elements) => elements.iter().enumerate().find(active)?,
            _ => return None,
        };
        path.push(place);
        part = child;
    };
    let holed = replace(molecule, &path, Value::solution([]))?;
    let path = Value::list(path.into_iter().map(|place| Value::Int(place as i64)));
    Some(([Value::tuple([path, holed])].into_iter().collect(), inner))
}

/// The molecule again, with these molecules as the solution that was cut out.
pub(super) fn fill(placeholder: &Batch, molecules: Batch, inert: bool) -> Result<Batch, Trouble> {
    let inner = Value::Solution(molecules.into_solution(inert));
    let filled = open(placeholder).and_then(|(path, holed)| replace(&holed, &path, inner));
    filled.map(|molecule| [molecule].into_iter().collect()).ok_or_else(|| Trouble::damaged("a placeholder has no hole"))
}

pub(super) fn path(placeholder: &Batch) -> Vec<usize> {
    open(placeholder).map(|(path, _)| path).unwrap_or_default()
}

fn open(placeholder: &Batch) -> Option<(Vec<usize>, Value)> {
    let Value::Tuple(parts) = placeholder.iter().next()? else { return None };
    let [Value::List(path), holed] = &parts[..] else { return None };
    let place = |place| if let Value::Int(place) = place { usize::try_from(place).ok() } else { None };
    Some((path.iter().map(place).collect::<Option<_>>()?, holed.clone()))
}

fn replace(whole: &Value, path: &[usize], new: Value) -> Option<Value> {
    let Some((&place, deeper)) = path.split_first() else { return Some(new) };
    with_stack(|| match whole {
        Value::Tuple(fields) => {
            let mut fields = fields.to_vec();
            fields[place] = replace(fields.get(place)?, deeper, new)?;
            Some(Value::tuple(fields))
        }
        Value::List(elements) => {
            let element: List = [replace(&elements.get(place)?, deeper, new)?].into_iter().collect();
            Some(Value::List(
                elements.slice(0, place).concat(&element).concat(&elements.slice(place + 1, elements.len())),
            ))
        }
        _ => None,
    })
}
