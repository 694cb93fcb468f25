//! Which float results need their NaNs made canonical.
//!
//! Processors give a NaN different bits. Arithmetic and comparisons cannot tell, so a result that only they ever see,
//! directly or through locals, is left alone.

use foldhash::HashMap;
use wasmparser::{ContType, FrameKind, FuncType, ModuleArity, Operator, RefType, SubType};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lanes {
    F32,
    F64,
    F32x4,
    F64x2,
}

/// What an operator gives, if that can be a NaN whose bits the processor chooses.
fn arithmetic(operator: &Operator) -> Option<Lanes> {
    use Operator::*;
    Some(match operator {
        F32Add | F32Sub | F32Mul | F32Div | F32Min | F32Max | F32Sqrt | F32Ceil | F32Floor | F32Trunc | F32Nearest
        | F32DemoteF64 => Lanes::F32,
        F64Add | F64Sub | F64Mul | F64Div | F64Min | F64Max | F64Sqrt | F64Ceil | F64Floor | F64Trunc | F64Nearest
        | F64PromoteF32 => Lanes::F64,
        F32x4Add | F32x4Sub | F32x4Mul | F32x4Div | F32x4Min | F32x4Max | F32x4Sqrt | F32x4Ceil | F32x4Floor
        | F32x4Trunc | F32x4Nearest | F32x4DemoteF64x2Zero => Lanes::F32x4,
        F64x2Add | F64x2Sub | F64x2Mul | F64x2Div | F64x2Min | F64x2Max | F64x2Sqrt | F64x2Ceil | F64x2Floor
        | F64x2Trunc | F64x2Nearest | F64x2PromoteLowF32x4 => Lanes::F64x2,
        _ => return None,
    })
}

/// Whether its outcome is the same for every NaN. Vector operators are not: their lanes may be of another width.
fn is_blind(operator: &Operator) -> bool {
    use Operator::*;
    matches!(arithmetic(operator), Some(Lanes::F32 | Lanes::F64))
        || matches!(
            operator,
            F32Eq
                | F32Ne
                | F32Lt
                | F32Le
                | F32Gt
                | F32Ge
                | F64Eq
                | F64Ne
                | F64Lt
                | F64Le
                | F64Gt
                | F64Ge
                | I32TruncF32S
                | I32TruncF64S
                | I64TruncF64S
                | I32TruncSatF32S
                | I32TruncSatF64S
                | I64TruncSatF64S
                | Drop
        )
}

/// Where a value on the stack came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// The operator at this position.
    Operator(usize),
    Local(u32),
}

/// Whether `operator` is arithmetic on the very lanes that `origin` has just computed.
fn has_lanes_of(operator: &Operator, origin: Origin, operators: &[Operator]) -> bool {
    let converts = matches!(operator, Operator::F32x4DemoteF64x2Zero | Operator::F64x2PromoteLowF32x4);
    let Origin::Operator(position) = origin else { return false };
    !converts && arithmetic(operator).is_some_and(|lanes| arithmetic(&operators[position]) == Some(lanes))
}

/// For each operator, the lanes of its result if they must be made canonical.
pub(super) fn to_canonicalise(operators: &[Operator]) -> Vec<Option<Lanes>> {
    // The top of the stack, as far as straight-line code shows it; whatever was under it counts as seen already.
    let mut stack: Vec<Origin> = Vec::new();
    let mut seen: Vec<Origin> = Vec::new();
    let mut stored: HashMap<u32, Vec<Origin>> = HashMap::default();
    for (position, operator) in operators.iter().enumerate() {
        match operator {
            Operator::LocalGet { local_index } => stack.push(Origin::Local(*local_index)),
            Operator::LocalSet { local_index } => stored.entry(*local_index).or_default().extend(stack.pop()),
            Operator::LocalTee { local_index } => stored.entry(*local_index).or_default().extend(stack.last()),
            // These pass their operand's bits on.
            Operator::F32Abs | Operator::F32Neg | Operator::F64Abs | Operator::F64Neg => {}
            _ => match operator.operator_arity(&NoContext) {
                Some((taken, given)) => {
                    let operands = stack.drain(stack.len().saturating_sub(taken as usize)..);
                    seen.extend(
                        operands.filter(|origin| !is_blind(operator) && !has_lanes_of(operator, *origin, operators)),
                    );
                    stack.extend((0..given).map(|_| Origin::Operator(position)));
                }
                None => seen.append(&mut stack),
            },
        }
    }
    let mut canonical = vec![None; operators.len()];
    seen.append(&mut stack);
    while let Some(origin) = seen.pop() {
        match origin {
            Origin::Operator(position) => canonical[position] = arithmetic(&operators[position]),
            Origin::Local(local) => seen.extend(stored.remove(&local).unwrap_or_default()),
        }
    }
    canonical
}

/// Knows no type or label, so that calls and control flow have no arity.
struct NoContext;

impl ModuleArity for NoContext {
    fn sub_type_at(&self, _: u32) -> Option<&SubType> {
        None
    }

    fn tag_type_arity(&self, _: u32) -> Option<(u32, u32)> {
        None
    }

    fn type_index_of_function(&self, _: u32) -> Option<u32> {
        None
    }

    fn func_type_of_cont_type(&self, _: &ContType) -> Option<&FuncType> {
        None
    }

    fn sub_type_of_ref_type(&self, _: &RefType) -> Option<&SubType> {
        None
    }

    fn control_stack_height(&self) -> u32 {
        0
    }

    fn label_block(&self, _: u32) -> Option<(wasmparser::BlockType, FrameKind)> {
        None
    }

    fn block_type_arity(&self, _: wasmparser::BlockType) -> Option<(u32, u32)> {
        None
    }
}
