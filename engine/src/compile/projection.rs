//! A `for` that only picks and tags the columns of an input, as most programs begin: `for u:v in links yield Out:u:[v]`.
//!
//! Its molecules share the input's columns. Made one by one, three million rows of a word and a number took 130 ms
//! more, which is as long as it takes to read and count them.

use std::rc::Rc;

use language::ir::{Definition, Expr, ExprKind, Filter, Item, Pattern, PatternKind, Slot};
use language::value::{Column, Leaf, List, Table, Type, Value};

use super::{Compiler, Ty};
use crate::batch::Batch;
use crate::cost;
use crate::survey::Survey;
use crate::vm::{Cell, with_host};

/// The columns of a table, each with the variable that a pattern gives it.
struct Named<'t>(Vec<(Option<Slot>, &'t Rc<Column>)>);

impl<'t> Named<'t> {
    /// `None` unless every row matches.
    fn new(pattern: &Pattern, table: &'t Table) -> Option<Self> {
        let parts = if let PatternKind::Tuple(parts) = &pattern.kind { parts } else { std::slice::from_ref(pattern) };
        let mut named = Vec::new();
        for (part, column) in parts.iter().zip(&table.columns) {
            let PatternKind::Bind(slot, Filter::Any) = part.kind else { return None };
            let is_repeated = slot.is_some() && named.iter().any(|(earlier, _)| *earlier == slot);
            if is_repeated || !matches!(**column, Column::Int(_) | Column::Float(_) | Column::Coded(..)) {
                return None;
            }
            named.push((slot, column));
        }
        (parts.len() == table.columns.len()).then_some(Self(named))
    }

    fn variable(&self, expr: &Expr) -> Option<Rc<Column>> {
        let ExprKind::Local(slot) = expr.kind else { return None };
        self.0.iter().find(|(own, _)| *own == Some(slot)).map(|(_, column)| Rc::clone(column))
    }

    fn field(&self, expr: &Expr) -> Option<Rc<Column>> {
        let element = |item: &Item| if let Item::One(expr) = item { self.variable(expr) } else { None };
        Some(Rc::new(match &expr.kind {
            ExprKind::Literal(literal) => Column::Same(literal.to_value()),
            ExprKind::Tuple(parts) => {
                Column::Nested(Type::Tuple, parts.iter().map(|part| self.variable(part)).collect::<Option<_>>()?)
            }
            ExprKind::List(items) if !items.is_empty() => {
                Column::Nested(Type::List, items.iter().map(element).collect::<Option<_>>()?)
            }
            _ => return self.variable(expr),
        }))
    }
}

fn project(rows: &List, pattern: &Pattern, product: &Expr) -> Option<Batch> {
    let Leaf::Rows(table, part) = rows.leaves().next()? else { return None };
    let ExprKind::Tuple(fields) = &product.kind else { return None };
    let named = Named::new(pattern, table).filter(|_| part.len() == rows.len() && part.len() == table.rows)?;
    let columns = fields.iter().map(|field| named.field(field)).collect::<Option<_>>()?;
    Some(Batch::from_list(&List::from_table(Table { rows: table.rows, columns }), |_| true))
}

impl Compiler<'_, '_> {
    /// Adds such an item's molecules to the solution that is being built, at the work of its loop. For any other item it
    /// writes nothing.
    pub(super) fn projection(&mut self, item: &Item) -> Option<()> {
        let Item::For { pattern, source: Expr { kind: ExprKind::Constant(index), .. }, filter: None, body } = item
        else {
            return None;
        };
        let [Item::One(product)] = &body[..] else { return None };
        let is_input = matches!(self.program.constants[*index].definition, Definition::Input(_));
        let outcome = is_input.then(|| with_host(|host| self.library.environment.constant(*index, host)))?;
        let (Value::List(rows), _) = outcome.ok()? else { return None };
        let molecules = project(&rows, pattern, product)?;
        self.charge((Survey::cost_of_turn(None, body) + cost::PRODUCT) * rows.len() as u64);
        self.attempt(&[], &Ty::INT, move |context, _| context.add_to_solution(molecules.clone()).map(|()| Cell::DONE));
        Some(())
    }
}
