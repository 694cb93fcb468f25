//! Values in registers: how they are boxed, taken apart, kept from the collector, and merged after a branch.

use std::rc::Rc;

use language::value::{MAX_DEPTH, MAX_WEIGHT, Value};

use super::{Compiler, Ty};
use crate::fault::Outcome;
use crate::ir::{FRAME, Instruction, Label, Op, Operand, Width};
use crate::vm::object::{self, CELL, FIELDS, FLOAT, STRING, SUMMARY, TUPLE, summary};
use crate::vm::{Cell, Context, MAGIC, MOST_REMEMBERED, Tag, address, class_of};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Val {
    /// The word of a value whose tag is known.
    Word(Ty, Operand),
    /// A tag and a word.
    Any(Operand, Operand),
    /// A tuple that has not been boxed.
    Fields(Rc<[Val]>),
}

impl Val {
    pub fn int(word: impl Into<Operand>) -> Self {
        Self::Word(Ty::INT, word.into())
    }

    pub fn float(word: Operand) -> Self {
        Self::Word(Ty::FLOAT, word)
    }

    pub fn bool(word: impl Into<Operand>) -> Self {
        Self::Word(Ty::BOOL, word.into())
    }

    /// A boxed value, with what is known of it.
    pub fn of(known: &Ty, tag: Operand, word: Operand) -> Option<Self> {
        match known {
            Ty::Never => None,
            Ty::Any => Some(Self::Any(tag, word)),
            _ => Some(Self::Word(known.clone(), word)),
        }
    }

    /// From the words that [`Ty::words`] lists.
    pub fn from_words(known: &Ty, words: &mut impl Iterator<Item = Operand>) -> Option<Self> {
        Some(match known {
            Ty::Never => return None,
            Ty::Any => Self::Any(words.next()?, words.next()?),
            Ty::Tuple(fields) => {
                Self::Fields(fields.iter().map(|field| Self::from_words(field, words)).collect::<Option<_>>()?)
            }
            _ => Self::Word(known.clone(), words.next()?),
        })
    }

    /// Its type, within the bounds that types keep to.
    pub fn ty(&self) -> Ty {
        self.ty_within(4).bounded()
    }

    fn ty_within(&self, depth: u32) -> Ty {
        match self {
            Self::Word(known, _) => known.clone(),
            Self::Any(..) => Ty::Any,
            Self::Fields(_) if depth == 0 => Ty::Tag(TUPLE),
            Self::Fields(fields) => Ty::Tuple(fields.iter().map(|field| field.ty_within(depth - 1)).collect()),
        }
    }

    pub fn tag(&self) -> Option<Tag> {
        match self {
            Self::Word(known, _) => known.tag(),
            Self::Any(..) => None,
            Self::Fields(_) => Some(TUPLE),
        }
    }

    /// How many values it holds in registers.
    pub fn size(&self) -> usize {
        if let Self::Fields(fields) = self { fields.iter().map(Self::size).sum() } else { 1 }
    }
}

/// The ends of several branches, which meet with a value.
pub(super) struct Merge {
    label: Label,
    depth: usize,
    /// Each value, with the place in the code where it is ready.
    arms: Vec<(usize, Val)>,
}

impl Merge {
    pub fn is_empty(&self) -> bool {
        self.arms.is_empty()
    }
}

impl Compiler<'_, '_> {
    /// A value that code holds as a constant.
    pub(super) fn embed(&mut self, value: &Value, known: &Ty) -> Val {
        let cell = self.context.import(value).map(|cell| cell.word);
        let word = self.settle(cell);
        Val::Word(known.clone(), self.context.pin(word).into())
    }

    /// A tuple or list that is made while compiling, if these cells are all constants and it is within the limits.
    pub(super) fn made_once(
        &mut self,
        cells: &[Operand],
        make: fn(&mut Context, &[Cell]) -> Outcome<i64>,
    ) -> Option<Operand> {
        let constant = |cell: &[Operand; 2]| match *cell {
            [Operand::Const(tag), Operand::Const(word)] => Some(Cell::new(tag, word)),
            _ => None,
        };
        let object = make(self.context, &cells.as_chunks().0.iter().map(constant).collect::<Option<Vec<_>>>()?);
        let object = self.settle(object);
        object::is_within_limits(self.context.get(object + SUMMARY)).then(|| self.context.pin(object).into())
    }

    /// Shows the collector a value that may be new. What an older value holds needs no keeping.
    pub fn keep(&mut self, value: &Val) {
        match value {
            Val::Fields(fields) => fields.iter().for_each(|field| self.keep(field)),
            Val::Word(_, word @ Operand::Var(_)) | Val::Any(_, word @ Operand::Var(_))
                if value.tag().is_none_or(|tag| tag >= STRING) =>
            {
                let offset = self.reserve_slot();
                self.store(Operand::Var(FRAME), offset, *word);
            }
            _ => {}
        }
    }

    /// The offset of a new slot in the frame of the shadow stack.
    pub(super) fn reserve_slot(&mut self) -> i64 {
        self.unit.slots += 1;
        8 * (self.unit.slots - 1)
    }

    /// A new object of zeros. It is yet to be kept.
    pub fn allocate(&mut self, bytes: i64) -> Operand {
        let slowly =
            |this: &mut Self| this.host(&[], move |context, _| context.allocate(bytes as usize).map(Cell::int))[1];
        let Some((cursor, size)) = class_of(bytes as usize) else { return slowly(self) };
        let (object, end) = (self.load(cursor, 0), self.load(cursor, 8));
        let is_full = self.apply(Op::Eq, object, end);
        self.rarely(is_full);
        let fresh = slowly(self);
        self.set(object, fresh);
        self.end();
        let next = self.apply(Op::Add, object, size as i64);
        self.store(cursor, 0, next);
        object
    }

    /// A value's tag and word.
    pub fn boxed(&mut self, value: &Val) -> [Operand; 2] {
        let fields = match value {
            Val::Word(known, word) => return [known.tag().unwrap_or_default().into(), *word],
            Val::Any(tag, word) => return [*tag, *word],
            Val::Fields(fields) => fields,
        };
        let cells = self.all_boxed(fields);
        if let Some(tuple) = self.made_once(&cells, |context, cells| Ok(context.tuple(cells)?.word)) {
            return [TUPLE.into(), tuple];
        }
        let tuple = self.allocate(FIELDS + CELL * fields.len() as i64);
        self.store(tuple, object::LENGTH, fields.len() as i64);
        self.fill(TUPLE, tuple, FIELDS, &cells);
        [TUPLE.into(), tuple]
    }

    /// Each value's tag and word, as a site takes them.
    pub fn all_boxed(&mut self, values: &[Val]) -> Vec<Operand> {
        values.iter().flat_map(|value| self.boxed(value)).collect()
    }

    /// Writes the cells of a new tuple or list, and its summary.
    pub(super) fn fill(&mut self, tag: Tag, object: Operand, offset: i64, cells: &[Operand]) {
        let mut all = summary::EMPTY.into();
        for (cell, place) in cells.as_chunks().0.iter().zip(0..) {
            self.store_cell(object, offset + CELL * place, *cell);
            all = self.include(all, *cell);
        }
        self.store(object, SUMMARY, all);
        self.unit.summaries.insert(object, all);
        self.keep(&Val::Word(Ty::of_tag(tag), object));
        if cells.as_chunks().0.iter().any(|[tag, _]| !matches!(tag, Operand::Const(..STRING))) {
            self.check_limits(tag, object, all);
        }
    }

    pub(super) fn store_cell(&mut self, base: Operand, offset: i64, [tag, word]: [Operand; 2]) {
        self.store(base, offset, tag);
        self.store(base, offset + 8, word);
    }

    /// Writes the word of a value with this tag into an object that may be old, with the collector's write barrier.
    pub fn store_remembered(&mut self, base: Operand, offset: i64, [tag, word]: [Operand; 2]) {
        self.store(base, offset, word);
        let points = match tag {
            Operand::Const(..STRING) => return,
            Operand::Const(TUPLE..) => 1.into(),
            _ => self.is_pointer(word),
        };
        self.when(points);
        let (filled, slot) = (self.load(address::REMEMBERED_BYTES, 0), self.apply(Op::Add, base, offset));
        let (place, more) = (self.apply(Op::And, filled, 4 * MOST_REMEMBERED - 1), self.apply(Op::Add, filled, 4));
        self.store_as(Width::Half, place, address::REMEMBERED, slot);
        self.store(address::REMEMBERED_BYTES, 0, more);
        self.end();
    }

    /// Writes a free cell of a buffer.
    pub(super) fn store_tip(&mut self, tip: Operand, cell: [Operand; 2]) {
        self.store(tip, 0, cell[0]);
        self.store_remembered(tip, 8, cell);
    }

    pub(super) fn load_cell(&mut self, base: Operand, offset: i64, known: &Ty) -> Option<Val> {
        let tag = if *known == Ty::Any { self.load(base, offset) } else { 0.into() };
        let word = self.load(base, offset + 8);
        Val::of(known, tag, word)
    }

    pub(super) fn is_pointer(&mut self, word: Operand) -> Operand {
        let high = self.apply(Op::Shr, word, 32);
        self.apply(Op::Eq, high, MAGIC >> 32)
    }

    /// Whether a Float is a NaN or `-0.0`.
    pub(super) fn is_odd(&mut self, word: Operand) -> Operand {
        let (is_number, is_negative_zero) = (self.apply(Op::FloatEq, word, word), self.apply(Op::Eq, word, i64::MIN));
        let is_nan = self.not(is_number);
        self.apply(Op::Or, is_nan, is_negative_zero)
    }

    /// As the runtime's `summary`.
    pub(super) fn summary(&mut self, [tag, word]: [Operand; 2]) -> Operand {
        match tag {
            Operand::Const(FLOAT) => {
                let is_odd = self.is_odd(word);
                self.apply(Op::Or, is_odd, summary::WEIGHT)
            }
            Operand::Const(..STRING | object::SYMBOL) => summary::WEIGHT.into(),
            Operand::Const(STRING) if matches!(word, Operand::Const(0..0x0800_0000_0000_0000)) => {
                summary::WEIGHT.into()
            }
            Operand::Const(6..) if let Some(known) = self.unit.summaries.get(&word) => *known,
            Operand::Const(6..) => self.load(word, SUMMARY),
            _ => {
                let (is_float, is_odd) = (self.apply(Op::Eq, tag, FLOAT), self.is_odd(word));
                let flag = self.apply(Op::And, is_float, is_odd);
                let result = self.apply(Op::Or, flag, summary::WEIGHT);
                let result = self.mutable(result);
                let (may_point, points) = (self.apply(Op::Le, STRING, tag), self.is_pointer(word));
                let is_object = self.apply(Op::And, may_point, points);
                self.when(is_object);
                let stored = self.load(word, SUMMARY);
                self.set(result, stored);
                self.end();
                result
            }
        }
    }

    /// As [`summary::include`].
    pub(super) fn include(&mut self, container: Operand, cell: [Operand; 2]) -> Operand {
        let own = self.summary(cell);
        if let Operand::Const(tag @ ..STRING) = cell[0] {
            let heavier = self.apply(Op::Add, container, summary::WEIGHT);
            return if tag == FLOAT { self.or_masked(heavier, own, summary::UNRELEASED) } else { heavier };
        }
        let own = self.apply(Op::Add, own, summary::DEPTH);
        let [weights, depths] =
            [summary::WEIGHTS, summary::DEPTHS].map(|mask| [container, own].map(|it| self.apply(Op::And, it, mask)));
        let (weight, is_deeper) =
            (self.apply(Op::Add, weights[0], weights[1]), self.apply(Op::Lt, depths[0], depths[1]));
        let is_light = self.apply(Op::Lt, weight, summary::HEAVIEST);
        let (weight, depth) =
            (self.select(is_light, weight, summary::HEAVIEST), self.select(is_deeper, depths[1], depths[0]));
        let (sizes, flags) = (self.apply(Op::Or, weight, depth), self.apply(Op::Or, container, own));
        self.or_masked(sizes, flags, summary::UNRELEASED)
    }

    fn or_masked(&mut self, word: Operand, more: Operand, mask: i64) -> Operand {
        let more = self.apply(Op::And, more, mask);
        self.apply(Op::Or, word, more)
    }

    pub(super) fn check_limits(&mut self, tag: Tag, object: Operand, bound: Operand) {
        let (span, depth) = (self.unit.span, self.apply(Op::And, bound, summary::DEPTHS));
        let is_deep = self.apply(Op::Lt, i64::from(MAX_DEPTH) * summary::DEPTH, depth);
        let is_heavy = self.apply(Op::Le, MAX_WEIGHT as i64 * summary::WEIGHT, bound);
        let is_suspect = self.apply(Op::Or, is_deep, is_heavy);
        if is_suspect != 0.into() {
            self.rarely(is_suspect);
            self.attempt(&[object], &Ty::INT, move |context, it| context.check_limits(Cell::new(tag, it[0]), span));
            self.end();
        }
    }

    /// The fields of a value that is known to be a tuple of so many.
    pub(super) fn fields(&mut self, tuple: &Val, count: usize) -> Vec<Val> {
        let (known, word) = match tuple {
            Val::Fields(fields) => return fields.to_vec(),
            Val::Word(Ty::Tuple(known), word) => (known.to_vec(), *word),
            Val::Word(_, word) | Val::Any(_, word) => (vec![Ty::Any; count], *word),
        };
        known.iter().zip(0..).filter_map(|(known, place)| self.load_cell(word, FIELDS + CELL * place, known)).collect()
    }

    /// The value where it has this tag. Otherwise code goes to `fail`.
    pub fn narrow(&mut self, value: &Val, tag: Tag, fail: Label) -> Option<Val> {
        if let Val::Any(found, word) = value {
            let differs = self.apply(Op::Ne, *found, tag);
            self.jump_if(differs, fail);
            return Some(Val::Word(Ty::of_tag(tag), *word));
        }
        self.jump_if(i64::from(value.tag() != Some(tag)).into(), fail);
        (value.tag() == Some(tag)).then(|| value.clone())
    }

    /// The length that an object's header gives.
    pub fn stored_length(&mut self, object: Operand) -> Operand {
        self.load_as(Width::Half, object, object::LENGTH)
    }

    /// The words of a value, as one of a type that covers it.
    pub(super) fn widen(&mut self, value: &Val, wanted: &Ty) -> Vec<Operand> {
        match wanted {
            Ty::Any => self.boxed(value).into(),
            Ty::Tuple(types) => {
                let fields = self.fields(value, types.len());
                fields.iter().zip(types.iter()).flat_map(|(field, wanted)| self.widen(field, wanted)).collect()
            }
            _ => vec![self.boxed(value)[1]],
        }
    }

    pub(super) fn begin_merge(&mut self) -> Merge {
        Merge { depth: self.depth(), label: self.block(), arms: Vec::new() }
    }

    pub(super) fn arm(&mut self, merge: &mut Merge, value: Option<Val>) {
        if let Some(value) = value {
            merge.arms.push((self.function.code.len(), value));
            self.jump(merge.label);
        }
    }

    pub(super) fn merged(&mut self, merge: Merge) -> Option<Val> {
        self.end_to(merge.depth);
        if let [(_, only)] = &merge.arms[..] {
            return Some(only.clone());
        }
        let mut joined = merge.arms.iter().fold(Ty::Never, |all, (_, value)| all.join(&value.ty()));
        // Tuples that are all boxed already stay so.
        let are_boxed = merge.arms.iter().all(|(_, value)| matches!(value, Val::Word(..)));
        let known = if are_boxed && joined.tag() == Some(TUPLE) {
            std::mem::replace(&mut joined, Ty::Tag(TUPLE))
        } else {
            Ty::Never
        };
        let targets: Vec<_> = joined.words().into_iter().map(|float| self.var(float)).collect();
        for (place, value) in merge.arms.into_iter().rev() {
            let later = self.function.code.split_off(place);
            for (target, word) in targets.iter().zip(self.widen(&value, &joined)) {
                self.emit(Instruction::Set(*target, word));
            }
            self.function.code.extend(later);
        }
        match known {
            Ty::Never => Val::from_words(&joined, &mut targets.into_iter().map(Operand::Var)),
            known => Some(Val::Word(known, Operand::Var(targets[0]))),
        }
    }
}
