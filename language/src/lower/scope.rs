//! Local variables, and their capture by rules.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Lowering;
use crate::ir::{Slot, Span};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Plain,
    /// As an item, it gives its molecules.
    Rest,
    /// Bound to a rule of this name.
    Rule(Arc<str>),
}

#[derive(Clone, Debug)]
pub(super) struct Variable {
    pub slot: Slot,
    pub role: Role,
    pub span: Span,
}

#[derive(Default)]
pub(super) struct Frame {
    pub slots: usize,
    /// For each name, its bindings from the outermost to the one in force.
    variables: HashMap<String, Vec<Variable>>,
    /// The names in the order in which they were bound.
    bound: Vec<String>,
    /// Slots of the frame around this one, each with the slot here that receives it.
    pub captures: Vec<(Slot, Slot)>,
    pub used: HashSet<Slot>,
    /// The slots that a rule's reactants bind, and how often they have been mentioned.
    pub reactant_slots: HashSet<Slot>,
    pub reactant_mentions: usize,
    pub in_products: bool,
    /// Slots that are operands of arithmetic in the products.
    pub arithmetic: HashSet<Slot>,
}

impl Frame {
    pub fn new_slot(&mut self) -> Slot {
        self.slots += 1;
        self.slots - 1
    }

    pub fn bind(&mut self, name: &str, variable: Variable) {
        self.variables.entry(name.into()).or_default().push(variable);
        self.bound.push(name.into());
    }

    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.variables.get(name)?.last()
    }

    /// The slot that receives `outer` from the frame around this one.
    fn capture(&mut self, outer: Slot) -> Slot {
        if let Some((_, slot)) = self.captures.iter().find(|(from, _)| *from == outer) {
            return *slot;
        }
        let slot = self.new_slot();
        self.captures.push((outer, slot));
        slot
    }
}

impl Lowering {
    /// Forgets the variables that `lower` binds once it is done.
    pub(super) fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.frame.bound.len();
        let lowered = lower(self);
        for name in self.frame.bound.split_off(before) {
            self.frame.variables.get_mut(&name).and_then(Vec::pop);
        }
        lowered
    }

    /// Innermost first.
    fn frames(&self) -> impl Iterator<Item = &Frame> {
        std::iter::once(&self.frame).chain(self.outer.iter().rev())
    }

    /// The variable that `name` means here, and how many frames out it is. Captures nothing.
    pub(super) fn visible(&self, name: &str) -> Option<(usize, &Variable)> {
        self.frames().enumerate().find_map(|(distance, frame)| Some((distance, frame.get(name)?)))
    }

    pub(super) fn local_names(&self) -> impl Iterator<Item = &str> {
        self.frames().flat_map(|frame| &frame.bound).map(String::as_str)
    }

    /// The slot of the variable `name` in the current frame. Every rule on the way in captures it.
    pub(super) fn mention(&mut self, name: &str) -> Option<Slot> {
        let (distance, variable) = self.visible(name)?;
        let mut slot = variable.slot;
        let home = self.outer.len() - distance;
        for (steps, frame) in self.outer.iter_mut().chain([&mut self.frame]).skip(home).enumerate() {
            if steps == 0 {
                frame.used.insert(slot);
                frame.reactant_mentions += usize::from(frame.reactant_slots.contains(&slot));
            } else {
                slot = frame.capture(slot);
            }
        }
        Some(slot)
    }

    /// Notes that the variable `name` is an operand of arithmetic.
    pub(super) fn use_as_number(&mut self, name: &str) {
        let mut frames = std::iter::once(&mut self.frame).chain(self.outer.iter_mut().rev());
        if let Some((slot, home)) = frames.find_map(|frame| Some((frame.get(name)?.slot, frame)))
            && home.in_products
        {
            home.arithmetic.insert(slot);
        }
    }
}
