//! What can be told of a value from the expression that makes it.

use std::sync::Arc;

use crate::ir::{BinaryOp, Builtin, Expr, ExprKind, Filter, Literal, Pattern, PatternKind};
use crate::value::Type;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    Unknown,
    /// A Bool, number, string, list or map that an operator or a built-in computes.
    Computed,
    Type(Type),
    Symbol(Arc<str>),
    Tuple(Vec<Shape>),
}

impl Shape {
    pub fn of(expr: &Expr) -> Shape {
        match &expr.kind {
            ExprKind::Literal(Literal::Symbol(name)) => Shape::Symbol(name.clone()),
            ExprKind::Literal(literal) => Shape::Type(literal.to_value().type_of()),
            ExprKind::Tuple(fields) => Shape::Tuple(fields.iter().map(Shape::of).collect()),
            ExprKind::List(_) => Shape::Type(Type::List),
            ExprKind::Solution(_) => Shape::Type(Type::Solution),
            ExprKind::Rule(..) => Shape::Type(Type::Rule),
            ExprKind::Binary(BinaryOp::Index, ..)
            | ExprKind::Builtin(Builtin::Min | Builtin::Max | Builtin::Slice | Builtin::Get | Builtin::Json, _) => {
                Shape::Unknown
            }
            ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Builtin(..) => Shape::Computed,
            _ => Shape::Unknown,
        }
    }

    pub fn of_filter(filter: &Filter) -> Shape {
        if let Filter::Type(ty) = filter { Shape::Type(*ty) } else { Shape::Computed }
    }

    fn may_be(&self, ty: Type) -> bool {
        match self {
            Shape::Unknown => true,
            Shape::Computed => ty <= Type::String || matches!(ty, Type::List | Type::Map),
            Shape::Type(own) => *own == ty,
            Shape::Symbol(_) => ty == Type::Symbol,
            Shape::Tuple(_) => ty == Type::Tuple,
        }
    }

    pub fn may_match(&self, pattern: &Pattern) -> bool {
        match (&pattern.kind, self) {
            (PatternKind::Literal(Literal::Symbol(wanted)), Shape::Symbol(name)) => wanted == name,
            (PatternKind::Tuple(patterns), Shape::Tuple(fields)) => {
                patterns.len() == fields.len()
                    && fields.iter().zip(patterns).all(|(field, pattern)| field.may_match(pattern))
            }
            (PatternKind::Literal(literal), _) => self.may_be(literal.to_value().type_of()),
            (PatternKind::Tuple(_), _) => self.may_be(Type::Tuple),
            (PatternKind::List(..), _) => self.may_be(Type::List),
            (PatternKind::Solution(_), _) => self.may_be(Type::Solution),
            (PatternKind::Bind(_, Filter::Type(ty)), _) => self.may_be(*ty),
            (PatternKind::Bind(_, Filter::Number), _) => self.may_be(Type::Int) || self.may_be(Type::Float),
            (PatternKind::Bind(_, Filter::NotRule), Shape::Type(Type::Rule)) => false,
            (PatternKind::Bind(_, Filter::Named(_)), _) => self.may_be(Type::Rule),
            _ => true,
        }
    }
}
