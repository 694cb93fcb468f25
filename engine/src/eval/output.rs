//! Collects what items give. The fields of a solution's tuples are kept side by side, and never boxed if they go on
//! into columns.

use language::ir::Span;
use language::ops::MAX_ELEMENTS;
use language::value::{Leaf, List, Solution, Value};

use super::{Context, Fault, FaultKind, Outcome};
use crate::batch::Batch;
use crate::shape::{assemble, parts};

/// Molecules are packed into columns in runs of this many.
const RUN: usize = 4096;
/// This many products are worth keeping in columns until their turns.
pub(crate) const BULK: usize = if cfg!(test) { 200 } else { RUN };
/// A spread this long is shared, not copied.
const LONG: usize = 32;
/// Roughly the bytes of one element.
const ELEMENT_BYTES: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    List,
    Solution,
    #[default]
    Products,
}

#[derive(Default)]
pub(crate) struct Output {
    pub(super) purpose: Purpose,
    pub span: Span,
    /// What came before the cells.
    joined: Option<List>,
    /// A list's elements, or molecules' parts.
    pub cells: Vec<Value>,
    /// How many cells each molecule has.
    widths: Vec<usize>,
    /// The length of the first thing spread, if that was an inert solution.
    inert_part: Option<usize>,
}

/// Calls `visit` with the parts of each element, without boxing the rows of a table.
pub(super) fn each_element(list: &List, mut visit: impl FnMut(&[Value]) -> Outcome<()>) -> Outcome<()> {
    let mut cells = Vec::new();
    list.leaves().try_for_each(|leaf| match leaf {
        Leaf::Rows(table, mut rows) => rows.try_for_each(|row| {
            cells.clear();
            cells.extend(table.columns.iter().map(|column| column.get(row)));
            visit(&cells)
        }),
        Leaf::Values(values) => values.chunks(1).try_for_each(&mut visit),
        Leaf::Range(first, len) => {
            (0..len as i64).try_for_each(|offset| visit(&*std::mem::ManuallyDrop::new([Value::Int(first + offset)])))
        }
    })
}

impl Output {
    #[inline]
    pub(super) fn new(purpose: Purpose, span: Span) -> Self {
        Self { purpose, span, ..Self::default() }
    }

    /// Says that the last `width` cells are one element: a value, or the fields of a tuple.
    #[inline]
    pub(super) fn close(&mut self, width: usize, context: &Context) -> Outcome<()> {
        if self.purpose != Purpose::List {
            self.widths.push(width);
        }
        if self.loose().is_multiple_of(RUN) { self.tidy(context) } else { Ok(()) }
    }

    #[inline]
    fn loose(&self) -> usize {
        if self.purpose == Purpose::List { self.cells.len() } else { self.widths.len() }
    }

    fn len(&self) -> usize {
        self.loose().saturating_add(self.joined.as_ref().map_or(0, List::len))
    }

    #[cold]
    fn tidy(&mut self, context: &Context) -> Outcome<()> {
        if self.purpose != Purpose::List {
            let run = self.take_loose();
            self.join(&run);
        }
        if self.len() > MAX_ELEMENTS {
            return Err(Fault::error(
                self.span,
                format!("a list or solution may hold at most {MAX_ELEMENTS} elements"),
            ));
        }
        if self.len() > context.memory_cap / ELEMENT_BYTES {
            return Err(Fault::interruption(FaultKind::OutOfMemory));
        }
        Ok(())
    }

    fn molecules(&self) -> impl Iterator<Item = &[Value]> {
        let mut cells = &self.cells[..];
        self.widths.iter().filter_map(move |width| cells.split_off(..*width))
    }

    #[inline]
    fn take_loose(&mut self) -> List {
        if self.purpose == Purpose::List {
            return std::mem::take(&mut self.cells).into();
        }
        let list = if self.widths.len() < RUN {
            self.molecules().map(assemble).collect()
        } else {
            let mut batch = Batch::default();
            self.molecules().for_each(|cells| batch.push_parts(parts(cells)));
            batch.into_list()
        };
        self.cells.clear();
        self.widths.clear();
        list
    }

    fn join(&mut self, list: &List) {
        self.joined = Some(self.joined.as_ref().map_or_else(|| list.clone(), |joined| joined.concat(list)));
    }

    pub(super) fn spread(&mut self, list: &List, context: &Context) -> Outcome<()> {
        if list.len() < LONG {
            return list.iter().try_for_each(|value| {
                self.cells.push(value);
                self.close(1, context)
            });
        }
        let before = self.take_loose();
        self.join(&before);
        self.join(list);
        self.tidy(context)
    }

    pub(super) fn spread_solution(&mut self, solution: &Solution, context: &Context) -> Outcome<()> {
        if solution.is_inert() && self.len() == 0 {
            self.inert_part = Some(solution.len());
        }
        self.spread(solution.molecules(), context)
    }

    #[inline]
    pub(super) fn into_value(mut self) -> Value {
        let (inert, last) = (self.inert_part == Some(self.len()), self.take_loose());
        let all = if let Some(joined) = &self.joined { joined.concat(&last) } else { last };
        match self.purpose {
            Purpose::List => Value::List(all),
            _ if inert => Value::Solution(Solution::with_inertia(all, true)),
            _ => Value::Solution(Solution::new(all)),
        }
    }

    /// Gives up the molecules, if they are many and plain.
    pub fn take_bulk(&mut self) -> Option<Batch> {
        if self.len() < BULK {
            return None;
        }
        let last = self.take_loose();
        self.join(&last);
        self.joined.take_if(|all| all.contents().is_plain()).map(|all| Batch::from_list(&all, |_| true))
    }

    /// Visits each molecule, as one value or as the fields of a tuple.
    #[inline]
    pub fn each(&self, mut visit: impl FnMut(&[Value]) -> Outcome<()>) -> Outcome<()> {
        self.joined.iter().try_for_each(|joined| each_element(joined, &mut visit))?;
        self.molecules().try_for_each(visit)
    }

    /// Empties it for another use.
    #[inline]
    pub fn clear(&mut self) {
        self.cells.clear();
        self.widths.clear();
        self.joined = None;
    }
}
