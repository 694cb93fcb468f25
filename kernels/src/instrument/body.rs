//! One function, rewritten.
//!
//! A call costs the function's instructions outside its loops, and a turn of a loop those outside its inner loops.
//! Loops count in a local, which costs one register, and hand their count to the global fuel now and then.

use wasm_encoder::{BlockType, BranchHint, Catch, Function};
use wasmparser::{FunctionBody, Operator, Result};

use super::emitter::{Emitter, LABELS_AROUND_LOOP};
use super::loops::{self, Region, is_call};
use super::{Added, encoded_type, nans};

/// A function this small, with no loop or call, is left to its caller's count.
const SMALL_LEAF_COST: i32 = 64;
/// A function with no call and a frame this small fits in the margin of the native stack, and needs no check.
const SMALL_FRAME_BYTES: i32 = 64 << 10;
/// What throwing an exception counts as.
const THROW_COST: i64 = 2000;

pub(super) struct Rewritten {
    pub function: Function,
    pub hints: Vec<BranchHint>,
    /// The functions that it calls, unless it may change its instance.
    pub callees_if_pure: Option<Vec<u32>>,
}

/// Whether its time grows with its last operand.
fn is_bulk(operator: &Operator) -> bool {
    use Operator::*;
    matches!(
        operator,
        MemoryCopy { .. }
            | MemoryFill { .. }
            | MemoryInit { .. }
            | TableCopy { .. }
            | TableFill { .. }
            | TableInit { .. }
    )
}

/// Whether it may change the instance, other than by calling a known function.
fn has_effect(operator: &Operator) -> bool {
    use Operator::*;
    is_bulk(operator)
        || matches!(
            operator,
            I32Store { .. }
                | I32Store8 { .. }
                | I32Store16 { .. }
                | I64Store { .. }
                | I64Store8 { .. }
                | I64Store16 { .. }
                | I64Store32 { .. }
                | F32Store { .. }
                | F64Store { .. }
                | V128Store { .. }
                | V128Store8Lane { .. }
                | V128Store16Lane { .. }
                | V128Store32Lane { .. }
                | V128Store64Lane { .. }
                | GlobalSet { .. }
                | TableSet { .. }
                | TableGrow { .. }
                | MemoryGrow { .. }
                | DataDrop { .. }
                | ElemDrop { .. }
                | Throw { .. }
                | CallIndirect { .. }
                | ReturnCallIndirect { .. }
        )
}

pub(super) fn rewrite(
    module: &[u8],
    body: &FunctionBody,
    parameters: &[wasmparser::ValType],
    results: BlockType,
    added: Added,
) -> Result<Rewritten> {
    let locals = body.get_locals_reader()?.into_iter().collect::<Result<Vec<_>>>()?;
    let locals: Vec<_> = locals.iter().map(|(count, ty)| (*count, encoded_type(ty))).collect();
    let mut out = Emitter::new(parameters.iter().map(encoded_type), &locals, added);
    let (operators, mut offsets): (Vec<_>, Vec<_>) =
        body.get_operators_reader()?.into_iter_with_offsets().collect::<Result<_>>()?;
    offsets.push(body.range().end);
    let regions = loops::regions(&operators);
    let has_loops = regions.len() > 1;
    let (frame_bytes, has_calls) = (out.frame_bytes(operators.len()), operators.iter().any(is_call));
    if has_calls || frame_bytes > SMALL_FRAME_BYTES {
        out.enter_frame(frame_bytes);
    }
    if has_loops || has_calls || regions[0].cost > SMALL_LEAF_COST {
        out.charge(|code| _ = code.i64_const(regions[0].cost.into()));
    }
    if has_loops {
        // A branch out of the function now lands at the end of this block, which the body's last `end` closes.
        out.code().block(results);
        out.renew_allowance();
    }
    let (mut loops, mut blocks) = (regions[1..].iter(), Blocks::default());
    for ((operator, range), nan) in operators.iter().zip(offsets.windows(2)).zip(nans::to_canonicalise(&operators)) {
        let copy = |out: &mut Emitter| _ = out.function.raw(module[range[0]..range[1]].iter().copied());
        if is_call(operator) {
            let is_last = matches!(operator, Operator::ReturnCall { .. } | Operator::ReturnCallIndirect { .. });
            out.pass_stack(if is_last { frame_bytes } else { 0 });
        }
        match operator {
            Operator::Br { relative_depth } => _ = out.code().br(blocks.label(*relative_depth)),
            Operator::BrIf { relative_depth } => _ = out.code().br_if(blocks.label(*relative_depth)),
            Operator::BrTable { targets } => {
                let labels = targets.targets().map(|depth| Ok(blocks.label(depth?))).collect::<Result<Vec<_>>>()?;
                out.code().br_table(labels, blocks.label(targets.default()));
            }
            Operator::Loop { blockty } => {
                let region = loops.next().expect("each loop has a region");
                match block_type(blockty) {
                    ty @ BlockType::FunctionType(_) => {
                        out.code().loop_(ty);
                        out.count_in_place(region.cost, &region.carried);
                    }
                    results => out.open_loop(results, region.cost),
                }
                blocks.enter((!matches!(blockty, wasmparser::BlockType::FuncType(_))).then_some(region));
            }
            Operator::Block { .. } | Operator::If { .. } => {
                copy(&mut out);
                blocks.enter(None);
            }
            Operator::TryTable { try_table } => {
                out.code()
                    .try_table(block_type(&try_table.ty), try_table.catches.iter().map(|catch| blocks.catch(catch)));
                blocks.enter(None);
            }
            Operator::Throw { .. } | Operator::ThrowRef => {
                if has_loops {
                    out.hand_over_loops();
                    out.renew_allowance();
                }
                out.charge(|code| _ = code.i64_const(THROW_COST));
                copy(&mut out);
            }
            Operator::End => {
                copy(&mut out);
                if let Some((_, Some(region))) = blocks.open.pop() {
                    out.close_loop(&region.carried);
                }
            }
            Operator::Return | Operator::ReturnCall { .. } | Operator::ReturnCallIndirect { .. } if has_loops => {
                out.hand_over_loops();
                copy(&mut out);
            }
            _ if is_bulk(operator) => {
                out.charge_length();
                copy(&mut out);
            }
            _ => copy(&mut out),
        }
        nan.into_iter().for_each(|lanes| out.canonicalise(lanes));
    }
    if has_loops {
        out.hand_over_loops();
        out.code().end();
    }

    let callee = |operator: &Operator| match operator {
        Operator::Call { function_index } | Operator::ReturnCall { function_index } => Some(*function_index),
        _ => None,
    };
    let callees_if_pure = (!operators.iter().any(has_effect)).then(|| operators.iter().filter_map(callee).collect());
    Ok(Rewritten { function: out.function, hints: out.hints, callees_if_pure })
}

fn block_type(ty: &wasmparser::BlockType) -> BlockType {
    match ty {
        wasmparser::BlockType::Empty => BlockType::Empty,
        wasmparser::BlockType::Type(ty) => BlockType::Result(encoded_type(ty)),
        wasmparser::BlockType::FuncType(ty) => BlockType::FunctionType(*ty),
    }
}

/// The blocks of the original that are open, outermost first.
#[derive(Default)]
struct Blocks<'a> {
    /// Each with the count of labels added around it and those outside it, and its region if it is such a loop.
    open: Vec<(u32, Option<&'a Region>)>,
}

impl<'a> Blocks<'a> {
    /// The labels added outside the block that is `depth` levels out.
    fn added_outside(&self, depth: u32) -> u32 {
        self.open.iter().rev().nth(depth as usize).map_or(0, |(added, _)| *added)
    }

    /// What a branch's `depth` has become.
    fn label(&self, depth: u32) -> u32 {
        depth + self.added_outside(0) - self.added_outside(depth)
    }

    fn catch(&self, catch: &wasmparser::Catch) -> Catch {
        match *catch {
            wasmparser::Catch::One { tag, label } => Catch::One { tag, label: self.label(label) },
            wasmparser::Catch::OneRef { tag, label } => Catch::OneRef { tag, label: self.label(label) },
            wasmparser::Catch::All { label } => Catch::All { label: self.label(label) },
            wasmparser::Catch::AllRef { label } => Catch::AllRef { label: self.label(label) },
        }
    }

    fn enter(&mut self, wrapped_loop: Option<&'a Region>) {
        self.open.push((self.added_outside(0) + wrapped_loop.map_or(0, |_| LABELS_AROUND_LOOP), wrapped_loop));
    }
}
