//! Makes a [`Plan`] for a [`Meeting`], where the type of every field is known.

mod conditions;
mod order;
mod patterns;
mod products;

use std::cmp::Ordering;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use language::ir::{Expr, RuleDef, Slot};
use language::value::{Type, Value};

use super::Tally;
use super::catalog::Meeting;
use super::index::KeyPart;
use super::memory::Memory;
use super::outline::{Outline, conjuncts};
use super::plan::{Access, Conjunct, DirectKey, Level, Loads, Make, Path, Plan, Probe, Source};
use crate::eval::{Context, Fault, Outcome, Scope, Survey};
use crate::native::Scan;
use crate::scalar::{Code, Environment, Grid, Register, Sieve, Term, Typed, Typer};

/// The most calls in one expression that are replaced by their functions' bodies.
const MOST_INLINED: u32 = 8;

/// Where a variable's value lies: in a field or a whole molecule, or at a path inside one.
#[derive(Clone)]
struct Binding {
    source: Source,
    path: Vec<usize>,
    level: usize,
}

struct Condition<'p> {
    expr: &'p Expr,
    survey: Survey,
    /// The level whose tests cover it.
    hoisted_to: Option<usize>,
}

/// The types show that the meeting can never react.
struct Hopeless;

/// A plan in the making.
struct Planner<'a, 'c> {
    rule: &'a RuleDef,
    resources: Resources<'a, 'c>,
    tally: &'a mut Tally,
    bindings: Vec<Option<Binding>>,
    conditions: Vec<Condition<'a>>,
    levels: Vec<Level>,
    /// The key of the last level.
    key: Vec<(KeyPart, Probe)>,
    nested: Vec<(language::ir::Pattern, Source)>,
}

struct Resources<'a, 'c> {
    memory: &'a mut Memory,
    context: &'a mut Context<'c>,
    /// The types of the variables that terms bind.
    types: HashMap<Register, Type>,
    /// While products are planned: the lengths that they need of the reactants' fields.
    lengths: Option<Vec<Make>>,
    /// Set if the host stopped the evaluation of a constant.
    interruption: Option<Box<Fault>>,
}

impl Resources<'_, '_> {
    fn typer(&mut self, locals: Vec<Option<Typed>>) -> Typer<'_> {
        Typer { locals, program: self.context.machine.program(), environment: self, inline_allowance: MOST_INLINED }
    }
}

impl Environment for Resources<'_, '_> {
    fn constant(&mut self, index: usize) -> Option<Value> {
        self.context.constant_if_sound(index, &mut self.interruption)
    }

    fn grid(&mut self, index: usize) -> Option<Rc<Grid>> {
        self.context.machine.grid(index, &self.constant(index)?)
    }

    fn intern(&mut self, text: &Value) -> Option<i64> {
        Some(self.memory.heap.pin(text))
    }

    fn length(&mut self, value: Register, found: Type) -> Option<Register> {
        let lengths = self.lengths.as_mut().filter(|_| !self.types.contains_key(&value))?;
        let result = self.memory.registers.reserve(1);
        lengths.push(Make::Length { value, found, result });
        Some(result)
    }

    fn variable(&mut self, found: Type) -> Option<Register> {
        let register = self.memory.registers.reserve(1);
        self.types.insert(register, found);
        Some(register)
    }
}

/// `None` if nothing can match.
#[inline(never)]
pub(super) fn plan(
    meeting: &Meeting,
    outline: &Outline,
    memory: &mut Memory,
    tally: &mut Tally,
    context: &mut Context,
) -> Outcome<Option<Box<Plan>>> {
    let rule = &context.machine.program().rules[meeting.rule];
    let condition = |expr| Condition { expr, survey: Survey::of(expr), hoisted_to: None };
    let mut planner = Planner {
        rule,
        resources: Resources { memory, context, types: HashMap::default(), lengths: None, interruption: None },
        tally,
        bindings: vec![None; rule.slots],
        conditions: conjuncts(rule).into_iter().map(condition).collect(),
        levels: Vec::new(),
        key: Vec::new(),
        nested: Vec::new(),
    };
    let plan = planner.add_levels(meeting, outline).ok().map(|()| Box::new(planner.finish(meeting.rule, outline)));
    planner.resources.interruption.map_or(Ok(plan), Err)
}

impl<'c> Planner<'_, 'c> {
    fn add_levels(&mut self, meeting: &Meeting, outline: &Outline) -> Result<(), Hopeless> {
        let itself = self.rule.reactants.patterns.len();
        let mut waiting: Vec<usize> = (0..=itself).filter(|position| *position != meeting.active).collect();
        // Any instance will do of a rule that stays, has no fields, and is not also a reactant.
        let plain = !self.rule.one_shot && self.rule.captures.is_empty() && self.rule.this.is_none();
        if plain && !meeting.stores[..itself].contains(&meeting.stores[itself]) {
            waiting.retain(|position| *position != itself);
        }
        let mut next = Some(meeting.active);
        while let Some(position) = next {
            let consumed = outline.returned_by.get(position).map_or(self.rule.one_shot, Option::is_none);
            self.add_level(meeting.stores[position], (position < itself).then_some(position), consumed)?;
            let cheapest = (0..waiting.len()).min_by_key(|at| self.fan_out(waiting[*at], meeting.stores[waiting[*at]]));
            next = cheapest.map(|at| waiting.remove(at));
        }
        Ok(())
    }

    fn add_level(&mut self, store: usize, reactant: Option<usize>, consumed: bool) -> Result<(), Hopeless> {
        let memory = &mut *self.resources.memory;
        let width = memory.stores[store].width;
        let base = if self.levels.is_empty() { memory.stores[store].base } else { memory.registers.reserve(width) };
        self.levels.push(Level {
            store,
            base,
            reactant,
            consumed,
            prepare: Code::default(),
            access: Access::Scan,
            distinct_from: (1..self.levels.len()).filter(|earlier| self.levels[*earlier].store == store).collect(),
            tests: Code::default(),
            sieve: None,
            native: None,
            glances: Vec::new(),
        });
        self.match_patterns()?;
        if self.depth() > 0 {
            self.find_keys();
        }
        let hoisted = self.hoist_conditions()?;
        if self.depth() > 0 {
            let access = self.access(store, base);
            let scans = matches!(access, Access::Scan | Access::Range { .. });
            let native =
                hoisted.filter(|_| scans).map(|condition| Box::new(self.native_scan(condition, base..base + width)));
            let level = self.level();
            (level.access, level.sieve, level.native) = (access, Sieve::new(&level.tests, base..base + width), native);
        }
        Ok(())
    }

    fn access(&mut self, store: usize, base: Register) -> Access {
        if self.key.is_empty() {
            return self.find_range();
        }
        let plain = |(part, probe): &(KeyPart, Probe)| match (part, probe) {
            (KeyPart::Word(column), Probe::Word(register)) => Some((*column, *register)),
            _ => None,
        };
        let columns: Option<Vec<_>> = self.key.iter().map(plain).collect();
        let (parts, probes) = std::mem::take(&mut self.key).into_iter().unzip();
        let Memory { stores, heap, .. } = &mut *self.resources.memory;
        let (index, level) = (stores[store].index_on(parts, heap), self.level());
        let Some(columns) = columns.filter(|_| level.prepare.len() == 0) else { return Access::Lookup(index, probes) };
        columns.iter().for_each(|(column, register)| level.tests.waive_equal(base + column, *register));
        Access::Direct(DirectKey { index, columns })
    }

    fn native_scan(&self, condition: Term, row: Range<Register>) -> Scan {
        let (mut known, mut types) = (Vec::new(), self.resources.types.clone());
        for binding in (0..self.rule.slots).filter_map(|slot| self.direct(slot)) {
            if let Source::Cell(register, found) = binding.source {
                known.push(register);
                types.insert(register, found);
            }
        }
        Scan::new(condition, known, types, row)
    }

    /// The number of the level in the making.
    fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("there is a level in the making")
    }

    /// The binding of a variable that is a field or a whole molecule.
    fn direct(&self, slot: Slot) -> Option<&Binding> {
        self.bindings[slot].as_ref().filter(|binding| binding.path.is_empty())
    }

    /// The level at which everything that was surveyed is directly bound.
    fn level_of(&self, survey: &Survey) -> Option<usize> {
        let outer = survey.reads.iter().filter(|slot| self.is_outer(**slot));
        outer
            .map(|slot| self.direct(*slot).map(|binding| binding.level))
            .try_fold(0, |deepest, level| Some(deepest.max(level?)))
    }

    /// Whether a slot is bound by the reactants or captured, and not by a `let` or `for`.
    fn is_outer(&self, slot: Slot) -> bool {
        let mut survey = Survey::default();
        self.rule.reactants.patterns.iter().for_each(|pattern| survey.pattern(pattern));
        [&survey.reads[..], &self.rule.captures, &self.rule.reactants.rests, self.rule.this.as_slice()]
            .concat()
            .contains(&slot)
    }

    /// A typer that knows the variables which are words.
    fn typer(&mut self) -> Typer<'_> {
        let sources: Vec<_> =
            (0..self.rule.slots).map(|slot| self.direct(slot).map(|binding| binding.source.clone())).collect();
        let mut typer = self.resources.typer(Vec::new());
        for source in sources {
            let local = match source {
                Some(Source::Cell(register, found)) => Some(Typed(Term::Variable(register), found)),
                Some(Source::Fixed(value)) => typer.value(&value),
                _ => None,
            };
            typer.locals.push(local);
        }
        typer
    }

    fn loads(&self, survey: &Survey) -> Loads {
        let read = (0..self.rule.slots).filter(|slot| survey.reads.contains(slot));
        Loads(read.filter_map(|slot| Some((slot, self.direct(slot)?.source.clone()))).collect())
    }

    fn scope(&self) -> Scope<'c> {
        Scope::new(self.resources.context.machine.program(), self.rule.slots)
    }

    fn finish(&mut self, rule: usize, outline: &Outline) -> Plan {
        for slot in &self.rule.reactants.rests {
            let pattern = patterns::variable(*slot, self.rule.span);
            self.nested.push((pattern, Source::Fixed(Value::solution([]))));
        }
        let (mut scope, mut compared) = (self.scope(), Survey::default());
        (0..self.rule.slots).filter(|slot| self.direct(*slot).is_some()).for_each(|slot| scope.mark_bound(slot));
        self.nested.iter().for_each(|(pattern, _)| compared.pattern(pattern));
        let (matchers, sources): (Vec<_>, _) =
            self.nested.iter().map(|(pattern, source)| (scope.reactant_matcher(pattern), source.clone())).unzip();
        let conjuncts: Vec<_> = (self.conditions.iter())
            .map(|Condition { expr, survey, hoisted_to }| Conjunct {
                loads: self.loads(survey),
                test: scope.test(expr),
                cost: 4 * survey.cost(),
                hoisted: hoisted_to.is_some(),
                level: self.level_of(survey),
            })
            .collect();
        let all_hoisted = conjuncts.iter().all(|conjunct| conjunct.hoisted);
        self.tally.right_types |= all_hoisted;
        let items = outline.new_products(self.rule);
        let (survey, makes) = (Survey::of_items(&items), self.makes(&items));
        let registers = &mut self.resources.memory.registers;
        let paths = makes
            .as_ref()
            .and_then(|makes| products::paths(makes, vec![Path::default()], registers))
            .unwrap_or_default();
        let takes = self.levels.iter().filter(|level| level.consumed).count();
        Plan {
            rule,
            span: self.rule.span,
            one_shot: self.rule.one_shot,
            grows: outline.growth == Ordering::Greater,
            takes,
            settled: all_hoisted && matchers.is_empty(),
            nested: (matchers, sources, self.loads(&compared)),
            conjuncts,
            products: (self.loads(&survey), scope.items(&items)),
            product_cost: 4 * survey.cost(),
            may_return: makes.as_ref().is_none_or(|makes| products::may_return(makes, &self.levels, takes)),
            paths,
            makes,
            levels: std::mem::take(&mut self.levels),
        }
    }
}
