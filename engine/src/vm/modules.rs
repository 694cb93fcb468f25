//! The machine code of one program, which its steps share, and what becomes of code that takes many side exits.
//!
//! Each step has a virtual machine of its own, so the same code has other addresses and numbers in it. A module is
//! therefore filed under its code without the constants. Those that turn out to differ from step to step become
//! *relocations*, which are filled in when the module is loaded.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;

use crate::ir::{Function, FunctionId, Instruction, Operand};

/// A program keeps so many modules for its later steps.
const MOST_MODULES: usize = 256;
/// Code that has been outdated so often is compiled whole.
const MOST_PRUNINGS: u32 = 3;

/// A function, perhaps to be resumed at a loop, and then all that it may call. They call each other by their places
/// here, and every constant is 0.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub at_loop: Option<usize>,
    pub functions: Vec<Function>,
}

fn constants(functions: &mut [Function]) -> impl Iterator<Item = &mut Operand> {
    let operands = functions.iter_mut().flat_map(|function| &mut function.code).flat_map(Instruction::reads_mut);
    operands.filter(|operand| matches!(operand, Operand::Const(_)))
}

impl Source {
    /// Of the functions with these numbers. It comes with their constants.
    pub fn new(ids: &[FunctionId], mut functions: Vec<Function>, at_loop: Option<usize>) -> (Self, Vec<i64>) {
        for instruction in functions.iter_mut().flat_map(|function| &mut function.code) {
            if let Instruction::Call(callee, ..) | Instruction::TailCall(callee, _) = instruction {
                *callee = ids.iter().position(|id| id == callee).expect("a source has all callees");
            }
        }
        let take = |operand| if let Operand::Const(word) = std::mem::replace(operand, 0.into()) { word } else { 0 };
        let words = constants(&mut functions).map(take).collect();
        (Self { at_loop, functions }, words)
    }

    pub fn with_constants(&self, relocations: &Relocations) -> Vec<Function> {
        let mut functions = self.functions.clone();
        for (operand, &(word, group)) in constants(&mut functions).zip(&relocations.constants) {
            *operand = group.checked_sub(1).map_or(word.into(), |group| Operand::Relocated(group, word));
        }
        functions
    }
}

/// The constants that a module was compiled with, each with its group. Those of a group have always moved by the same
/// distance, and those of group 0 never.
pub(super) struct Relocations {
    constants: Vec<(i64, u32)>,
    pub groups: u32,
}

impl Relocations {
    pub fn none(words: &[i64]) -> Self {
        Self { constants: words.iter().map(|word| (*word, 0)).collect(), groups: 0 }
    }

    /// How far each group from 1 on must move to give these constants, if that can give them.
    pub fn distances(&self, words: &[i64]) -> Option<Vec<i64>> {
        let mut found = vec![None; self.groups as usize + 1];
        found[0] = Some(0);
        let mut moves =
            self.constants.iter().zip(words).map(|((old, group), new)| (*group as usize, new.wrapping_sub(*old)));
        moves.all(|(group, distance)| *found[group].get_or_insert(distance) == distance).then_some(())?;
        found[1..].iter().copied().collect()
    }

    /// Relocations that can give these constants, and all that the present ones can.
    pub fn widened(&self, words: &[i64]) -> Self {
        let mut groups = HashMap::from_iter([((0, 0), 0)]);
        let regroup = |(&(old, group), new): (&(i64, u32), &i64)| {
            let next = groups.len() as u32;
            (old, *groups.entry((group, new.wrapping_sub(old))).or_insert(next))
        };
        let constants = self.constants.iter().zip(words).map(regroup).collect();
        Self { constants, groups: groups.len() as u32 - 1 }
    }
}

/// Which instructions of each function have run, and how many modules made from earlier profiles are outdated.
#[derive(Clone)]
pub(super) struct Profile {
    pub has_run: Vec<Vec<bool>>,
    pub failures: u32,
}

impl Profile {
    pub fn empty(source: &Source) -> Self {
        Self {
            has_run: source.functions.iter().map(|function| vec![false; function.code.len()]).collect(),
            failures: 0,
        }
    }

    /// Adds what one function has run in the interpreter.
    pub fn add(&mut self, function: usize, has_run: impl Iterator<Item = bool>) {
        let is_whole = self.failures >= MOST_PRUNINGS;
        self.has_run[function].iter_mut().zip(has_run).for_each(|(all, here)| *all |= here || is_whole);
    }
}

pub(super) struct Module {
    pub code: wasmtime::Module,
    /// The places in its source of the functions that it has.
    pub members: Vec<usize>,
    pub relocations: Relocations,
    pub profile: Profile,
    /// What its side exits may cost before it is outdated, in interpreted instructions.
    pub patience: u64,
    pub wasted: AtomicU64,
    pub is_outdated: AtomicBool,
}

impl Module {
    /// Counts the cost of a side exit, and says whether the module is outdated.
    pub fn waste(&self, cost: u64) -> bool {
        if self.wasted.fetch_add(cost, Relaxed).saturating_add(cost) >= self.patience {
            self.is_outdated.store(true, Relaxed);
        }
        self.is_outdated.load(Relaxed)
    }

    /// The distances to load it with, if it is fit for code with these constants.
    pub fn fit(&self, constants: &[i64]) -> Option<Vec<i64>> {
        self.relocations.distances(constants).filter(|_| !self.is_outdated.load(Relaxed))
    }
}

#[derive(Default)]
pub(crate) struct Modules {
    by_source: Mutex<HashMap<Source, Arc<Module>>>,
    longest_micros: AtomicU64,
}

impl Modules {
    fn lock(&self) -> MutexGuard<'_, HashMap<Source, Arc<Module>>> {
        self.by_source.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn longest_compilation(&self) -> Duration {
        Duration::from_micros(self.longest_micros.load(Relaxed))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// The latest module of a source.
    pub(super) fn get(&self, source: &Source) -> Option<Arc<Module>> {
        self.lock().get(source).cloned()
    }

    pub(super) fn insert(&self, source: Source, module: Arc<Module>, compiled_in: Duration) {
        self.longest_micros.fetch_max(compiled_in.as_micros() as u64, Relaxed);
        let mut modules = self.lock();
        if modules.len() >= MOST_MODULES {
            modules.clear();
        }
        modules.insert(source, module);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_that_move_together_share_a_relocation() {
        let first = Relocations::none(&[7, 100, 108, 500]);
        assert_eq!(first.distances(&[7, 100, 108, 500]), Some(vec![]));
        assert_eq!(first.distances(&[7, 200, 208, 600]), None);
        let second = first.widened(&[7, 200, 208, 600]);
        assert_eq!(second.distances(&[7, 50, 58, 450]), Some(vec![-50]));
        assert_eq!(second.distances(&[7, 200, 208, 500]), None);
        let third = second.widened(&[7, 200, 208, 500]);
        assert_eq!(third.distances(&[7, 200, 208, 600]), Some(vec![100, 100]));
        assert_eq!(third.distances(&[8, 100, 108, 500]), None);
    }
}
