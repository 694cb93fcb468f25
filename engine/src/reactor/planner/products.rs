//! Products that can be made from words, without boxing anything.

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Item, Literal, Pattern, PatternKind};
use language::value::{Text, Type, with_stack};

use super::super::heap::is_boxed;
use super::super::plan::{Level, Make, Path};
use super::super::store::Layout;
use super::{Planner, Resources};
use crate::eval::is_tabular;
use crate::scalar::{Code, Environment, Register, Registers, Term, Typed, Typer};
use crate::shape::Shape;

/// How many calls and turns of loops are written out in full, and the longest such loop.
const MOST_UNFOLDED: u32 = 32;
const SHORT_LOOP: i64 = 8;
const MOST_PATHS: usize = 4;

impl Planner<'_, '_> {
    pub(super) fn makes(&mut self, items: &[Item]) -> Option<Vec<Make>> {
        let mut locals = self.typer().locals;
        // A captured box has not been released: it may hold a NaN, or a solution that has yet to react.
        self.rule.captures.iter().for_each(|slot| drop(locals[*slot].take_if(|typed| is_boxed(typed.1))));
        self.resources.lengths = Some(Vec::new());
        let makes =
            Maker { locals, resources: &mut self.resources, known: Vec::new(), allowance: MOST_UNFOLDED }.items(items);
        let mut lengths = self.resources.lengths.take()?;
        lengths.extend(makes?);
        Some(lengths)
    }
}

struct Maker<'m, 'a, 'c> {
    locals: Vec<Option<Typed>>,
    resources: &'m mut Resources<'a, 'c>,
    /// The terms that have been worked out on every way to here.
    known: Vec<(Term, Register)>,
    allowance: u32,
}

impl Maker<'_, '_, '_> {
    fn typing<T>(&mut self, act: impl FnOnce(&mut Typer) -> T) -> T {
        let mut typer = self.resources.typer(std::mem::take(&mut self.locals));
        let result = act(&mut typer);
        self.locals = typer.locals;
        result
    }

    fn compute(&mut self, term: Term, code: &mut Code) -> Register {
        let recent = self.known.iter().rev().take(MOST_UNFOLDED as usize).find(|(known, _)| *known == term);
        recent.map(|(_, register)| *register).unwrap_or_else(|| {
            let register = code.compute(&term, &mut self.resources.memory.registers);
            self.known.push((term, register));
            register
        })
    }

    fn operand(&mut self, expr: &Expr, wanted: Type) -> Option<Term> {
        self.typing(|typer| typer.of_type(expr, wanted))
    }

    /// Items that may not be made at all.
    fn items(&mut self, items: &[Item]) -> Option<Vec<Make>> {
        self.apart(|maker, makes| maker.extend(items, makes))
    }

    fn apart(&mut self, plan: impl FnOnce(&mut Self, &mut Vec<Make>) -> Option<()>) -> Option<Vec<Make>> {
        let (mut makes, known) = (Vec::new(), self.known.len());
        let planned = plan(self, &mut makes);
        self.known.truncate(known);
        planned.map(|()| makes)
    }

    fn extend(&mut self, items: &[Item], makes: &mut Vec<Make>) -> Option<()> {
        with_stack(|| items.iter().try_for_each(|item| self.item(item, makes)))
    }

    fn choice(
        &mut self,
        condition: Option<&Expr>,
        then: &[Item],
        otherwise: &[Item],
        makes: &mut Vec<Make>,
    ) -> Option<()> {
        let mut code = Code::default();
        match condition.map_or(Some(Term::Word(1)), |condition| self.operand(condition, Type::Bool))? {
            Term::Word(truth) => return self.extend(if truth == 0 { otherwise } else { then }, makes),
            term => {
                let condition = self.compute(term, &mut code);
                makes.push(Make::If { code, condition, then: self.items(then)?, otherwise: self.items(otherwise)? });
            }
        }
        Some(())
    }

    fn define(&mut self, patterns: &[Pattern], values: Vec<Typed>, makes: &mut Vec<Make>) -> Option<()> {
        let mut code = Code::default();
        let registers = self.typing(|typer| typer.bind_all(patterns, values.iter().map(|value| value.1)))?;
        for (register, Typed(term, _)) in registers.into_iter().zip(&values) {
            code.assign(register, term, &mut self.resources.memory.registers);
        }
        makes.push(Make::Let(code));
        Some(())
    }

    fn define_one(&mut self, pattern: &Pattern, value: &Expr, makes: &mut Vec<Make>) -> Option<()> {
        let value = self.field(value, makes)?;
        self.define(std::slice::from_ref(pattern), vec![value], makes)
    }

    fn item(&mut self, item: &Item, makes: &mut Vec<Make>) -> Option<()> {
        match item {
            Item::One(expr) => self.molecule(expr, makes),
            Item::If { condition, then, otherwise } => self.choice(Some(condition), then, otherwise, makes),
            Item::Let { pattern, value, body } => {
                self.define_one(pattern, value, makes)?;
                self.extend(body, makes)
            }
            Item::For { pattern, source, filter, body } => {
                let ExprKind::Binary(BinaryOp::Range, first, last) = &source.kind else { return None };
                let bounds = [self.operand(first, Type::Int)?, self.operand(last, Type::Int)?];
                self.range(pattern, bounds, filter.as_ref(), body, makes)
            }
            Item::Spread(_) => None,
        }
    }

    fn range(
        &mut self,
        pattern: &Pattern,
        bounds: [Term; 2],
        filter: Option<&Expr>,
        body: &[Item],
        makes: &mut Vec<Make>,
    ) -> Option<()> {
        let (variable, mut code) = (self.typing(|typer| typer.bind(pattern, Type::Int))?, Code::default());
        if let [Term::Word(first), Term::Word(last)] = bounds
            && let Some(more @ 0..SHORT_LOOP) = last.checked_sub(first)
            && let Some(left) = self.allowance.checked_sub(1 + more as u32)
        {
            self.allowance = left;
            return (first..=last).try_for_each(|number| {
                if let PatternKind::Bind(Some(slot), _) = pattern.kind {
                    self.locals[slot] = Some(Typed(Term::Word(number), Type::Int));
                }
                self.choice(filter, body, &[], makes)
            });
        }
        let ([first, last], tabular) = (bounds.map(|bound| self.compute(bound, &mut code)), is_tabular(filter, body));
        let body = self.apart(|maker, makes| maker.choice(filter, body, &[], makes))?;
        makes.push(Make::Range { code, first, last, variable, body, tabular });
        Some(())
    }

    /// One molecule. A choice, a `let` or a call is looked into where it does not give a word.
    fn molecule(&mut self, expr: &Expr, makes: &mut Vec<Make>) -> Option<()> {
        let (known, made) = (self.known.len(), makes.len());
        if self.row(expr, makes).is_some() {
            return Some(());
        }
        self.known.truncate(known);
        makes.truncate(made);
        self.allowance = self.allowance.checked_sub(1)?;
        match &expr.kind {
            ExprKind::If(condition, then, otherwise) => {
                let [then, otherwise] = [then, otherwise].map(|arm| [Item::One((**arm).clone())]);
                self.choice(Some(condition), &then, &otherwise, makes)
            }
            ExprKind::Let(pattern, value, body) => {
                self.define_one(pattern, value, makes)?;
                self.molecule(body, makes)
            }
            ExprKind::Call(index, arguments) => {
                let function = &self.resources.context.machine.program().functions[*index];
                let arguments = self.typing(|typer| typer.terms(arguments))?;
                let caller = std::mem::replace(&mut self.locals, vec![None; function.body.slots]);
                self.define(&function.parameters, arguments, makes)?;
                self.molecule(&function.body.expr, makes)?;
                self.locals = caller;
                Some(())
            }
            _ => None,
        }
    }

    /// A word, which unlike a term may be a new string.
    fn field(&mut self, expr: &Expr, makes: &mut Vec<Make>) -> Option<Typed> {
        let ExprKind::Builtin(Builtin::Slice, operands) = &expr.kind else {
            return self.typing(|typer| typer.term(expr));
        };
        let ([text, from, to], mut code) = (operands[..].as_array()?, Code::default());
        let terms = [self.operand(text, Type::String)?, self.operand(from, Type::Int)?, self.operand(to, Type::Int)?];
        let [text, from, to] = terms.map(|term| self.compute(term, &mut code));
        let result = self.resources.variable(Type::String)?;
        makes.push(Make::Slice { code, text, bounds: [from, to], result });
        Some(Typed(Term::Variable(result), Type::String))
    }

    fn row(&mut self, expr: &Expr, makes: &mut Vec<Make>) -> Option<()> {
        let all = if let ExprKind::Tuple(fields) = &expr.kind { fields } else { std::slice::from_ref(expr) };
        let (tag, others) = match &all[0].kind {
            ExprKind::Literal(Literal::Symbol(tag)) => (Some(Text::new(tag)), &all[1..]),
            _ => (None, all),
        };
        let typed = others.iter().map(|field| self.field(field, makes)).collect::<Option<Vec<_>>>()?;
        let (mut shape, mut code, mut fields) =
            (Shape { tag, fields: Default::default() }, Code::default(), Vec::new());
        for Typed(term, found) in typed {
            let register = self.compute(term, &mut code);
            let registers = &mut self.resources.memory.registers;
            fields.push(if found == Type::Float { code.release_float(register, registers) } else { register });
            shape.fields.push(found);
        }
        // These decide their own layout: a symbol that comes first is a tag, and a lone tuple or rule is taken apart.
        if shape.tag.is_none() && matches!(shape.fields[..], [Type::Symbol, ..] | [Type::Tuple | Type::Rule]) {
            return None;
        }
        makes.push(Make::Row { code, store: self.resources.memory.store_for(Layout { shape, rule: None }), fields });
        Some(())
    }
}

/// Each way on through `makes` from these, if there are few and they need nothing but registers.
pub(super) fn paths(makes: &[Make], mut so_far: Vec<Path>, registers: &mut Registers) -> Option<Vec<Path>> {
    for make in makes {
        let (Make::Let(code) | Make::Row { code, .. } | Make::If { code, .. }) = make else { return None };
        so_far.iter_mut().for_each(|path| path.code.append(code));
        match make {
            Make::Row { store, fields, .. } => {
                so_far.iter_mut().for_each(|path| path.products.push((*store, fields.clone())))
            }
            Make::If { condition, then, otherwise, .. } => {
                let [yes, no] = [(then, true), (otherwise, false)].map(|(arm, truth)| {
                    let mut taken = so_far.clone();
                    taken.iter_mut().for_each(|path| path.code.require_truth(*condition, truth, registers));
                    with_stack(|| paths(arm, taken, registers))
                });
                so_far = Some([yes?, no?].concat()).filter(|all| all.len() <= MOST_PATHS)?;
            }
            _ => {}
        }
    }
    Some(so_far)
}

/// Whether to look for products that are identical to consumed reactants. A rule that always changes the solution's
/// size always reacts, so there it would only save a little.
pub(super) fn may_return(makes: &[Make], levels: &[Level], takes: usize) -> bool {
    let rows: Option<Vec<usize>> =
        (makes.iter().filter(|make| !matches!(make, Make::Let(_) | Make::Length { .. } | Make::Slice { .. })))
            .map(|make| if let Make::Row { store, .. } = make { Some(*store) } else { None })
            .collect();
    rows.is_none_or(|rows| {
        rows.len() == takes && levels.iter().any(|level| level.consumed && rows.contains(&level.store))
    })
}
