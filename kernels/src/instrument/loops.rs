//! What a function's loops cost, and which locals they carry from turn to turn.

use foldhash::HashMap;
use wasmparser::Operator;

/// A larger region is mostly branches that are not taken, as in an interpreter's loop.
const MAX_COST: i32 = 256;
const CALL_COST: i32 = 8;

/// A function or a loop, without the loops inside it.
#[derive(Default)]
pub(super) struct Region {
    pub cost: i32,
    /// The locals that it reads and then writes, in order of their first write.
    pub carried: Vec<u32>,
    /// For each local met so far, whether it has only been read.
    only_read: HashMap<u32, bool>,
}

pub(super) fn is_call(operator: &Operator) -> bool {
    use Operator::*;
    matches!(operator, Call { .. } | CallIndirect { .. } | ReturnCall { .. } | ReturnCallIndirect { .. })
}

/// The function's own region, and then each loop's, in order.
pub(super) fn regions(operators: &[Operator]) -> Vec<Region> {
    let (mut regions, mut current, mut enclosing) = (vec![Region::default()], 0, Vec::new());
    for operator in operators {
        let region = &mut regions[current];
        region.cost = MAX_COST.min(region.cost + if is_call(operator) { CALL_COST } else { 1 });
        match *operator {
            Operator::LocalGet { local_index } => _ = region.only_read.entry(local_index).or_insert(true),
            Operator::LocalSet { local_index } | Operator::LocalTee { local_index } => {
                let was_read = region.only_read.insert(local_index, false) == Some(true);
                region.carried.extend(was_read.then_some(local_index));
            }
            Operator::Block { .. } | Operator::If { .. } | Operator::TryTable { .. } => enclosing.push(current),
            Operator::Loop { .. } => {
                enclosing.push(std::mem::replace(&mut current, regions.len()));
                regions.push(Region::default());
            }
            Operator::End => current = enclosing.pop().unwrap_or(0),
            _ => {}
        }
    }
    regions
}
