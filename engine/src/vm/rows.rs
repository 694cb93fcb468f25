//! Molecules as rows of words, and the stack on which code puts those that it makes.
//!
//! A row is one word for each field, then the number of its [`Layout`], which has the types. Products wait on the
//! stack for their turns. The molecules of a solution that is being built leave it for columns.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use language::ir::{Filter, Pattern, PatternKind, Span};
use language::ops::MAX_ELEMENTS;
use language::value::{Column, Leaf, List, MAX_DEPTH, Rule, Solution, Table, Type, Value};
use smallvec::SmallVec;

use super::address::{BASE, COMMITTED_TOP, DEPTH_LEFT, LIMIT, PAUSE_AT, TOP};
use super::object::*;
use super::{Context, Runtime};
use crate::batch::{Batch, Group};
use crate::fault::{Fault, Outcome};
use crate::shape::Shape;

pub(crate) type LayoutId = usize;

/// Lies under the molecules of each solution that is reacting. It has no fields.
pub(crate) const BOTTOM: LayoutId = 0;
/// A molecule that holds a solution which may still react, as its tag and its word.
pub(crate) const NESTED: LayoutId = 1;

const FIRST_STACK: usize = 4096;
/// A solution that is being built moves to columns whenever it has this many bytes on the stack.
const MOST_LOOSE: i64 = 1 << 19;
/// So many products of one spread wait in columns for their turns.
pub(crate) const BULK: usize = 4096;
/// A spread of this many molecules stays boxed.
const LONG: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Head {
    None,
    /// The word of a symbol that stands alone, or first in a tuple.
    Symbol(i64),
    /// The definition of a rule, whose fields are the values that it captured.
    Rule(usize),
}

pub(crate) struct Layout {
    pub head: Head,
    pub tags: Vec<Tag>,
    pub shape: Shape,
    /// A rule's name.
    name: Option<std::sync::Arc<str>>,
}

impl Layout {
    pub fn width(&self) -> usize {
        self.tags.len()
    }

    /// Of a row on the stack.
    pub fn bytes(&self) -> i64 {
        8 * (self.tags.len() as i64 + 1)
    }

    /// False only if no molecule of this layout matches.
    pub fn admits(&self, pattern: &Pattern) -> bool {
        match (self.head, &pattern.kind) {
            (Head::Rule(_), PatternKind::Bind(_, Filter::Named(wanted))) => self.name.as_ref() == Some(wanted),
            (Head::Rule(_), PatternKind::Bind(_, filter)) => filter.admits(Type::Rule),
            (Head::Rule(_), other) => matches!(other, PatternKind::Constant(_) | PatternKind::Local(_)),
            _ => self.shape.admits(pattern),
        }
    }
}

/// A solution that code is building. Its latest molecules are on the stack.
struct Unfinished {
    /// Where those start, from the stack's base.
    start: i64,
    joined: List,
    columns: Batch,
    /// The length of the first thing spread, if that was an inert solution.
    inert_part: Option<usize>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Rows {
    layouts: Vec<Rc<Layout>>,
    numbers: HashMap<(Head, SmallVec<[u8; 16]>), LayoutId>,
    unfinished: Vec<Unfinished>,
}

/// The elements of a list as a batch. A range takes no room until then.
pub(crate) fn batch_of(molecules: &List, memory_cap: usize) -> Outcome<Batch> {
    let unstored = molecules.leaves().map(|leaf| if let Leaf::Range(_, length) = leaf { length } else { 0 });
    if molecules.len() > memory_cap / 8 && (molecules.len() > memory_cap || unstored.sum::<usize>() > memory_cap / 8) {
        return Err(Fault::out_of_memory());
    }
    Ok(Batch::from_list(molecules, |_| true))
}

impl Runtime {
    /// Undoes the products of the turn in hand, and puts its molecule, whose fields lie at an address, back on top.
    pub fn roll_back(&mut self, active: LayoutId, fields: i64) {
        let (top, bytes) = (self.get(COMMITTED_TOP), self.layout(active).bytes());
        self.memory.copy(fields, top - bytes, bytes as usize - 8);
        self.set(top - 8, active as i64);
        self.set(TOP, top);
        self.bulk.clear();
        self.rows.unfinished.clear();
    }

    pub fn layout(&self, id: LayoutId) -> &Rc<Layout> {
        &self.rows.layouts[id]
    }

    /// The layout of the row that ends at this address.
    pub fn layout_below(&self, end: i64) -> LayoutId {
        self.get(end - 8) as LayoutId
    }

    /// `name` is a rule's.
    pub fn layout_id(
        &mut self,
        head: Head,
        tags: impl Iterator<Item = Tag>,
        name: Option<&std::sync::Arc<str>>,
    ) -> LayoutId {
        let key = (head, tags.map(|tag| tag as u8).collect::<SmallVec<_>>());
        if let Some(id) = self.rows.numbers.get(&key) {
            return *id;
        }
        let tag = match head {
            Head::Symbol(word) if let Value::Symbol(text) = self.export(Cell::new(SYMBOL, word)) => {
                self.pin(word);
                Some(text)
            }
            _ => None,
        };
        let tags: Vec<Tag> = key.1.iter().map(|tag| Tag::from(*tag)).collect();
        let shape = Shape { tag, fields: tags.iter().map(|tag| type_of(*tag)).collect() };
        self.rows.layouts.push(Rc::new(Layout { head, tags, shape, name: name.cloned() }));
        self.rows.numbers.insert(key, self.rows.layouts.len() - 1);
        self.rows.layouts.len() - 1
    }

    /// The rows between two addresses of the stack, from the top down, each as its layout and its address.
    pub fn rows_between(&self, start: i64, mut end: i64) -> impl Iterator<Item = (LayoutId, i64)> {
        std::iter::from_fn(move || {
            let id = (end > start).then(|| self.layout_below(end))?;
            end -= self.layout(id).bytes();
            Some((id, end))
        })
    }

    /// The molecule whose fields have these words.
    pub fn molecule(&mut self, id: LayoutId, words: &[i64]) -> Value {
        if id == NESTED {
            return self.export(Cell::new(words[0], words[1]));
        }
        let layout = self.layout(id).clone();
        let fields = layout.tags.iter().zip(words).map(|(tag, word)| self.export(Cell::new(*tag, *word)));
        let mut all = layout.shape.tag.iter().map(|tag| Value::Symbol(tag.clone())).chain(fields);
        match layout.head {
            Head::Rule(definition) => Value::Rule(Rule::new(definition, layout.name.clone(), all)),
            _ if layout.shape.arity() == 1 => all.next().expect("there is one field"),
            _ => Value::tuple(all),
        }
    }

    pub fn molecule_at(&mut self, id: LayoutId, address: i64) -> Value {
        let words: SmallVec<[i64; 8]> = self.memory.words(address, self.layout(id).width()).collect();
        self.molecule(id, &words)
    }

    /// Adds molecules of one layout to a batch, given the address of each one's fields.
    pub fn export_rows(&mut self, id: LayoutId, rows: &[u32], batch: &mut Batch) {
        let layout = self.layout(id).clone();
        if id == NESTED || matches!(layout.head, Head::Rule(_)) {
            return rows.iter().for_each(|row| batch.push(&self.molecule_at(id, (*row).into())));
        }
        let mut columns: Vec<_> = layout.shape.tag.iter().map(|tag| Column::Same(Value::Symbol(tag.clone()))).collect();
        for (&tag, offset) in layout.tags.iter().zip((0..).step_by(8)) {
            let words = rows.iter().map(|row| self.get(i64::from(*row) + offset)).collect();
            columns.push(self.export_column(tag, words));
        }
        batch.add_group(Group { shape: layout.shape.clone(), table: Table::new(rows.len(), columns) });
    }

    /// Adds the rows between two addresses of the stack to a batch, the lowest first or last.
    pub fn export_stack(&mut self, start: i64, end: i64, lowest_first: bool, batch: &mut Batch) {
        let (mut by_layout, mut order) = (vec![Vec::new(); self.rows.layouts.len()], Vec::new());
        for (id, row) in self.rows_between(start, end) {
            if by_layout[id].is_empty() {
                order.push(id);
            }
            by_layout[id].push(row as u32);
        }
        if lowest_first {
            by_layout.iter_mut().for_each(|rows| rows.reverse());
            order.sort_unstable_by_key(|id| by_layout[*id][0]);
        }
        order.into_iter().for_each(|id| self.export_rows(id, &by_layout[id], batch));
    }

    /// Moves the stack above an address to the back of a queue, the oldest molecule first.
    pub fn spill(&mut self, start: i64, number: usize) {
        let (top, mut queue) = (self.get(TOP), std::mem::take(&mut self.queues[number]));
        let rows: SmallVec<[_; 4]> = self.rows_between(start, top).map(|(id, row)| (id as u32, row as u32)).collect();
        for (id, row) in rows.iter().rev() {
            queue.words.push_back((*id).into());
            queue.words.extend(self.memory.words((*row).into(), self.layout(*id as usize).width()));
        }
        queue.molecules += rows.len();
        self.queues[number] = queue;
        self.account((top - start) as usize);
        self.set(TOP, start);
    }

    pub fn begin_solution(&mut self) {
        let start = self.get(TOP) - self.get(BASE);
        let (joined, columns) = Default::default();
        self.rows.unfinished.push(Unfinished { start, joined, columns, inert_part: None, bytes: 0 });
    }

    /// Moves the latest molecules of the innermost unfinished solution off the stack.
    fn gather_solution(&mut self) -> Outcome<Unfinished> {
        let mut solution = self.rows.unfinished.pop().expect("a solution is being built");
        let (start, top) = (self.get(BASE) + solution.start, self.get(TOP));
        self.export_stack(start, top, true, &mut solution.columns);
        self.set(TOP, start);
        solution.bytes += (top - start) as usize;
        if solution.bytes > self.memory_cap { Err(Fault::out_of_memory()) } else { Ok(solution) }
    }

    pub fn add_to_solution(&mut self, molecules: Batch) -> Outcome<()> {
        let mut solution = self.gather_solution()?;
        solution.bytes += 16 * molecules.len();
        solution.columns.append(molecules);
        self.rows.unfinished.push(solution);
        Ok(())
    }

    pub fn drop_solution(&mut self) {
        let solution = self.rows.unfinished.pop().expect("a solution is being built");
        self.set(TOP, self.get(BASE) + solution.start);
    }
}

impl Context<'_> {
    pub(super) fn start_rows(&mut self) -> Outcome<()> {
        for tags in [vec![], vec![INT, INT]] {
            let shape = Shape { tag: None, fields: SmallVec::new() };
            self.rows.layouts.push(Rc::new(Layout { head: Head::None, tags, shape, name: None }));
        }
        let stack = self.allocate(FIRST_STACK)?;
        [BASE, TOP, COMMITTED_TOP].into_iter().for_each(|address| self.set(address, stack));
        self.set(LIMIT, stack + FIRST_STACK as i64);
        Ok(())
    }

    /// Makes room for so many more bytes on the stack, and gives its top.
    #[inline]
    pub fn reserve(&mut self, bytes: i64) -> Outcome<i64> {
        if self.get(TOP) + bytes > self.get(LIMIT) {
            self.make_room(bytes)?;
        }
        Ok(self.get(TOP))
    }

    fn make_room(&mut self, bytes: i64) -> Outcome<()> {
        let (base, used) = (self.get(BASE), self.get(TOP) - self.get(BASE));
        if self.rows.unfinished.last().is_some_and(|solution| used - solution.start >= MOST_LOOSE) {
            let solution = self.gather_solution()?;
            self.rows.unfinished.push(solution);
            return self.reserve(bytes).map(drop);
        }
        let size = 2 * (used + bytes);
        let stack = self.allocate_block(size as usize, false)?;
        self.memory.copy(base, stack, used as usize);
        for address in [BASE, TOP, COMMITTED_TOP] {
            let moved = self.get(address) - base + stack;
            self.set(address, moved);
        }
        self.set(LIMIT, stack + size);
        self.free(base);
        Ok(())
    }

    #[inline]
    pub fn push_row(&mut self, id: LayoutId, words: &[i64]) -> Outcome<()> {
        let mut top = self.reserve(8 * (words.len() as i64 + 1))?;
        for word in words.iter().chain([&(id as i64)]) {
            self.set(top, *word);
            top += 8;
        }
        self.set(TOP, top);
        Ok(())
    }

    /// Puts any value on the stack as it is.
    fn push_unreleased(&mut self, molecule: Cell) -> Outcome<()> {
        let (mut head, mut name) = (Head::None, None);
        let mut fields: SmallVec<[Cell; 8]> = match molecule.tag {
            TUPLE => self.cells(molecule.word + FIELDS, self.length(molecule)).collect(),
            RULE if let Value::Rule(rule) = self.export(molecule) => {
                self.rules_made += 1;
                (head, name) = (Head::Rule(rule.definition()), rule.name().cloned());
                rule.captured().iter().map(|field| self.import(field)).collect::<Outcome<_>>()?
            }
            _ => [molecule].into_iter().collect(),
        };
        if head == Head::None && fields[0].tag == SYMBOL {
            head = Head::Symbol(fields.remove(0).word);
        }
        let id = self.layout_id(head, fields.iter().map(|field| field.tag), name.as_ref());
        self.push_row(id, &fields.iter().map(|field| field.word).collect::<SmallVec<[i64; 8]>>())
    }

    /// Puts a molecule that has been released on the stack.
    pub fn push_value(&mut self, molecule: &Value) -> Outcome<()> {
        let cell = self.import(molecule)?;
        if molecule.traits().is_active() {
            self.push_row(NESTED, &[cell.tag, cell.word])
        } else {
            self.push_unreleased(cell)
        }
    }

    /// Puts a molecule on the stack. A product of the rule at `release` is held to what a solution may contain.
    pub fn push_molecule(&mut self, molecule: Cell, release: Option<Span>) -> Outcome<()> {
        let (bound, depth_left) = (self.summary(molecule), self.get(DEPTH_LEFT));
        let is_plain =
            bound & summary::UNRELEASED == 0 && bound & summary::DEPTHS < depth_left && is_within_limits(bound);
        let Some(span) = release.filter(|_| !is_plain) else { return self.push_unreleased(molecule) };
        let value = Fault::check_limits(self.export(molecule), span)?;
        if i64::from(value.traits().depth) * summary::DEPTH >= depth_left {
            return Err(Fault::too_deep(span));
        }
        self.push_value(&value.released().ok_or_else(|| Fault::not_a_number(span))?)
    }

    /// Says how many values lie around the molecules of the solution that is reacting.
    pub fn set_nesting(&mut self, nesting: u32) {
        self.set(DEPTH_LEFT, (i64::from(MAX_DEPTH) - i64::from(nesting)) * summary::DEPTH);
    }

    /// The layout of a shape that is not a rule's.
    pub fn layout_of(&mut self, shape: &Shape) -> Outcome<LayoutId> {
        let head = match &shape.tag {
            Some(tag) => Head::Symbol(self.text(tag.as_bytes())?),
            None => Head::None,
        };
        Ok(self.layout_id(head, shape.fields.iter().map(|field| tag_of(*field)), None))
    }

    /// Puts some rows of a group on the stack, the first on top.
    pub fn push_group(&mut self, group: &Group, rows: Range<usize>) -> Outcome<()> {
        let is_active = |column: &Rc<Column>| match &**column {
            Column::Any(cells) => cells[rows.clone()].iter().any(|cell| cell.traits().is_active()),
            _ => false,
        };
        if group.holds_rules() || group.fields().iter().any(is_active) {
            return rows.rev().try_for_each(|row| self.push_value(&group.table.get(row)));
        }
        let id = self.layout_of(&group.shape)?;
        let (stride, count) = (self.layout(id).bytes(), rows.len() as i64);
        let first = self.reserve(stride * count)? + stride * (count - 1);
        for (column, offset) in group.fields().iter().zip((0..).step_by(8)) {
            self.import_column(column, rows.clone(), |runtime, row, cell| {
                runtime.set(first - stride * row + offset, cell.word)
            })?;
        }
        (0..count).for_each(|row| self.set(first - stride * row + stride - 8, id as i64));
        self.set(TOP, first + stride);
        Ok(())
    }

    /// Adds the elements of a list, or the molecules of a solution, to the solution that is being built.
    pub fn spread_into_solution(&mut self, source: Cell, span: Span) -> Outcome<()> {
        let length = self.length(source);
        if source.tag == LIST && length < LONG {
            return (0..length).try_for_each(|place| {
                let element = self.element(source.word, place)?;
                self.push_unreleased(element)
            });
        }
        let mut solution = self.gather_solution()?;
        solution.joined = solution.joined.concat(&std::mem::take(&mut solution.columns).into_list());
        let more = match self.export(source) {
            Value::Solution(inner) => {
                if inner.is_inert() && solution.joined.is_empty() {
                    solution.inert_part = Some(length);
                }
                inner.molecules().clone()
            }
            _ => self.export_list(source.word),
        };
        solution.joined = solution.joined.concat(&more);
        let total = solution.joined.len();
        self.rows.unfinished.push(solution);
        if total > MAX_ELEMENTS { Err(Fault::too_many(span)) } else { Ok(()) }
    }

    /// Makes products of the elements of a list, or the molecules of a solution.
    pub fn spread_into_products(&mut self, source: Cell, span: Span) -> Outcome<()> {
        let molecules = match self.export(source) {
            Value::Solution(solution) => solution.molecules().clone(),
            _ => self.export_list(source.word),
        };
        self.charge(crate::cost::MOLECULE * molecules.len() as u64);
        let traits = molecules.contents();
        let is_shallow = i64::from(traits.depth) * summary::DEPTH < self.get(DEPTH_LEFT);
        if molecules.len() >= BULK && is_shallow && !traits.is_active() && !traits.has_odd_float() {
            let batch = batch_of(&molecules, self.memory_cap)?;
            self.rules_made += 1;
            self.bulk.push(batch);
            self.set(PAUSE_AT, 0);
            return Ok(());
        }
        molecules.iter().try_for_each(|molecule| {
            let cell = self.import(&molecule)?;
            self.push_molecule(cell, Some(span))
        })
    }

    pub fn finish_solution(&mut self, span: Span) -> Outcome<Cell> {
        let Unfinished { joined, columns, inert_part, bytes, .. } = self.gather_solution()?;
        self.account(bytes);
        let all = joined.concat(&columns.into_list());
        let solution =
            if inert_part == Some(all.len()) { Solution::with_inertia(all, true) } else { Solution::new(all) };
        self.import(&Fault::check_limits(Value::Solution(solution), span)?)
    }

    /// A row as one value.
    pub fn assemble(&mut self, id: LayoutId, words: &[i64]) -> Outcome<Cell> {
        let layout = self.layout(id).clone();
        let head = match layout.head {
            _ if id == NESTED => return Ok(Cell::new(words[0], words[1])),
            Head::Rule(_) => {
                let rule = self.molecule(id, words);
                return self.import(&rule);
            }
            Head::Symbol(word) => Some(Cell::new(SYMBOL, word)),
            Head::None => None,
        };
        let fields = layout.tags.iter().zip(words).map(|(tag, word)| Cell::new(*tag, *word));
        let parts: SmallVec<[Cell; 8]> = head.into_iter().chain(fields).collect();
        if let [whole] = parts[..] { Ok(whole) } else { self.tuple(&parts) }
    }
}
