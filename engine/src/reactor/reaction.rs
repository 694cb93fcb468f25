//! The code of a reaction: it makes the products, makes sure that they change something, and takes the reactants out.
//!
//! A product that differs from a reactant only in columns that no index reads takes over that reactant's row. If no
//! rule tests those columns either, the row needs no new search. Otherwise it becomes stale.

use language::value::Value;

use super::Reaction;
use super::outline::Outline;
use super::plan::Plan;
use super::store::{ACTIVE, OWNED_COLUMNS, ROWS, STALE, Store};
use super::turn::{CURSORS, RESUMES, ROLE, START, Turn, Turns, WRAPS};
use crate::analysis::most_products;
use crate::compile::{Compiler, Receiver, Row, Sink};
use crate::cost;
use crate::fault::Outcome;
use crate::ir::{Label, Op, Operand, Width};
use crate::shape::ordered_bits;
use crate::survey::Survey;
use crate::vm::address::{COMMITTED_TOP, TOP};
use crate::vm::object::{FLOAT, INT, LIST, SYMBOL};
use crate::vm::{Cell, Context, Head, LayoutId};

/// For products of so many bytes it pays to read ahead.
const MANY_PRODUCTS: i64 = 160;

/// A level of a match that is whole.
pub(super) struct Participant {
    pub position: usize,
    pub store: usize,
    pub row: Operand,
    pub words: Vec<Operand>,
    pub is_consumed: bool,
}

/// A product that may take a consumed reactant's place.
struct Successor {
    /// Whether one has been made, and its fields.
    is_made: Operand,
    words: Vec<Operand>,
    /// The columns in which it may differ. `None` while no product qualifies.
    changed: Option<Vec<bool>>,
    is_certain: bool,
    /// Whether some product may be identical to the reactant.
    echo: Operand,
    may_echo: bool,
}

struct Exchange<'e, 'a, 'p> {
    turns: &'e Turns<'a, 'p>,
    participants: &'e [Participant],
    successors: Vec<Successor>,
    may_restore: bool,
    /// Whether the rule keeps the solution's size, as those do that relax values along a graph.
    relaxes: bool,
}

impl Exchange<'_, '_, '_> {
    fn store(&self, level: usize) -> &Store {
        &self.turns.stores[self.participants[level].store]
    }

    /// Whether a product is surely not of a level's layout, or else whether it is.
    fn has_layout(&self, code: &mut Compiler, level: usize, row: &Row) -> Option<Operand> {
        let layout = &self.store(level).layout;
        let differs = |(field, tag): (&[Operand; 2], &i64)| matches!(field[0], Operand::Const(other) if other != *tag);
        if layout.head != row.head
            || layout.width() != row.fields.len()
            || row.fields.iter().zip(&layout.tags).any(differs)
        {
            return None;
        }
        Some(row.fields.iter().zip(&layout.tags).fold(1.into(), |all, (field, tag)| {
            let same = code.apply(Op::Eq, field[0], *tag);
            code.apply(Op::And, all, same)
        }))
    }

    fn write_echoes(&mut self, code: &mut Compiler, row: Option<&Row>) {
        for (level, participant) in self.participants.iter().enumerate().filter(|(_, it)| it.is_consumed) {
            let mut echoes = row.map_or(1.into(), |row| row.is_irregular);
            if let Some(row) = row
                && let Some(mut same) = self.has_layout(code, level, row)
            {
                for ((field, old), tag) in row.fields.iter().zip(&participant.words).zip(&self.store(level).layout.tags)
                {
                    let [new, old] = match field[0] {
                        _ if *tag <= SYMBOL => [field[1], *old],
                        Operand::Const(LIST) => [field[1], *old].map(|list| code.stored_length(list)),
                        _ => continue,
                    };
                    let equal = code.apply(Op::Eq, new, old);
                    same = code.apply(Op::And, same, equal);
                }
                echoes = code.apply(Op::Or, echoes, same);
            }
            if echoes != 0.into() {
                self.successors[level].may_echo = true;
                code.update(self.successors[level].echo, Op::Or, echoes);
            }
        }
    }

    /// How many columns a product keeps of a level's molecule, if it may take that molecule's place.
    fn kept_columns(&self, level: usize, row: &Row) -> Option<usize> {
        let (participant, store) = (&self.participants[level], self.store(level));
        if !participant.is_consumed || self.successors[level].is_certain || self.participants.len() == 1 {
            return None;
        }
        let changed: Vec<_> =
            (0..row.fields.len()).filter(|at| participant.words.get(*at) != Some(&row.fields[*at][1])).collect();
        let (kept, tested) = (row.fields.len() - changed.len(), &self.turns.tested[participant.store]);
        let is_alike = store.layout.head == row.head && store.layout.width() == row.fields.len();
        let is_fit = is_alike
            && (changed.iter().all(|column| !tested[*column]) || (self.relaxes && kept > 0))
            && (level == 0 || changed.iter().all(|column| !store.schema.is_indexed(*column)));
        is_fit.then_some(kept)
    }
}

impl Receiver for Exchange<'_, '_, '_> {
    fn is_released(&self, word: Operand) -> bool {
        let is_molecule = |it: &&Participant| !matches!(self.turns.stores[it.store].layout.head, Head::Rule(_));
        self.participants.iter().filter(is_molecule).any(|participant| participant.words.contains(&word))
    }

    fn receive(&mut self, code: &mut Compiler, row: Option<&Row>, taken: Label) -> bool {
        if self.may_restore {
            self.write_echoes(code, row);
        }
        let Some(row) = row.filter(|_| code.unit.loops == 0) else { return false };
        let ranked = (0..self.participants.len()).filter_map(|level| {
            Some((self.kept_columns(level, row)?, self.successors[level].changed.is_none(), level))
        });
        let Some((.., level)) = ranked.max() else { return false };
        let Some(has_layout) = self.has_layout(code, level, row) else { return false };
        let (participant, successor) = (&self.participants[level], &mut self.successors[level]);
        let is_regular = code.not(row.is_irregular);
        let mut fits = code.apply(Op::And, has_layout, is_regular);
        if successor.changed.is_some() {
            let is_first = code.not(successor.is_made);
            fits = code.apply(Op::And, fits, is_first);
        }
        let changed = successor.changed.get_or_insert_with(|| vec![false; row.fields.len()]);
        for (column, (field, old)) in
            row.fields.iter().zip(&participant.words).enumerate().filter(|(_, (new, old))| new[1] != **old)
        {
            changed[column] = true;
            // The active molecule goes on with its search only if that cannot tell the difference.
            if level == 0 && self.turns.tested[participant.store][column] {
                let is_same = code.apply(Op::Eq, field[1], *old);
                fits = code.apply(Op::And, fits, is_same);
            }
        }
        successor.is_certain = fits == 1.into() && code.unit.branches == 0;
        code.when(fits);
        code.set(successor.is_made, 1);
        successor.words.iter().zip(&row.fields).for_each(|(word, field)| code.set(*word, field[1]));
        code.jump(taken);
        code.end();
        fits == 1.into()
    }
}

/// Where the host finds a participant's fields once the cursors have been written.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts {
    pub position: usize,
    pub layout: LayoutId,
    /// The address of the cursor and the offset of the fields in its row, or for the active molecule just their address.
    cursor: Option<i64>,
    offset: i64,
}

impl Whereabouts {
    pub fn new(store: &Store, position: usize, level: usize, shared: i64) -> Self {
        let cursor = (level > 0).then_some(shared + CURSORS + 8 * level as i64);
        let offset = if level > 0 { store.schema.field(0) } else { store.header + ACTIVE };
        Self { position, layout: store.id, cursor, offset }
    }

    fn fields(&self, context: &Context) -> i64 {
        self.cursor.map_or(0, |cursor| context.get(cursor)) + self.offset
    }

    pub fn molecule(&self, context: &mut Context) -> Value {
        let fields = self.fields(context);
        context.molecule_at(self.layout, fields)
    }
}

/// The rows of the products so far, which start where the active molecule lay.
fn products(context: &Context, active: LayoutId) -> Vec<(LayoutId, i64)> {
    let start = context.get(COMMITTED_TOP) - context.layout(active).bytes();
    context.rows_between(start, context.get(TOP)).collect()
}

/// Whether the products are just the molecules that were consumed.
fn restores(context: &mut Context, active: LayoutId, consumed: &[Whereabouts]) -> Outcome<bool> {
    let made = products(context, active);
    if made.len() != consumed.len() || !context.bulk.is_empty() {
        return Ok(false);
    }
    let taken = consumed.iter().map(|reactant| (reactant.layout, reactant.fields(context))).collect::<Vec<_>>();
    let mut values = Vec::new();
    for (layout, fields) in made.into_iter().chain(taken) {
        let words: Vec<_> = context.memory.words(fields, context.layout(layout).width()).collect();
        values.push(context.assemble(layout, &words)?);
    }
    'reactants: for reactant in values.split_off(consumed.len()) {
        for place in 0..values.len() {
            if context.identical(values[place], reactant)? {
                values.swap_remove(place);
                continue 'reactants;
            }
        }
        return Ok(false);
    }
    Ok(true)
}

impl Turns<'_, '_> {
    pub(super) fn write_cursors(&self, code: &mut Compiler, participants: &[Participant]) {
        for (participant, level) in participants.iter().zip(0..).skip(1) {
            code.store(self.shared, CURSORS + 8 * level, participant.row);
        }
    }

    /// Calls the host with all the products on the stack, those that are to take a reactant's place too.
    fn write_inspection(
        &self,
        code: &mut Compiler,
        exchange: &Exchange,
        site: impl Fn(&mut Context, &[i64]) -> Outcome<Cell> + 'static,
    ) -> Operand {
        let held = || exchange.successors.iter().enumerate().filter(|(_, successor)| successor.changed.is_some());
        self.write_cursors(code, exchange.participants);
        for (level, successor) in held() {
            code.when(successor.is_made);
            code.push_row((exchange.store(level).id as i64).into(), &successor.words);
            code.end();
        }
        let [_, answer] = code.host(&[], site);
        for (level, successor) in held() {
            let bytes = code.apply(Op::Mul, successor.is_made, -exchange.store(level).layout.bytes());
            code.increase(TOP, bytes);
        }
        answer
    }

    /// Reads the fields of the outer levels again. Otherwise Cranelift would work out whatever the products take from those
    /// before each search, however seldom that finds a partner.
    fn write_reloads(&self, code: &mut Compiler, participants: &[Participant]) {
        let mut done = Vec::new();
        for (level, participant) in participants.iter().enumerate().take(participants.len() - 1) {
            let store = &self.stores[participant.store];
            let (base, first) =
                if level == 0 { (store.header.into(), ACTIVE) } else { (participant.row, store.schema.field(0)) };
            for (word, offset) in participant.words.iter().zip((first..).step_by(8)) {
                if matches!(word, Operand::Var(_)) && !done.contains(word) {
                    let field = code.load(base, offset);
                    code.set(*word, field);
                    done.push(*word);
                }
            }
        }
    }

    pub(super) fn write_reaction(
        &self,
        code: &mut Compiler,
        plan: &Plan,
        turn: &Turn,
        participants: &[Participant],
        reject: Label,
    ) -> Option<()> {
        let (rule, active) = (plan.role.rule, &self.stores[participants[0].store]);
        let (outline, layout) = (self.outlines[rule].as_ref()?, active.id);
        self.write_reloads(code, participants);
        let successors = participants.iter().map(|participant| Successor {
            is_made: code.mutable(0),
            words: participant.words.iter().map(|_| Operand::Var(code.var(false))).collect(),
            changed: None,
            is_certain: false,
            echo: code.mutable(0),
            may_echo: false,
        });
        let (successors, relaxes) = (successors.collect(), outline.growth.is_eq());
        let mut exchange =
            Exchange { turns: self, participants, successors, may_restore: outline.may_restore, relaxes };
        code.increase(TOP, -active.layout.bytes());
        code.charge(cost::REACTION + Survey::of_items(&outline.rule.products).cost() / 2);
        let mut sink = Sink::Products(outline.rule.span, &mut exchange);
        outline.new_products().try_for_each(|item| code.item(item, &mut sink))?;

        let whereabouts = |(level, it): (usize, &Participant)| {
            Whereabouts::new(&self.stores[it.store], it.position, level, self.shared)
        };
        let consumed = || {
            participants
                .iter()
                .zip(&exchange.successors)
                .filter(|(it, _)| it.is_consumed)
                .map(|(_, successor)| successor)
        };
        if outline.may_restore && consumed().all(|successor| successor.may_echo) {
            let all_echo =
                consumed().fold(1.into(), |all: Operand, successor| code.apply(Op::And, all, successor.echo));
            let taken: Vec<_> =
                participants.iter().enumerate().filter(|(_, it)| it.is_consumed).map(whereabouts).collect();
            code.rarely(all_echo);
            let is_idle = self
                .write_inspection(code, &exchange, move |context, _| restores(context, layout, &taken).map(Cell::bool));
            code.when(is_idle);
            let fields = active.header + ACTIVE;
            code.host(&[], move |context, _| {
                context.roll_back(layout, fields);
                Ok(Cell::DONE)
            });
            code.jump(reject);
            code.end();
            code.end();
        }
        if self.record.log.is_some() {
            let mut reactants: Vec<_> =
                participants.iter().enumerate().map(|it| (whereabouts(it), it.1.is_consumed)).collect();
            reactants.retain(|(it, _)| outline.pattern(it.position).is_some());
            reactants.sort_by_key(|(it, _)| it.position);
            let (record, depth) = (self.record.clone(), self.depth);
            self.write_inspection(code, &exchange, move |context, _| {
                let consumed: Vec<_> = reactants.iter().map(|(it, _)| it.molecule(context)).collect();
                let mut produced: Vec<_> =
                    consumed.iter().zip(&reactants).filter(|(_, it)| !it.1).map(|it| it.0.clone()).collect();
                produced
                    .extend(products(context, layout).into_iter().rev().map(|(id, row)| context.molecule_at(id, row)));
                produced.extend(context.bulk.iter().flat_map(|batch| batch.iter()));
                record.log.iter().for_each(|log| {
                    log.borrow_mut().push(Reaction {
                        rule,
                        consumed: consumed.clone(),
                        produced: produced.clone(),
                        depth,
                    })
                });
                Ok(Cell::DONE)
            });
        }
        self.write_commit(code, &exchange, turn);
        // A partner that a scan has found, and that stays, is likely to serve again, as a small prime does in a sieve.
        if participants[0].is_consumed && exchange.successors[0].changed.is_none() {
            for (level, partner) in plan.levels.iter().zip(participants).skip(1).rev() {
                if !partner.is_consumed && level.index.key.is_empty() && level.index.ranges.is_empty() {
                    self.stores[partner.store].write_promotion(code, partner.row);
                }
            }
        }
        if most_products(&outline.rule.products).is_none() && !self.lookups.is_empty() {
            let (lookups, [start, top]) = (self.lookups.clone(), [COMMITTED_TOP, TOP].map(|at| code.load(at, 0)));
            let made = code.apply(Op::Sub, top, start);
            let are_many = code.apply(Op::Le, MANY_PRODUCTS, made);
            code.when(are_many);
            code.host(&[], move |context, _| {
                lookups.prefetch(context, context.get(COMMITTED_TOP));
                Ok(Cell::DONE)
            });
            code.end();
        }
        code.increase(self.record.reactions(rule), 1);
        turn.write_tally(code);
        code.jump(turn.reacted);
        None
    }

    fn write_commit(&self, code: &mut Compiler, exchange: &Exchange, turn: &Turn) {
        let (active, successor) = (&exchange.participants[0], &exchange.successors[0]);
        if !active.is_consumed || successor.changed.is_some() {
            let (stays, words) =
                if active.is_consumed { (successor.is_made, &successor.words) } else { (1.into(), &active.words) };
            code.when(stays);
            code.push_row((exchange.store(0).id as i64).into(), words);
            self.write_cursors(code, exchange.participants);
            let wraps = code.apply(Op::And, turn.start, WRAPS);
            let start = code.apply(Op::Or, wraps, ROLE * turn.role as i64 + RESUMES);
            code.store(self.shared, START, start);
            code.end();
        }
        for (level, participant) in exchange.participants.iter().enumerate().skip(1).filter(|(_, it)| it.is_consumed) {
            let (successor, done) = (&exchange.successors[level], code.block());
            if let Some(changed) = &successor.changed {
                code.when(if successor.is_certain { 1.into() } else { successor.is_made });
                let differs = self.write_update(code, participant, &successor.words, changed);
                if active.is_consumed && active.store == participant.store && differs != 0.into() {
                    self.write_wait(code, exchange, differs);
                }
                code.jump(done);
                code.end();
            }
            if !successor.is_certain {
                exchange.store(level).write_remove(code, participant.row);
            }
            code.end();
        }
    }

    /// Sends the products to the queue if the active molecule and its partner have both changed. Going on at once would
    /// carry one value past all the others, as an insertion sort does, where waiting lets each move far.
    fn write_wait(&self, code: &mut Compiler, exchange: &Exchange, partner_differs: Operand) {
        let (is_gone, bytes, queue) =
            (code.not(exchange.successors[0].is_made), exchange.store(0).layout.bytes(), self.queue);
        let both = code.apply(Op::And, is_gone, partner_differs);
        code.when(both);
        code.host(&[], move |context, _| {
            let start = context.get(COMMITTED_TOP) - bytes;
            context.spill(start, queue);
            Ok(Cell::DONE)
        });
        code.end();
    }

    /// Changes a row where it lies, and gives whether that makes it stale.
    fn write_update(
        &self,
        code: &mut Compiler,
        participant: &Participant,
        words: &[Operand],
        changed: &[bool],
    ) -> Operand {
        let (store, mut differs, mut priority) = (&self.stores[participant.store], Operand::from(0), None);
        for column in (0..words.len()).filter(|column| changed[*column]) {
            let tag = store.layout.tags[column];
            let is_kept = |outline: &Outline| outline.may_keep(&store.layout, column);
            if tag == LIST
                && column < OWNED_COLUMNS
                && !self.tested[participant.store][column]
                && !self.outlines.iter().flatten().any(is_kept)
            {
                store.write_owned_list(code, participant.row, column, words[column]);
            } else {
                code.store_remembered(participant.row, store.schema.field(column), [tag.into(), words[column]]);
            }
            if self.tested[participant.store][column] {
                let is_new = code.apply(Op::Ne, words[column], participant.words[column]);
                differs = code.apply(Op::Or, differs, is_new);
                priority = priority.or(Some(column).filter(|_| matches!(store.layout.tags[column], INT | FLOAT)));
            }
        }
        if differs == 0.into() {
            return differs;
        }
        let [old, new] = priority.map_or([0.into(); 2], |column| [participant.words[column], words[column]]);
        let is_float = priority.is_some_and(|column| store.layout.tags[column] == FLOAT);
        let (stale, number, rows, stride) =
            (self.stale.clone(), participant.store as u32, store.header + ROWS, store.schema.stride());
        code.when(differs);
        code.store_as(Width::Half, participant.row, 0, STALE);
        code.host(&[participant.row, old, new], move |context, it| {
            let [old, new] =
                [it[1], it[2]].map(|word| if is_float { ordered_bits(f64::from_bits(word as u64)) } else { word });
            let row = (it[0] as u32 - context.get(rows) as u32) / stride as u32;
            stale.borrow_mut().push((if new < old { new } else { !new }, number, row));
            Ok(Cell::DONE)
        });
        code.end();
        differs
    }
}
