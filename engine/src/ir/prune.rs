//! Leaves out of a function the guesses that the interpreter has never needed, and folds the tests that this makes certain.
//!
//! Code for a value of unknown type tries each type in turn. Once the arms that were never taken are gone, the first
//! test of a tag decides all later ones, and what is left is typed code. Where an arm was cut, compiled code takes a
//! *side exit*: the interpreter finishes the call. So pruning changes nothing but the time.

use super::{Function, Instruction, Op, Operand, Var};

/// Other code that has not run yet often will, and is cut only in long stretches of a function that is dear to compile.
const LONG_STRETCH: usize = 100;
const LONG_FUNCTION: usize = 3000;
const MOST_FACTS: usize = 48;

/// Each instruction keeps its place.
pub(crate) struct Pruned {
    pub code: Vec<Option<Instruction>>,
    /// The places before which it takes a side exit, in order.
    pub exits: Vec<usize>,
}

/// Variables that are known to equal a constant, or a Float in another register. The latest is last.
#[derive(Clone, Default)]
struct Facts(Vec<(Var, Operand)>);

impl Facts {
    fn fold(&self, operand: Operand) -> Operand {
        let known = self.0.iter().rev().find(|(var, _)| Operand::Var(*var) == operand);
        known.map_or(operand, |(_, value)| *value)
    }

    fn forget(&mut self, vars: &[Var]) {
        self.0.retain(|(known, value)| !vars.iter().any(|var| var == known || Operand::Var(*var) == *value));
    }

    fn with(mut self, fact: Option<(Var, Operand)>) -> Self {
        self.0.extend(fact);
        self.0.drain(..self.0.len().saturating_sub(MOST_FACTS));
        self
    }
}

/// Adds a way to a place, where only what holds on every way is known. `None` stands for a place with no way to it.
fn join(place: &mut Option<Facts>, way: Option<Facts>) {
    match (place.as_mut(), way) {
        (Some(known), Some(way)) => known.0.retain(|fact| way.0.contains(fact)),
        (None, way) => *place = way,
        _ => {}
    }
}

impl Function {
    /// What a branch shows where its condition is false, and where it is true.
    fn lessons(&self, place: usize, condition: Operand) -> [Option<(Var, Operand)>; 2] {
        match self.code[place.saturating_sub(1)] {
            Instruction::Apply(result, op @ (Op::Eq | Op::Ne), Operand::Var(var), Operand::Const(word))
                if Operand::Var(result) == condition && result != var =>
            {
                [Op::Ne, Op::Eq].map(|equal| (op == equal).then_some((var, word.into())))
            }
            _ => [None; 2],
        }
    }

    /// The instructions inside the block that starts at a place.
    fn inside(&self, place: usize) -> impl Iterator<Item = &Instruction> {
        let mut depth = 1;
        self.code[place + 1..].iter().take_while(move |instruction| {
            match instruction {
                Instruction::Block(_) | Instruction::Loop(_) | Instruction::If { .. } => depth += 1,
                Instruction::End => depth -= 1,
                _ => {}
            }
            depth > 0
        })
    }

    /// `has_run` has an entry for each instruction. `at_loop` is a loop that may be entered with nothing known.
    pub fn pruned(&self, has_run: &[bool], at_loop: Option<usize>) -> Pruned {
        let mut pruned = Pruned { code: Vec::with_capacity(self.code.len()), exits: Vec::new() };
        let (mut here, mut at_label) = (Some(Facts::default()), vec![None; self.labels as usize]);
        // Each open block's label, unless it is a loop.
        let (mut open, mut kept_until) = (Vec::new(), if has_run[0] { 0 } else { usize::MAX });
        for (place, instruction) in self.code.iter().enumerate() {
            let is_marker = matches!(instruction, Instruction::Block(_) | Instruction::End | Instruction::Jump(_));
            if at_loop.is_some_and(|at| place <= at) {
                here = here.map(|_| Facts::default()).or((Some(place) == at_loop).then(Facts::default));
            }
            if here.is_some() && !has_run[place] && !is_marker && place >= kept_until {
                let length = has_run[place..].iter().take_while(|has_run| !**has_run).count();
                if *instruction == Instruction::Guess || length >= LONG_STRETCH && self.code.len() >= LONG_FUNCTION {
                    pruned.exits.push(place);
                    here = None;
                } else {
                    kept_until = place + length;
                }
            }
            let fold = |operand| here.as_ref().map_or(Operand::Const(0), |known| known.fold(operand));
            let folded = match *instruction {
                Instruction::If { label, condition, rare } => {
                    Instruction::If { label, condition: fold(condition), rare }
                }
                Instruction::Block(_) | Instruction::Loop(_) | Instruction::End => instruction.clone(),
                _ if here.is_none() => {
                    pruned.code.push(None);
                    continue;
                }
                Instruction::Set(var, operand) => Instruction::Set(var, fold(operand)),
                Instruction::Apply(var, op, a, b) => match (op, fold(a), fold(b)) {
                    (_, Operand::Const(a), Operand::Const(b)) => Instruction::Set(var, op.apply(a, b).into()),
                    (Op::And, Operand::Const(0), _) | (Op::And, _, Operand::Const(0)) => {
                        Instruction::Set(var, 0.into())
                    }
                    (_, a, b) => Instruction::Apply(var, op, a, b),
                },
                Instruction::JumpIf(condition, label) => match fold(condition) {
                    Operand::Const(0) => {
                        pruned.code.push(None);
                        continue;
                    }
                    Operand::Const(_) => Instruction::Jump(label),
                    _ => instruction.clone(),
                },
                _ => instruction.clone(),
            };
            here.iter_mut().for_each(|known| known.forget(folded.writes()));
            match folded {
                Instruction::Set(var, value) => {
                    let is_plain =
                        matches!(value, Operand::Var(source) if !self.floats[source as usize] || source == var);
                    here = here.map(|known| known.with((!is_plain).then_some((var, value))));
                }
                Instruction::Block(label) => open.push(Some(label)),
                Instruction::Loop(_) => {
                    open.push(None);
                    here.iter_mut().for_each(|known| self.inside(place).for_each(|it| known.forget(it.writes())));
                }
                Instruction::If { label, condition, .. } => {
                    open.push(Some(label));
                    let [skipped, entered] =
                        self.lessons(place, condition).map(|fact| here.clone().map(|it| it.with(fact)));
                    at_label[label as usize] =
                        skipped.filter(|_| !matches!(condition, Operand::Const(word) if word != 0));
                    here = entered.filter(|_| condition != 0.into());
                }
                Instruction::JumpIf(condition, label) => {
                    let [passed, taken] =
                        self.lessons(place, condition).map(|fact| here.clone().map(|it| it.with(fact)));
                    join(&mut at_label[label as usize], taken);
                    here = passed;
                }
                Instruction::Jump(label) => join(&mut at_label[label as usize], here.take()),
                Instruction::End if let Some(Some(label)) = open.pop() => {
                    join(&mut here, at_label[label as usize].take())
                }
                Instruction::Return(_) | Instruction::TailCall(..) => here = None,
                _ => {}
            }
            pruned.code.push(Some(folded));
        }
        pruned
    }
}
