//! From a row at every level to a reaction: the rest of the match, the products, and the exchange.

use language::ops::range_length;
use language::value::{MAX_DEPTH, Traits, Value};

use super::agenda::from_top;
use super::memory::{Memory, REMINDER};
use super::plan::{Level, Make, Plan};
use super::pot::Bench;
use super::{Ledger, Reaction};
use crate::batch::Batch;
use crate::eval::{BULK, Context, Fault, FaultKind, Matcher, Outcome};
use crate::scalar::{Code, Registers, Verdict};
use crate::shape::{assemble, parts};

const REACTION_COST: u64 = 6;
const BOXED_COST: u64 = 20;
const SLICE_COST: u64 = 10;

pub(super) enum Attempt {
    Reacted,
    /// The search goes on with the next candidate of this level.
    Rejected(usize),
}

impl Bench {
    #[inline(always)]
    pub(super) fn attempt(&mut self, plan: &Plan, ledger: &mut Ledger, context: &mut Context) -> Outcome<Attempt> {
        let (mark, mut back_to) = (self.agenda.stack.len(), plan.levels.len() - 1);
        context.charge(REACTION_COST)?;
        let outcome = if plan.settled && !self.cursors.unsure {
            self.produce(plan, mark, context)
        } else {
            self.decide(plan, mark, &mut back_to, ledger, context)
        };
        match outcome {
            Ok(false) => return Ok(Attempt::Rejected(back_to)),
            Ok(true) => self.react(plan, mark, ledger),
            Err(fault) => self.fail(plan, mark, fault, ledger)?,
        }
        Ok(Attempt::Reacted)
    }

    /// Matches the nested patterns in every way, until the condition holds and the products change something.
    #[inline(never)]
    fn decide(
        &mut self,
        plan: &Plan,
        mark: usize,
        back_to: &mut usize,
        ledger: &mut Ledger,
        context: &mut Context,
    ) -> Outcome<bool> {
        let (matchers, sources, loads) = &plan.nested;
        context.work += BOXED_COST * sources.len() as u64;
        loads.run(&self.memory, context);
        let values: smallvec::SmallVec<[Value; 4]> = sources.iter().map(|source| source.value(&self.memory)).collect();
        let (tally, unsure) = (&mut ledger.tallies[plan.rule], self.cursors.unsure);
        let mut reacts = false;
        Matcher::each_way(matchers, &values, context, &mut |context| {
            for conjunct in plan.conjuncts.iter().filter(|conjunct| unsure || !conjunct.hoisted) {
                context.work += conjunct.cost;
                conjunct.loads.run(&self.memory, context);
                match (conjunct.test)(context) {
                    Ok(true) => continue,
                    Ok(false) => tally.right_types = true,
                    Err(fault) if fault.kind == FaultKind::WrongType => tally.wrong_types = true,
                    Err(fault) => return Err(fault),
                }
                // No other way to match, and no other row of a deeper level, can change what it read.
                *back_to = conjunct.level.unwrap_or(*back_to);
                return Ok(conjunct.level.is_some());
            }
            tally.right_types = true;
            reacts = self.produce_apart(plan, mark, context)?;
            Ok(reacts)
        })?;
        Ok(reacts)
    }

    #[inline(never)]
    fn produce_apart(&mut self, plan: &Plan, mark: usize, context: &mut Context) -> Outcome<bool> {
        self.produce(plan, mark, context)
    }

    /// Puts the new products on the stack above `mark`, and says whether the reaction would change anything.
    #[inline(always)]
    fn produce(&mut self, plan: &Plan, mark: usize, context: &mut Context) -> Outcome<bool> {
        self.made = 0;
        self.returned.clear();
        let from_words = match &plan.makes {
            Some(makes) => self.make(makes, context)?,
            None => false,
        };
        if !from_words {
            self.make_boxed(plan, mark, context)?;
        }
        if plan.may_return && self.bulk.is_none() {
            self.find_returned(plan, mark);
        }
        Ok(self.made > 0 || self.returned.len() < plan.takes)
    }

    #[inline(always)]
    fn holds(&mut self, code: &Code) -> bool {
        code.run(&mut self.memory.registers.0) == Verdict::Holds
    }

    /// False if an operation failed, which leaves the products to the boxed evaluator.
    #[inline(always)]
    fn make(&mut self, makes: &[Make], context: &mut Context) -> Outcome<bool> {
        for make in makes {
            let (code, store, fields) = match make {
                Make::Row { code, store, fields } => (code, store, fields),
                Make::Slice { code, text, bounds, result } if self.holds(code) => {
                    let Memory { heap, registers: Registers(registers), .. } = &mut self.memory;
                    let Some(part) = heap.slice(registers[*text], bounds.map(|at| registers[at])) else {
                        return Ok(false);
                    };
                    registers[*result] = part;
                    context.work += SLICE_COST;
                    continue;
                }
                _ if self.make_several(make, context)? => continue,
                _ => return Ok(false),
            };
            if !self.holds(code) {
                return Ok(false);
            }
            let Memory { stores, heap, registers, .. } = &mut self.memory;
            fields.iter().for_each(|field| self.agenda.stack.push(registers.0[*field]));
            self.agenda.stack.push(*store as i64);
            stores[*store].boxed.iter().for_each(|column| heap.retain(registers.0[fields[*column]]));
            stores[*store].queued += 1;
            self.made += 1;
        }
        Ok(true)
    }

    #[inline(never)]
    fn make_several(&mut self, make: &Make, context: &mut Context) -> Outcome<bool> {
        match make {
            Make::Let(code) => Ok(self.holds(code)),
            Make::Length { value, found, result } => {
                let Memory { heap, registers: Registers(registers), .. } = &mut self.memory;
                Ok(heap.length(registers[*value], *found).map(|length| registers[*result] = length as i64).is_some())
            }
            Make::If { code, condition, then, otherwise } if self.holds(code) => {
                self.make(if self.memory.registers.0[*condition] != 0 { then } else { otherwise }, context)
            }
            Make::Range { code, first, last, variable, body, tabular } if self.holds(code) => {
                let (first, last) = (self.memory.registers.0[*first], self.memory.registers.0[*last]);
                if range_length(first, last).map_or(true, |length| *tabular && length >= BULK && self.agenda.is_empty())
                {
                    return Ok(false);
                }
                for number in first..=last {
                    self.check_room(context)?;
                    self.memory.registers.0[*variable] = number;
                    if !self.make(body, context)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Charges for one more product of a reaction that may make very many.
    #[inline]
    fn check_room(&self, context: &mut Context) -> Outcome<()> {
        if 8 * self.agenda.stack.len() > context.memory_cap {
            return Err(Fault::interruption(FaultKind::OutOfMemory));
        }
        context.charge(REACTION_COST)
    }

    #[inline(never)]
    fn make_boxed(&mut self, plan: &Plan, mark: usize, context: &mut Context) -> Outcome<()> {
        self.discard(mark);
        context.work += plan.product_cost;
        let (loads, items) = &plan.products;
        loads.run(&self.memory, context);
        let mut output = std::mem::take(&mut self.output);
        output.span = plan.span;
        items.run(context, &mut output)?;
        if self.agenda.is_empty() && plan.takes < BULK && self.nesting + 2 < MAX_DEPTH {
            self.bulk = output.take_bulk();
            self.made = self.bulk.as_ref().map_or(0, Batch::len);
        }
        self.memory.heap.warm(&output.cells);
        output.each(|cells| self.release(cells, plan, context))?;
        output.clear();
        self.output = output;
        Ok(())
    }

    /// Puts a product on the stack, given as one value or as the fields of a tuple.
    #[inline]
    fn release(&mut self, cells: &[Value], plan: &Plan, context: &mut Context) -> Outcome<()> {
        let (parts, stack) = (parts(cells), &mut self.agenda.stack);
        let traits = Traits::of(parts);
        if traits.depth + self.nesting + 1 >= MAX_DEPTH {
            return Err(Fault::too_deep(plan.span));
        }
        if traits.has_odd_float() || traits.is_active() || traits.has_rule() || !traits.within_limits() {
            let product = Fault::check_limits(assemble(cells), plan.span)?;
            self.push(&product.released().ok_or_else(|| Fault::not_a_number(plan.span))?);
        } else {
            let store = self.memory.take_in_parts(parts, stack);
            stack.push(store as i64);
            self.memory.stores[store].queued += 1;
        }
        self.made += 1;
        self.check_room(context)
    }

    /// Takes the products above `mark` off the stack again.
    fn discard(&mut self, mark: usize) {
        while self.agenda.stack.len() > mark {
            self.unmake(self.agenda.stack.len());
        }
        self.made = 0;
    }

    /// Removes the product that ends at this place in the stack.
    fn unmake(&mut self, end: usize) {
        let Memory { stores, heap, .. } = &mut self.memory;
        let store = self.agenda.stack[end - 1] as usize;
        let start = end - 1 - stores[store].width;
        Memory::release_boxes(stores, heap, store, &self.agenda.stack[start..]);
        stores[store].queued -= 1;
        if end == self.agenda.stack.len() {
            self.agenda.stack.truncate(start)
        } else {
            drop(self.agenda.stack.drain(start..end))
        }
    }

    /// Leaves in place each consumed reactant that is identical to a product.
    #[inline(always)]
    fn find_returned(&mut self, plan: &Plan, mark: usize) {
        for (depth, level) in
            plan.levels.iter().enumerate().filter(|(_, level)| level.consumed && level.reactant.is_some())
        {
            let (stack, mut end) = (&self.agenda.stack, self.agenda.stack.len());
            while end > mark {
                let store = stack[end - 1] as usize;
                let start = end - 1 - self.memory.stores[store].width;
                if store == level.store
                    && self.memory.identical(store, &stack[start..], &self.memory.registers.0[level.base..])
                {
                    self.unmake(end);
                    self.made -= 1;
                    self.returned.push(depth);
                    break;
                }
                end = start;
            }
        }
        if self.made == plan.takes - self.returned.len() && self.memory.stores[super::memory::NESTED].queued > 0 {
            self.find_returned_unreacted(plan, mark);
        }
    }

    /// A solution that was built anew is not known to be inert, but it is if it is identical to a reactant's.
    #[cold]
    fn find_returned_unreacted(&mut self, plan: &Plan, mark: usize) {
        let mut products: Vec<Value> = self.products(mark).collect();
        let taken =
            plan.levels.iter().enumerate().filter(|(depth, level)| level.consumed && !self.returned.contains(depth));
        let unchanged = taken.clone().all(|(_, level)| {
            let molecule = self.participant(level);
            products.iter().position(|product| *product == molecule).map(|at| products.swap_remove(at)).is_some()
        });
        if unchanged && !plan.one_shot {
            let taken: Vec<usize> = taken.map(|(depth, _)| depth).collect();
            self.returned.extend(taken);
            self.discard(mark);
        }
    }

    fn products(&self, mark: usize) -> impl Iterator<Item = Value> {
        from_top(&self.agenda.stack[mark..], &self.memory.stores)
            .map(|(store, words)| self.memory.molecule(store, words))
    }

    fn participant(&self, level: &Level) -> Value {
        self.memory.molecule(level.store, &self.memory.registers.0[level.base..])
    }

    /// The reactants at the chosen levels, in the rule's order.
    fn reactants(&self, plan: &Plan, chosen: impl Fn(usize, &Level) -> bool) -> Vec<Value> {
        let mut levels: Vec<_> =
            plan.levels.iter().enumerate().filter(|(depth, level)| chosen(*depth, level)).collect();
        levels.retain(|(_, level)| level.reactant.is_some());
        levels.sort_by_key(|(_, level)| level.reactant);
        levels.into_iter().map(|(_, level)| self.participant(level)).collect()
    }

    #[cold]
    pub(super) fn describe(&self, plan: &Plan, returned: &[usize], made: impl Iterator<Item = Value>) -> Reaction {
        let mut produced = self.reactants(plan, |depth, level| !level.consumed || returned.contains(&depth));
        produced.extend(made);
        Reaction { rule: plan.rule, consumed: self.reactants(plan, |_, _| true), produced, depth: self.depth }
    }

    #[inline(always)]
    fn take(&mut self, depth: usize, level: &Level) {
        let Memory { stores, heap, registers, untidy, .. } = &mut self.memory;
        let store = &mut stores[level.store];
        store.boxed.iter().for_each(|column| heap.release(registers.0[level.base + column]));
        if depth == 0 {
            self.turn.over = true;
        } else {
            store.remove(self.cursors.all[depth].row);
            *untidy |= store.is_sparse();
            self.turn.resume = if self.turn.resume == 0 { depth } else { self.turn.resume };
        }
    }

    #[inline(always)]
    fn react(&mut self, plan: &Plan, mark: usize, ledger: &mut Ledger) {
        ledger.count(plan.rule, 1, 0);
        if let Some(log) = &mut ledger.log {
            let stacked = self.products(mark).collect::<Vec<_>>().into_iter().rev();
            log.push(self.describe(plan, &self.returned, stacked.chain(self.bulk.iter().flat_map(Batch::iter))));
        }
        if self.bulk.is_some() {
            self.agenda.feed.groups.extend(self.bulk.take().into_iter().flat_map(Batch::into_groups));
        }
        self.turn.resume = 0;
        for (depth, level) in plan.levels.iter().enumerate() {
            if level.consumed && (self.returned.is_empty() || !self.returned.contains(&depth)) {
                self.take(depth, level);
            }
        }
        if plan.grows {
            if !self.turn.over {
                self.pace(mark);
            }
        } else if self.made + self.returned.len() == plan.takes {
            self.agenda.line_up(mark, self.turn.origin, &self.memory.stores);
        }
    }

    /// A molecule that a growing rule gives back lets the products go first: it joins the store, where they can meet
    /// it, and starts its search again later. Each time it may react twice as often, so starting again costs little.
    #[inline(never)]
    fn pace(&mut self, mark: usize) {
        self.turn.reactions += 1;
        if self.turn.resume > 0 && self.turn.reactions < self.turn.quota {
            return;
        }
        self.put_off(self.turn.store, self.turn.quota.saturating_mul(2));
        self.agenda.stack.splice(mark..mark, [self.turn.store as i64, REMINDER as i64]);
        self.turn.over = true;
    }

    /// Records a failed reaction. Going on after it takes its molecules out, or the rule if there are none.
    #[cold]
    fn fail(&mut self, plan: &Plan, mark: usize, fault: Box<Fault>, ledger: &mut Ledger) -> Outcome<()> {
        self.discard(mark);
        if fault.interrupts() {
            return Err(fault);
        }
        let failure = fault.clone().into_failure(Some(plan.rule), self.reactants(plan, |_, _| true));
        if !ledger.keep_going {
            ledger.fatal = Some(failure);
            return Err(fault);
        }
        self.turn.resume = 0;
        for (depth, level) in plan.levels.iter().enumerate() {
            if level.reactant.is_some() || failure.molecules.is_empty() {
                self.take(depth, level);
            }
        }
        ledger.failures.push(failure);
        Ok(())
    }
}
