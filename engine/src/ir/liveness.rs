//! Which variables are live, that is, may be read before they are next written.

use foldhash::HashMap;

use super::{Function, Instruction, Operand, Var};

#[derive(Clone, PartialEq)]
struct Set(Vec<u64>);

impl Set {
    fn add<'o>(&mut self, operands: impl IntoIterator<Item = &'o Operand>) {
        for operand in operands {
            if let Operand::Var(var) = operand {
                self.0[*var as usize / 64] |= 1 << (var % 64);
            }
        }
    }

    fn remove(&mut self, vars: &[Var]) {
        vars.iter().for_each(|var| self.0[*var as usize / 64] &= !(1 << (var % 64)));
    }

    fn join(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    fn members(&self) -> Vec<Var> {
        let words = self.0.iter().zip((0..).step_by(64)).filter(|(word, _)| **word != 0);
        words
            .flat_map(|(word, first)| (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| first + bit))
            .collect()
    }
}

impl Function {
    /// The variables that are live before each of the wanted places in the code.
    pub fn live_variables(&self, is_wanted: impl Fn(usize) -> bool) -> HashMap<usize, Vec<Var>> {
        let (mut open, mut ended) = (Vec::new(), Vec::new());
        for instruction in &self.code {
            match instruction {
                Instruction::Block(label) | Instruction::If { label, .. } => open.push(Some(*label)),
                Instruction::Loop(_) => open.push(None),
                Instruction::End => ended.push(open.pop().flatten()),
                _ => {}
            }
        }
        let none = Set(vec![0; self.floats.len().div_ceil(64)]);
        let mut at_label = vec![none.clone(); self.labels as usize];
        loop {
            let (mut live, mut ended, mut found, mut is_settled) = (none.clone(), ended.iter().rev(), Vec::new(), true);
            for (place, instruction) in self.code.iter().enumerate().rev() {
                live.remove(instruction.writes());
                match instruction {
                    Instruction::End if let Some(Some(label)) = ended.next() => {
                        at_label[*label as usize].clone_from(&live)
                    }
                    Instruction::Loop(label) => {
                        is_settled &= std::mem::replace(&mut at_label[*label as usize], live.clone()) == live;
                    }

                    Instruction::If { label, .. } | Instruction::JumpIf(_, label) => {
                        live.join(&at_label[*label as usize])
                    }
                    Instruction::Jump(label) => live.clone_from(&at_label[*label as usize]),
                    Instruction::Return(_) | Instruction::TailCall(..) => live.clone_from(&none),
                    _ => {}
                }
                live.add(instruction.reads());
                found.extend(is_wanted(place).then(|| (place, live.clone())));
            }
            if is_settled {
                return found.into_iter().map(|(place, live)| (place, live.members())).collect();
            }
        }
    }
}
