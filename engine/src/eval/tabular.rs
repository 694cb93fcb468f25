//! A `for` that turns one table into another, without boxing a row.
//!
//! It applies where the body is one molecule of plain arithmetic, which costs no work of its own. Whether it applies
//! depends on the elements alone, never on how their list is stored.

use std::rc::Rc;

use language::ir::{Expr, ExprKind, Item, Literal, Pattern, PatternKind, Slot};
use language::value::{Column, List, Table, Type, Value};

use super::{Context, Fault, Outcome, Scope, Survey};
use crate::batch::{Batch, Group, gather};
use crate::scalar::{Code, Environment, Grid, Register, Registers, Term, Typed, Typer, Verdict, float, word};
use crate::shape::Shape;

pub(super) struct Tabular {
    pattern: Pattern,
    filter: Option<Expr>,
    fields: Vec<Expr>,
    slots: usize,
    /// The slots that it reads, with their places in the frame.
    reads: Vec<(Slot, usize)>,
}

/// Where a column of the result comes from.
enum Source {
    Tag(Value),
    Field(usize),
    Computed(Register, Type),
}

/// The loop for elements of one shape.
struct Mapping {
    /// The numeric fields that the code reads, and where.
    loads: Vec<(usize, Register)>,
    code: Code,
    registers: Registers,
    columns: Vec<Source>,
}

struct Numbers<'a, 'c> {
    context: &'a mut Context<'c>,
    registers: Registers,
    interruption: Option<Box<Fault>>,
}

impl Environment for Numbers<'_, '_> {
    fn constant(&mut self, index: usize) -> Option<Value> {
        self.context.constant_if_sound(index, &mut self.interruption)
    }

    fn grid(&mut self, index: usize) -> Option<Rc<Grid>> {
        self.context.machine.grid(index, &self.constant(index)?)
    }

    fn variable(&mut self, _found: Type) -> Option<Register> {
        Some(self.registers.reserve(1))
    }
}

/// Whether a `for` with this filter and body may run in columns.
pub(crate) fn is_tabular(filter: Option<&Expr>, body: &[Item]) -> bool {
    matches!(body, [Item::One(expr)] if filter.into_iter().chain([expr]).all(|expr| !Survey::of(expr).calls))
}

impl Scope<'_> {
    pub(super) fn tabular(&self, pattern: &Pattern, filter: Option<&Expr>, body: &[Item]) -> Option<Tabular> {
        let ([Item::One(expr)], true) = (body, is_tabular(filter, body)) else { return None };
        let fields = if let ExprKind::Tuple(fields) = &expr.kind { fields } else { std::slice::from_ref(expr) };
        // Anything else makes values that are no numbers, and may hold further loops that would be copied again.
        let survey = filter.into_iter().chain(fields).map(Survey::of);
        let reads = survey.map(|one| (!one.has_items).then_some(one.reads)).collect::<Option<Vec<_>>>()?;
        Some(Tabular {
            pattern: pattern.clone(),
            filter: filter.cloned(),
            fields: fields.to_vec(),
            slots: self.places.len(),
            reads: reads.concat().into_iter().map(|slot| (slot, self.places[slot])).collect(),
        })
    }
}

impl Tabular {
    /// What the loop yields. `None` leaves these elements to the boxed loop, which also explains any failure.
    pub fn run(&self, elements: &List, context: &mut Context) -> Outcome<Option<List>> {
        let Some(shape) = elements.get(0).map(|first| Shape::of(&first)) else { return Ok(None) };
        let mut numbers = Numbers { context, registers: Registers::default(), interruption: None };
        let mapping = self.mapping(&shape, &mut numbers);
        if let Some(interruption) = numbers.interruption {
            return Err(interruption);
        }
        Ok(mapping.and_then(|mapping| match &Batch::from_list(elements, |_| true).into_groups()[..] {
            [only] => mapping.apply(only).map(List::from_table),
            _ => None,
        }))
    }

    fn mapping(&self, shape: &Shape, numbers: &mut Numbers) -> Option<Mapping> {
        let parts = shape.parts(&self.pattern).filter(|_| shape.admits(&self.pattern))?;
        let (tag, parts) = parts.split_at(usize::from(shape.tag.is_some()));
        if tag.iter().any(|tag| !matches!(tag.kind, PatternKind::Literal(_))) {
            return None;
        }
        let outer: Vec<_> =
            self.reads.iter().map(|(slot, place)| (*slot, numbers.context.local(*place).clone())).collect();
        let program = numbers.context.machine.program();
        let mut typer = Typer { locals: vec![None; self.slots], environment: numbers, program, inline_allowance: 0 };
        for (slot, value) in outer {
            typer.locals[slot] = typer.value(&value);
        }
        let registers = typer.bind_all(parts, shape.fields.iter().copied())?;
        let slot_of = |part: &Pattern| if let PatternKind::Bind(slot, _) = part.kind { slot } else { None };
        let is_number = |found: Type| matches!(found, Type::Int | Type::Float);
        for (part, _) in parts.iter().zip(&shape.fields).filter(|(_, found)| !is_number(**found)) {
            slot_of(part).into_iter().for_each(|slot| typer.locals[slot] = None);
        }
        let filter = self.filter.as_ref().map(|filter| typer.of_type(filter, Type::Bool));
        let (mut columns, mut terms) = (Vec::new(), Vec::<Term>::new());
        for (position, field) in self.fields.iter().enumerate() {
            let copied = |slot| parts.iter().position(|part| slot_of(part) == Some(slot));
            columns.push(match &field.kind {
                ExprKind::Literal(tag @ Literal::Symbol(_)) if position == 0 => Source::Tag(tag.to_value()),
                ExprKind::Local(slot) if let Some(field) = copied(*slot) => Source::Field(field),
                _ => {
                    let Typed(term, found) = typer.term(field).filter(|typed| is_number(typed.1))?;
                    terms.push(term);
                    Source::Computed(terms.len() - 1, found)
                }
            });
        }
        let loads = registers.into_iter().enumerate().filter(|(field, _)| is_number(shape.fields[*field])).collect();
        let (mut code, mut registers) = (Code::default(), std::mem::take(&mut numbers.registers));
        if let Some(filter) = filter {
            code.require(&filter?, &mut registers);
        }
        for column in &mut columns {
            if let Source::Computed(place, _) = column {
                *place = code.compute(&terms[*place], &mut registers);
            }
        }
        Some(Mapping { loads, code, registers, columns })
    }
}

impl Mapping {
    fn apply(mut self, group: &Group) -> Option<Table> {
        let (fields, rows, registers) = (group.fields(), group.table.rows, &mut self.registers.0);
        let computed =
            |source: &Source| if let Source::Computed(register, _) = source { Some(*register) } else { None };
        let mut results: Vec<_> =
            self.columns.iter().filter_map(computed).map(|at| (at, Vec::with_capacity(rows))).collect();
        // Stays empty while no row has been dropped.
        let (mut kept, mut dropped) = (Vec::new(), 0);
        for row in 0..if results.is_empty() && self.code.len() == 0 { 0 } else { rows } {
            for (field, register) in &self.loads {
                registers[*register] = match &*fields[*field] {
                    Column::Int(numbers) => numbers[row],
                    Column::Float(numbers) => word(numbers[row]),
                    _ => return None,
                };
            }
            match self.code.run(registers) {
                Verdict::Unsure => return None,
                Verdict::Fails if dropped == 0 => (kept, dropped) = ((0..row as u32).collect(), 1),
                Verdict::Fails => dropped += 1,
                Verdict::Holds => {
                    results.iter_mut().for_each(|(register, words)| words.push(registers[*register]));
                    if dropped > 0 {
                        kept.push(row as u32);
                    }
                }
            }
        }
        let mut results = results.into_iter().map(|(_, words)| words);
        let column = |source: Source| match source {
            Source::Tag(tag) => Some(Rc::new(Column::Same(tag))),
            Source::Field(field) if dropped == 0 => Some(fields[field].clone()),
            Source::Field(field) => Some(Rc::new(gather(&fields[field], &kept))),
            Source::Computed(_, Type::Int) => Some(Rc::new(Column::Int(results.next()?))),
            Source::Computed(..) => Some(Rc::new(Column::Float(results.next()?.into_iter().map(float).collect()))),
        };
        Some(Table { rows: rows - dropped, columns: self.columns.into_iter().map(column).collect::<Option<_>>()? })
    }
}
