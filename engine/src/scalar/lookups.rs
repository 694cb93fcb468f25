//! Typing what reaches beyond an expression: constant tables, and functions whose bodies are copied in.

use std::rc::Rc;

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Pattern};
use language::value::Type;

use super::compound::Bindings;
use super::{Grid, Term, Typed, Typer};
use crate::eval::Operation;

/// `a[i]`, as `a` and `i`.
fn indexing(expr: &Expr) -> Option<(&Expr, &Expr)> {
    if let ExprKind::Binary(BinaryOp::Index, sequence, index) = &expr.kind { Some((sequence, index)) } else { None }
}

/// Binds variables in order, and then gives the body.
pub(crate) fn with_bindings(bindings: Bindings, Typed(body, found): Typed) -> Typed {
    Typed(
        bindings.into_iter().rfold(body, |body, (variable, value)| Term::Let(variable, Box::new([value, body]))),
        found,
    )
}

impl Typer<'_> {
    /// For `table[i]`: the table, and a variable to bind to `i`.
    fn table_row(&mut self, expr: &Expr) -> Option<(Rc<Grid>, (usize, Term))> {
        let (Expr { kind: ExprKind::Constant(constant), .. }, index) = indexing(expr)? else { return None };
        let (grid, index) = (self.environment.grid(*constant)?, self.of_type(index, Type::Int)?);
        Some((grid, (self.environment.variable(Type::Int)?, index)))
    }

    pub(super) fn length(&mut self, sequence: &Expr) -> Option<Typed> {
        match &sequence.kind {
            ExprKind::Constant(index) => {
                let constant = self.environment.constant(*index)?;
                self.value(&Operation::Builtin(Builtin::Length).apply(&[constant], sequence.span).ok()?)
            }
            ExprKind::Local(slot)
                if let Some(Typed(Term::Variable(value), found @ (Type::String | Type::List))) = self.locals[*slot] =>
            {
                Some(Typed(Term::Variable(self.environment.length(value, found)?), Type::Int))
            }
            _ => None,
        }
    }

    /// `table[i]` or `table[i][j]`.
    pub(super) fn element(&mut self, expr: &Expr) -> Option<Typed> {
        let (row, column) =
            indexing(expr).filter(|(row, _)| indexing(row).is_some()).map_or((expr, None), |(row, j)| (row, Some(j)));
        let (grid, index) = self.table_row(row)?;
        if column.is_some() != matches!(grid.row_type, Type::Tuple | Type::List) {
            return None;
        }
        let variable = index.0;
        let cell =
            |column| Term::Element(grid.clone(), Box::new([Term::Variable(variable), column]), [row.span, expr.span]);
        let mut bindings = vec![index];
        let column = column.map_or(Some(Term::Word(0)), |column| self.of_type(column, Type::Int))?;
        let found = match column {
            Term::Word(column) => *grid.types.get(usize::try_from(column).ok()?)?,
            _ => grid.types.iter().all(|found| *found == grid.types[0]).then_some(grid.types[0])?,
        };
        if !matches!(column, Term::Word(_) | Term::Variable(_)) {
            // A row that is out of range fails before the column is worked out.
            bindings.push((self.environment.variable(grid.types[0])?, cell(Term::Word(0))));
        }
        Some(with_bindings(bindings, Typed(cell(column), found)))
    }

    /// `let a:b = table[i] in body`.
    pub(super) fn take_row_apart(&mut self, parts: &[Pattern], row: &Expr, body: &Expr) -> Option<Typed> {
        let (grid, index) = self.table_row(row)?;
        if grid.row_type != Type::Tuple || grid.types.len() != parts.len() {
            return None;
        }
        let (variable, mut bindings) = (index.0, vec![index]);
        for (column, field) in (0..).zip(self.bind_all(parts, grid.types.iter().copied())?) {
            let cell =
                Term::Element(grid.clone(), Box::new([Term::Variable(variable), Term::Word(column)]), [row.span; 2]);
            bindings.push((field, cell));
        }
        Some(with_bindings(bindings, self.term(body)?))
    }

    /// A function's body in place of a call, while the allowance lasts; recursion soon uses that up.
    pub(super) fn inline(&mut self, function: usize, arguments: Vec<Typed>) -> Option<Typed> {
        self.inline_allowance = self.inline_allowance.checked_sub(1)?;
        let function = &self.program.functions[function];
        let caller = std::mem::replace(&mut self.locals, vec![None; function.body.slots]);
        let bindings = self.take_apart(&function.parameters, arguments);
        let body = bindings.and_then(|bindings| Some(with_bindings(bindings, self.term(&function.body.expr)?)));
        self.locals = caller;
        body
    }
}
