//! Products that can be made from words, without boxing anything.

use language::ir::{BinaryOp, Expr, ExprKind, Item, Literal};
use language::value::{Text, Type, with_stack};

use super::super::heap::is_boxed;
use super::super::plan::{Level, Make};
use super::super::store::Layout;
use super::{Planner, Resources};
use crate::eval::is_tabular;
use crate::scalar::{Code, Register, Term, Typed, Typer};
use crate::shape::Shape;

impl Planner<'_, '_> {
    pub(super) fn makes(&mut self, items: &[Item]) -> Option<Vec<Make>> {
        let mut locals = self.typer().locals;
        // A captured box has not been released: it may hold a NaN, or a solution that has yet to react.
        self.rule.captures.iter().for_each(|slot| drop(locals[*slot].take_if(|typed| is_boxed(typed.1))));
        Maker { locals, resources: &mut self.resources }.items(items)
    }
}

struct Maker<'m, 'a, 'c> {
    locals: Vec<Option<Typed>>,
    resources: &'m mut Resources<'a, 'c>,
}

impl Maker<'_, '_, '_> {
    fn typing<T>(&mut self, act: impl FnOnce(&mut Typer) -> T) -> T {
        let mut typer = self.resources.typer(std::mem::take(&mut self.locals));
        let result = act(&mut typer);
        self.locals = typer.locals;
        result
    }

    fn compute(&mut self, term: &Term, code: &mut Code) -> Register {
        code.compute(term, &mut self.resources.memory.registers)
    }

    fn operand(&mut self, expr: &Expr, wanted: Type, code: &mut Code) -> Option<Register> {
        let term = self.typing(|typer| typer.of_type(expr, wanted))?;
        Some(self.compute(&term, code))
    }

    fn items(&mut self, items: &[Item]) -> Option<Vec<Make>> {
        let mut makes = Vec::new();
        with_stack(|| items.iter().try_for_each(|item| self.item(item, &mut makes)))?;
        Some(makes)
    }

    fn choice(&mut self, condition: &Expr, then: &[Item], otherwise: &[Item]) -> Option<Make> {
        let mut code = Code::default();
        let condition = self.operand(condition, Type::Bool, &mut code)?;
        Some(Make::If { code, condition, then: self.items(then)?, otherwise: self.items(otherwise)? })
    }

    fn item(&mut self, item: &Item, makes: &mut Vec<Make>) -> Option<()> {
        let mut code = Code::default();
        match item {
            Item::One(whole @ Expr { kind: ExprKind::If(condition, then, otherwise), .. }) => {
                let [then, otherwise] = [then, otherwise].map(|arm| [Item::One((**arm).clone())]);
                makes.push(self.row(whole).or_else(|| self.choice(condition, &then, &otherwise))?);
            }
            Item::One(expr) => makes.push(self.row(expr)?),
            Item::If { condition, then, otherwise } => makes.push(self.choice(condition, then, otherwise)?),
            Item::Let { pattern, value, body } => {
                let Typed(term, found) = self.typing(|typer| typer.term(value))?;
                let register = self.typing(|typer| typer.bind(pattern, found))?;
                code.assign(register, &term, &mut self.resources.memory.registers);
                makes.push(Make::Let(code));
                makes.extend(self.items(body)?);
            }
            Item::For { pattern, source, filter, body } => {
                let ExprKind::Binary(BinaryOp::Range, first, last) = &source.kind else { return None };
                let (first, last) =
                    (self.operand(first, Type::Int, &mut code)?, self.operand(last, Type::Int, &mut code)?);
                let variable = self.typing(|typer| typer.bind(pattern, Type::Int))?;
                let tabular = is_tabular(filter.as_ref(), body);
                let body = match filter {
                    Some(filter) => vec![self.choice(filter, body, &[])?],
                    None => self.items(body)?,
                };
                makes.push(Make::Range { code, first, last, variable, body, tabular });
            }
            Item::Spread(_) => return None,
        }
        Some(())
    }

    fn row(&mut self, expr: &Expr) -> Option<Make> {
        let all = if let ExprKind::Tuple(fields) = &expr.kind { fields } else { std::slice::from_ref(expr) };
        let (tag, others) = match &all[0].kind {
            ExprKind::Literal(Literal::Symbol(tag)) => (Some(Text::new(tag)), &all[1..]),
            _ => (None, all),
        };
        let (mut shape, mut code, mut fields) =
            (Shape { tag, fields: Default::default() }, Code::default(), Vec::new());
        for field in others {
            let Typed(term, found) = self.typing(|typer| typer.term(field))?;
            let register = self.compute(&term, &mut code);
            let registers = &mut self.resources.memory.registers;
            fields.push(if found == Type::Float { code.release_float(register, registers) } else { register });
            shape.fields.push(found);
        }
        // These decide their own layout: a symbol that comes first is a tag, and a lone tuple or rule is taken apart.
        if shape.tag.is_none() && matches!(shape.fields[..], [Type::Symbol, ..] | [Type::Tuple | Type::Rule]) {
            return None;
        }
        Some(Make::Row { code, store: self.resources.memory.store_for(Layout { shape, rule: None }), fields })
    }
}

/// Whether to look for products that are identical to consumed reactants. A rule that always changes the solution's
/// size always reacts, so there it would only save a little.
pub(super) fn may_return(makes: &[Make], levels: &[Level], takes: usize) -> bool {
    let rows: Option<Vec<usize>> = (makes.iter().filter(|make| !matches!(make, Make::Let(_))))
        .map(|make| if let Make::Row { store, .. } = make { Some(*store) } else { None })
        .collect();
    rows.is_none_or(|rows| {
        rows.len() == takes && levels.iter().any(|level| level.consumed && rows.contains(&level.store))
    })
}
