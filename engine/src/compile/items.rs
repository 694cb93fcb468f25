//! Items: what fills a list, a solution or a rule's products.

use language::ir::{Expr, ExprKind, Item, Span};
use language::ops::MAX_ELEMENTS;
use language::value::{Value, with_stack};

use super::sequence::{Start, sequence};
use super::{Compiler, Ty, Val};
use crate::cost;
use crate::fault::Fault;
use crate::ir::{FRAME, Label, Op, Operand};
use crate::survey::Survey;
use crate::vm::address::{DEPTH_LEFT, LIMIT, TOP};
use crate::vm::object::*;
use crate::vm::{BULK, Cell, End, Head};

/// A molecule that is about to go on the stack.
pub(crate) struct Row {
    pub head: Head,
    /// Each field's tag and word.
    pub fields: Vec<[Operand; 2]>,
    /// Whether the host has to look at it first, since it may break a limit or have another layout.
    pub is_irregular: Operand,
}

/// Sees a rule's products as they are made.
pub(crate) trait Receiver {
    /// Whether a word comes from a reactant, and so needs no checks.
    fn is_released(&self, word: Operand) -> bool;

    /// May write code that takes the molecule and goes to `taken`. Says whether that always happens. Without a row,
    /// the host makes molecules of any kind.
    fn receive(&mut self, compiler: &mut Compiler, row: Option<&Row>, taken: Label) -> bool;
}

pub(crate) enum Sink<'r> {
    /// The variable with the list so far, its slot on the shadow stack, and the type of its elements.
    List(Operand, i64, Ty),
    Solution(Span),
    Products(Span, &'r mut dyn Receiver),
}

impl Sink<'_> {
    pub(super) fn into_list(self) -> Option<Val> {
        if let Self::List(list, _, element) = self { Some(Val::Word(Ty::list(element).bounded(), list)) } else { None }
    }

    fn release(&self) -> Option<Span> {
        if let Self::Products(span, _) = self { Some(*span) } else { None }
    }
}

impl Compiler<'_, '_> {
    pub(super) fn solution(&mut self, items: &[Item], span: Span) -> Option<Val> {
        self.charge(cost::SOLUTION);
        self.host(&[], |context, _| {
            context.begin_solution();
            Ok(Cell::DONE)
        });
        let (filled, handler) = (self.block(), self.block());
        let outer = std::mem::replace(&mut self.unit.handler, handler);
        if self.items(items, &mut Sink::Solution(span)).is_some() {
            self.jump(filled);
        }
        self.unit.handler = outer;
        self.end();
        self.host(&[], |context, _| {
            context.drop_solution();
            Ok(Cell::DONE)
        });
        self.jump(outer);
        self.end();
        self.attempt(&[], &Ty::SOLUTION, move |context, _| context.finish_solution(span))
    }

    pub fn items(&mut self, items: &[Item], sink: &mut Sink) -> Option<()> {
        with_stack(|| items.iter().try_for_each(|item| self.item(item, sink)))
    }

    pub fn item(&mut self, item: &Item, sink: &mut Sink) -> Option<()> {
        match item {
            Item::For { .. } if matches!(sink, Sink::Solution(_)) && self.projection(item).is_some() => Some(()),
            Item::One(expr) => self.outcomes(expr, &mut |this, leaf| {
                let value = this.expression(leaf)?;
                this.put(&value, sink);
                Some(())
            }),
            Item::Spread(expr) => self.outcomes(expr, &mut |this, leaf| this.spread(leaf, expr.span, sink)),
            Item::If { condition, then, otherwise } => {
                self.either(condition, &mut |this, holds| this.items(if holds { then } else { otherwise }, sink))
            }
            Item::Let { pattern, value, body } => {
                let value = self.expression(value)?;
                self.unbind(pattern);
                self.require(pattern, &value)?;
                self.items(body, sink)
            }
            Item::For { .. } => self.for_item(item, sink, &mut |_, _| {}),
        }
    }

    pub(super) fn for_item(&mut self, item: &Item, sink: &mut Sink, start: Start) -> Option<()> {
        let Item::For { pattern, source, filter, body } = item else { unreachable!("the item is a loop") };
        self.each(source, pattern, start, &mut |this, element, next| {
            this.charge(Survey::cost_of_turn(filter.as_ref(), body));
            this.unbind(pattern);
            let _ = this
                .matches(pattern, element, &mut next.clone())
                .and_then(|()| filter.as_ref().map_or(Some(()), |filter| this.branch(filter, false, next)))
                .and_then(|()| this.items(body, sink));
        })
    }

    fn put(&mut self, value: &Val, sink: &mut Sink) {
        let Sink::List(list, slot, element) = sink else { return self.put_molecule(value, sink) };
        let longer = self.push(*list, value, End::Back, true);
        self.set(*list, longer);
        self.store(Operand::Var(FRAME), *slot, longer);
        *element = element.join(&value.ty());
    }

    fn spread(&mut self, expr: &Expr, span: Span, sink: &mut Sink) -> Option<()> {
        if let ExprKind::List(items) = &expr.kind {
            return self.items(items, sink);
        }
        let value = self.expression(expr)?;
        let ([tag, word], done) = (self.boxed(&value), self.block());
        match sink {
            Sink::List(list, slot, element) => {
                let joined = self.attempt(&[tag, word, *list], &Ty::list(Ty::Any), move |context, arguments| {
                    let mut more = sequence(context, arguments, "`...`", span)?;
                    if more.tag == SOLUTION
                        && let Value::Solution(solution) = context.export(more)
                    {
                        context.charge(cost::REARRANGING * solution.len() as u64);
                        more = context.import(&Value::List(solution.sorted().clone()))?;
                    }
                    if context.length(more) + context.length(Cell::new(LIST, arguments[2])) > MAX_ELEMENTS {
                        return Err(Fault::too_many(span));
                    }
                    context.charge(cost::LIST);
                    let joined = context.concat(arguments[2], more.word)?;
                    context.check_limits(Cell::new(LIST, joined), span)
                });
                let [_, joined] = self.boxed(&joined?);
                self.set(*list, joined);
                self.store(Operand::Var(FRAME), *slot, joined);
                *element = element.join(&value.ty().element());
            }
            Sink::Solution(whole) => {
                let whole = *whole;
                self.attempt(&[tag, word], &Ty::INT, move |context, cell| {
                    let source = sequence(context, cell, "`...`", span)?;
                    context.spread_into_solution(source, whole).map(|()| Cell::DONE)
                });
            }
            Sink::Products(rule, _) => {
                let (rule, other) = (*rule, self.block());
                if let Some(list) = self.narrow(&value, LIST, other) {
                    let length = self.stored_length(word);
                    let is_long = self.apply(Op::Le, BULK as i64, length);
                    self.jump_if(is_long, other);
                    self.each_element(&list, &mut |this, element, _| this.put_molecule(element, sink));
                    self.jump(done);
                }
                self.end();
                if let Sink::Products(_, receiver) = sink {
                    receiver.receive(self, None, done);
                }
                self.attempt(&[tag, word], &Ty::INT, move |context, cell| {
                    let source = sequence(context, cell, "`...`", span)?;
                    context.spread_into_products(source, rule).map(|()| Cell::DONE)
                });
            }
        }
        self.end();
        Some(())
    }

    /// Whether a field of a product may be too deep or too large, or may hold what a solution must not.
    fn needs_checking(&mut self, cell: [Operand; 2]) -> Operand {
        match cell[0] {
            Operand::Const(FLOAT) => return self.is_odd(cell[1]),
            Operand::Const(..=SYMBOL) => return 0.into(),
            _ => {}
        }
        let (bound, depth_left) = (self.summary(cell), self.load(DEPTH_LEFT, 0));
        let suspect = self.apply(Op::And, bound, summary::UNRELEASED | (summary::WEIGHTS << 26));
        let depth = self.apply(Op::And, bound, summary::DEPTHS);
        let depth = self.apply(Op::Add, depth, summary::DEPTH);
        let (is_suspect, is_deep) = (self.apply(Op::Ne, suspect, 0), self.apply(Op::Le, depth_left, depth));
        self.apply(Op::Or, is_suspect, is_deep)
    }

    fn row(&mut self, cells: &[[Operand; 2]], sink: &Sink) -> Row {
        let (head, fields) = match cells[0] {
            [Operand::Const(SYMBOL), Operand::Const(word)] => (Head::Symbol(word), &cells[1..]),
            _ => (Head::None, cells),
        };
        // A signature has room for the tags of fifteen fields.
        let mut is_irregular =
            i64::from(fields.iter().filter(|[tag, _]| matches!(tag, Operand::Var(_))).count() > 15).into();
        // A symbol that comes first belongs to the layout, and a lone tuple or rule is taken apart.
        let special: &[Tag] = if head != Head::None {
            &[]
        } else if cells.len() == 1 {
            &[SYMBOL, TUPLE, RULE]
        } else {
            &[SYMBOL]
        };
        for tag in special {
            let is_special = self.apply(Op::Eq, cells[0][0], *tag);
            is_irregular = self.apply(Op::Or, is_irregular, is_special);
        }
        for field in fields {
            if matches!(sink, Sink::Products(_, receiver) if !receiver.is_released(field[1])) {
                let needs_checking = self.needs_checking(*field);
                is_irregular = self.apply(Op::Or, is_irregular, needs_checking);
            }
        }
        Row { head, fields: fields.to_vec(), is_irregular }
    }

    fn put_molecule(&mut self, molecule: &Val, sink: &mut Sink) {
        self.charge(cost::PRODUCT);
        let parts = match molecule {
            Val::Fields(fields) => fields.to_vec(),
            Val::Word(Ty::Tuple(fields), _) => self.fields(molecule, fields.len()),
            _ => vec![molecule.clone()],
        };
        let cells = self.all_boxed(&parts);
        let (row, done, release) = (self.row(cells.as_chunks().0, sink), self.block(), sink.release());
        if let Sink::Products(_, receiver) = sink
            && receiver.receive(self, Some(&row), done)
        {
            return self.end();
        }
        if row.is_irregular != 0.into() {
            self.rarely(row.is_irregular);
            self.attempt(&cells, &Ty::INT, move |context, cells| {
                let parts: smallvec::SmallVec<[Cell; 8]> = Cell::all(cells).collect();
                let whole = if let [only] = parts[..] { only } else { context.tuple(&parts)? };
                context.push_molecule(whole, release).map(|()| Cell::DONE)
            });
            self.jump(done);
            self.end();
        }
        if !matches!(row.is_irregular, Operand::Const(1..)) {
            let layout = self.layout_of(&row);
            if let (Operand::Const(id), Some(_)) = (layout, release) {
                self.products.push(id as usize);
            }
            self.push_row(layout, &row.fields.iter().map(|[_, word]| *word).collect::<Vec<_>>());
        }
        self.end();
    }

    /// The number of a row's layout. If some tags are not known, the site remembers the last that it saw.
    fn layout_of(&mut self, row: &Row) -> Operand {
        let (head, tags): (_, Vec<_>) = (row.head, row.fields.iter().map(|[tag, _]| *tag).collect());
        let known = |tag: &Operand| if let Operand::Const(tag) = tag { Some(*tag) } else { None };
        if let Some(tags) = tags.iter().map(known).collect::<Option<Vec<_>>>() {
            return (self.context.layout_id(head, tags.into_iter(), None) as i64).into();
        }
        let signature = tags.iter().filter(|tag| known(tag).is_none()).fold(0.into(), |signature: Operand, tag| {
            let shifted = self.apply(Op::Shl, signature, 4);
            self.apply(Op::Or, shifted, *tag)
        });
        let cache = self.statics(2);
        let last = self.load(cache, 0);
        let differs = self.apply(Op::Ne, last, signature);
        self.rarely(differs);
        let [_, layout] = self.host(&tags, move |context, tags| {
            Ok(Cell::int(context.layout_id(head, tags.iter().copied(), None) as i64))
        });
        self.store_cell(cache.into(), 0, [signature, layout]);
        self.end();
        self.load(cache, 8)
    }

    pub fn push_row(&mut self, layout: Operand, words: &[Operand]) {
        let (bytes, top, limit) = (8 * (words.len() as i64 + 1), self.load(TOP, 0), self.load(LIMIT, 0));
        let end = self.apply(Op::Add, top, bytes);
        let is_full = self.apply(Op::Lt, limit, end);
        self.rarely(is_full);
        let [_, moved] = self.host(&[], move |context, _| context.reserve(bytes).map(Cell::int));
        self.set(top, moved);
        self.end();
        words.iter().chain([&layout]).zip(0..).for_each(|(word, place)| self.store(top, 8 * place, *word));
        let end = self.apply(Op::Add, top, bytes);
        self.store(TOP, 0, end);
    }
}
