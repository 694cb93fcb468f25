//! Plans: for each way in which a molecule can take part in a reaction, the order of the join and its indexes.
//!
//! The rule itself is one more participant, whose fields are its captured values. So a new rule searches the solution
//! as any new molecule does, and rules are indexed like tuples.

use std::cmp::Reverse;

use foldhash::HashSet;
use language::ir::{BinaryOp, Expr, ExprKind, Pattern, PatternKind, Program, Slot};

use super::bounds::{Constraint, constraints};
use super::outline::{Outline, variables};
use super::store::{DEAD, Index, KeyPart, Store};
use crate::shape::takes_all;
use crate::survey::{Facts, Survey};
use crate::vm::object::{BOOL, FLOAT, INT, STRING, SYMBOL};
use crate::vm::{Head, Runtime};

const SAMPLE: usize = 48;
/// What a scan costs beyond its rows, which keeps a look-up ahead while the stores are still small.
const SCAN_HANDICAP: usize = 16;

/// A rule, a store for each of its participants, and which of them is having its turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Role {
    pub rule: usize,
    pub stores: Vec<usize>,
    pub active: usize,
}

/// Where the value for one part of a key comes from.
pub(super) enum Probe<'p> {
    Variable(Slot),
    /// A literal or a constant.
    Pattern(Pattern),
    Expression(&'p Expr),
}

/// One participant. The first level is the active molecule.
pub(super) struct Level<'p> {
    pub position: usize,
    pub store: usize,
    pub index: Index,
    pub probes: Vec<Probe<'p>>,
    /// What a range index could narrow the search by, each with its column.
    pub constraints: Vec<(usize, Constraint)>,
    /// The conjuncts that are tested here, those with constraints first.
    pub tests: Vec<usize>,
}

pub(super) struct Plan<'p> {
    pub role: Role,
    pub levels: Vec<Level<'p>>,
    /// For each conjunct the level that binds its last variable, unless a solution pattern does.
    pub known_at: Vec<Option<usize>>,
}

pub(super) struct Planner<'a, 'p> {
    pub program: &'p Program,
    pub facts: &'a Facts,
    pub runtime: &'a Runtime,
    pub stores: &'a [Store],
    pub outlines: &'a [Option<Outline<'p>>],
    /// The participants, each with its role, whose scans have proved wasteful.
    pub ranged: &'a HashSet<(Role, usize)>,
}

/// Every way to pick one from each list.
fn combinations(choices: &[Vec<usize>]) -> Vec<Vec<usize>> {
    choices.iter().fold(vec![Vec::new()], |starts, options| {
        starts.iter().flat_map(|start| options.iter().map(|option| [&start[..], &[*option]].concat())).collect()
    })
}

impl<'p> Planner<'_, 'p> {
    pub fn outline(&self, rule: usize) -> &Outline<'p> {
        self.outlines[rule].as_ref().expect("every rule of a solution has an outline")
    }

    /// A store's roles among the stores in use: those of shrinking rules first, and those that consume its molecule.
    pub fn roles(&self, active: usize) -> Vec<Role> {
        let mut roles = Vec::new();
        for (holder, store) in self.stores.iter().enumerate() {
            let Head::Rule(rule) = store.layout.head else { continue };
            let (outline, patterns) = (self.outline(rule), &self.program.rules[rule].reactants.patterns);
            let fills = |position: &usize| match patterns.get(*position) {
                Some(pattern) => store.is_used && self.stores[active].layout.admits(pattern),
                None => holder == active,
            };
            for position in (0..=patterns.len()).filter(fills) {
                let supplies =
                    |pattern, at: &usize| self.stores[*at].is_used && self.stores[*at].layout.admits(pattern);
                let suppliers = |pattern| (0..self.stores.len()).filter(|at| supplies(pattern, at)).collect();
                let mut choices: Vec<Vec<usize>> = patterns.iter().map(suppliers).chain([vec![holder]]).collect();
                choices[position] = vec![active];
                let all = combinations(&choices).into_iter().map(|stores| Role { rule, stores, active: position });
                roles.extend(all.filter(|role| self.may_match(role, outline) && !self.is_mirror(role, outline)));
            }
        }
        roles.sort_by_key(|role| {
            (self.outline(role.rule).growth, !self.outline(role.rule).consumes(role.active), role.rule)
        });
        roles
    }

    /// False if a repeated variable would have to be two different leading symbols, or have two types.
    fn may_match(&self, role: &Role, outline: &Outline) -> bool {
        let mut seen = vec![None; outline.rule.slots];
        outline.rule.reactants.patterns.iter().zip(&role.stores).all(|(pattern, store)| {
            let layout = &self.stores[*store].layout;
            let parts =
                layout.shape.parts(pattern).filter(|_| !matches!(layout.head, Head::Rule(_))).unwrap_or_default();
            let head = Some((SYMBOL, layout.head)).filter(|_| layout.head != Head::None);
            let kinds = head.into_iter().chain(layout.tags.iter().map(|tag| (*tag, Head::None)));
            parts.iter().zip(kinds).all(|(part, kind)| {
                let PatternKind::Bind(Some(slot), _) = part.kind else { return true };
                let first = *seen[slot].get_or_insert(kind);
                first.0 == kind.0 && (first.1 == kind.1 || first.1 == Head::None || kind.1 == Head::None)
            })
        })
    }

    /// Whether a role finds only what the one with the first of two like reactants has found.
    fn is_mirror(&self, role: &Role, outline: &Outline) -> bool {
        let layout = &self.stores[role.stores[0]].layout;
        let is_pair = role.active == 1 && role.stores.len() == 3 && role.stores[0] == role.stores[1];
        if !is_pair || outline.may_restore || !outline.conjuncts.is_empty() {
            return false;
        }
        let Some((first, second)) = outline.parts(0, layout).zip(outline.parts(1, layout)) else { return false };
        let slot = |part: &Pattern| if let PatternKind::Bind(slot, _) = part.kind { slot } else { None };
        first.iter().zip(&second).enumerate().all(|(column, (a, b))| {
            takes_all(a)
                && takes_all(b)
                && ((slot(a).is_some() && slot(a) == slot(b)) || !outline.tests(layout, column))
        })
    }

    pub fn plan(&self, role: Role) -> Plan<'p> {
        let (outline, itself) = (self.outline(role.rule), role.stores.len() - 1);
        let mut waiting: Vec<usize> = (0..=itself).filter(|position| *position != role.active).collect();
        // Any instance will do of a rule that stays, has no fields, and is not also a reactant.
        let is_plain = !outline.rule.one_shot && outline.binds(itself).is_empty();
        if is_plain && !role.stores[..itself].contains(&role.stores[itself]) {
            waiting.retain(|position| *position != itself);
        }
        let (mut known, mut levels) = (vec![false; outline.rule.slots], Vec::<Level>::new());
        let (mut known_at, mut next) = (vec![None; outline.conjuncts.len()], Some(role.active));
        while let Some(position) = next {
            let mut level = self.level(&role, position, &known, &levels);
            outline.binds(position).into_iter().for_each(|slot| known[slot] = true);
            for (place, (expr, reads)) in outline.conjuncts.iter().enumerate() {
                if known_at[place].is_none() && reads.iter().all(|slot| known[*slot]) {
                    known_at[place] = Some(levels.len());
                    level.tests.extend(self.facts.is_plain(&Survey::of(expr)).then_some(place));
                }
            }
            level.tests.sort_by_key(|place| !level.constraints.iter().any(|(_, it)| it.conjunct == *place));
            levels.push(level);
            let cheapest = (0..waiting.len()).min_by_key(|at| self.promise(&role, waiting[*at], &known, &levels));
            next = cheapest.map(|at| waiting.remove(at));
        }
        Plan { role, levels, known_at }
    }

    /// Ranks a participant by the candidates to expect if it comes next, coarsely, so that an order seldom changes.
    fn promise(&self, role: &Role, position: usize, known: &[bool], levels: &[Level]) -> (u32, Reverse<usize>) {
        let (outline, store) = (self.outline(role.rule), &self.stores[role.stores[position]]);
        let (key, own) = (self.level(role, position, known, levels).index.key, outline.binds(position));
        let estimate =
            if key.is_empty() { store.len(self.runtime) + SCAN_HANDICAP } else { self.rows_per_key(store, &key) };
        let is_decided = |reads: &[Slot]| reads.iter().all(|slot| known[*slot] || own.contains(slot));
        (estimate.ilog2() / 2, Reverse(outline.conjuncts.iter().filter(|(_, reads)| is_decided(reads)).count()))
    }

    /// How many rows share a typical row's key, judged from evenly spread rows.
    fn rows_per_key(&self, store: &Store, key: &[KeyPart]) -> usize {
        if key.iter().any(|part| !matches!(part, KeyPart::Column(_))) {
            return 1;
        }
        let (extent, memory) = (store.extent(self.runtime), &self.runtime.memory);
        let rows = extent
            .clone()
            .step_by(extent.size_hint().0.div_ceil(SAMPLE).max(1))
            .filter(|row| memory.half(*row) != DEAD);
        let mut keys: Vec<Vec<i64>> =
            rows.map(|row| key.iter().map(|it| memory.get(row + store.schema.offset(it))).collect()).collect();
        keys.sort_unstable();
        let pairs = |count: usize| count * count.saturating_sub(1) / 2;
        // One chance pair says little of a large store.
        let equal = keys.chunk_by(Vec::eq).map(|run| pairs(run.len())).sum::<usize>().saturating_sub(1);
        1 + store.len(self.runtime) * equal / pairs(keys.len()).max(1)
    }

    fn level(&self, role: &Role, position: usize, known: &[bool], earlier: &[Level]) -> Level<'p> {
        let (store, index) = (role.stores[position], Index { key: Vec::new(), ranges: Vec::new() });
        let mut level =
            Level { position, store, index, probes: Vec::new(), constraints: Vec::new(), tests: Vec::new() };
        if earlier.is_empty() {
            return level;
        }
        let (rule, outline, layout) = (role.rule, self.outline(role.rule), &self.stores[store].layout);
        let (parts, own) = (outline.parts(position, layout), outline.binds(position));
        let column_of = |slot: Slot| {
            let is_it = |part: &Pattern| matches!(part.kind, PatternKind::Bind(Some(it), _) | PatternKind::Local(it) if it == slot);
            parts.as_ref()?.iter().position(is_it)
        };
        let of_column = |column: usize| match layout.tags[column] {
            BOOL | INT | STRING | SYMBOL => KeyPart::Column(column),
            _ => KeyPart::Hash(column),
        };
        let of_variable = |slot| column_of(slot).map_or(KeyPart::Variable { rule, position, slot }, of_column);
        let (mut key, mut inside) = (Vec::new(), Vec::new());
        for (column, part) in parts.iter().flatten().enumerate() {
            variables(part, &mut inside);
            if matches!(part.kind, PatternKind::Literal(_) | PatternKind::Constant(_)) {
                key.push((of_column(column), Probe::Pattern(part.clone())));
            }
        }
        let shared = if parts.is_some() { &inside } else { &own }.iter().filter(|slot| known[**slot]);
        key.extend(shared.map(|slot| (of_variable(*slot), Probe::Variable(*slot))));
        for (conjunct, (expr, reads)) in outline.conjuncts.iter().enumerate() {
            let is_here =
                reads.iter().all(|slot| known[*slot] || own.contains(slot)) && reads.iter().any(|slot| !known[*slot]);
            let ExprKind::Binary(BinaryOp::Equal, left, right) = &expr.kind else {
                let found = if is_here {
                    constraints((conjunct, expr), self.program, self.facts, &|slot| known[slot])
                } else {
                    vec![]
                };
                let on_column = |it: Constraint| {
                    Some((column_of(it.slot).filter(|at| matches!(layout.tags[*at], INT | FLOAT))?, it))
                };
                level.constraints.extend(found.into_iter().filter_map(on_column));
                continue;
            };
            // A function that may not end is called early only if all that is written before it has been tested.
            let is_guarded = (0..conjunct).all(|before| earlier.iter().any(|level| level.tests.contains(&before)));
            for (mine, theirs, is_left) in [(left, right, true), (right, left, false)].into_iter().filter(|_| is_here) {
                let (survey, other) = (Survey::of(mine), Survey::of(theirs));
                let all = |survey: &Survey, holds: &dyn Fn(Slot) -> bool| {
                    survey.reads.iter().all(|it| !reads.contains(it) || holds(*it))
                };
                let is_own = self.facts.is_plain(&survey) && all(&survey, &|slot| own.contains(&slot));
                if is_own && all(&other, &|slot| known[slot]) && (is_guarded || self.facts.is_plain(&other)) {
                    let formula = KeyPart::Formula { rule, position, conjunct, is_left };
                    let part = if let ExprKind::Local(slot) = mine.kind { of_variable(slot) } else { formula };
                    key.push((part, Probe::Expression(theirs)));
                }
            }
        }
        key.sort_by_key(
            |(part, _)| if let KeyPart::Column(column) | KeyPart::Hash(column) = part { *column } else { usize::MAX },
        );
        key.dedup_by_key(|(part, _)| *part);
        (level.index.key, level.probes) = key.into_iter().unzip();
        let columns = best_columns(&level.constraints);
        level.constraints.retain(|(column, _)| columns.contains(column));
        if self.ranged.contains(&(role.clone(), position)) {
            level.index.ranges = columns;
        }
        level
    }
}

/// On how many sides a column is bounded.
fn ends(constraints: &[(usize, Constraint)], column: usize) -> usize {
    (0..2).filter(|side| constraints.iter().any(|(at, it)| *at == column && it.sides()[*side])).count()
}

impl Level<'_> {
    /// Whether each range of its index is bounded on both sides.
    pub fn is_closed(&self) -> bool {
        self.index.ranges.iter().all(|column| ends(&self.constraints, *column) == 2)
    }
}

/// Up to two columns for a range index: those with both ends bounded, if there are any.
fn best_columns(constraints: &[(usize, Constraint)]) -> Vec<usize> {
    let ends = |column: usize| ends(constraints, column);
    let mut columns: Vec<_> = constraints.iter().map(|(column, _)| *column).collect();
    columns.sort_unstable();
    columns.dedup();
    let most = columns.iter().map(|column| ends(*column)).max();
    columns.into_iter().filter(|column| Some(ends(*column)) == most).take(2).collect()
}
