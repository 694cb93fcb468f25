//! Typing tuples and lists, which only native code can build.

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Item, Pattern, PatternKind};
use language::value::{Type, with_stack};

use super::{Kind, Register, Term, Typed, Typer};
use crate::eval::Survey;

/// A term that makes or reads a tuple or a list.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Compound {
    /// A variable or a call, which says nothing of its kind itself.
    Same(Term),
    Tuple(Vec<Typed>),
    List(Vec<Yield>),
    Field(Term, usize),
    /// List and index.
    Element([Term; 2]),
    Length(Term),
    /// Of a list of Ints.
    Sum(Term),
    /// A list of Ints, and an Int.
    Contains([Term; 2]),
    Concat([Term; 2]),
}

/// An item of a list.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Yield {
    One(Typed),
    If(Term, Vec<Yield>, Vec<Yield>),
    /// For the items after it.
    Let(Register, Term),
    For {
        over: Over,
        variable: Register,
        cost: u64,
        body: Vec<Yield>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Over {
    Range([Term; 2]),
    List(Term),
}

/// Variables and their values, in order.
pub(crate) type Bindings = Vec<(Register, Term)>;

fn typed(compound: Compound, kind: Kind) -> Typed {
    let found = kind.outer();
    Typed(Term::Compound(Box::new(compound), kind), found)
}

impl Typed {
    /// A variable or a call.
    pub fn of_kind(term: Term, kind: Kind) -> Self {
        if kind.is_word() { Self(term, kind.outer()) } else { typed(Compound::Same(term), kind) }
    }

    /// `None` if its branches differ.
    pub fn kind(&self) -> Option<Kind> {
        fn of(term: &Term, found: Type) -> Option<Kind> {
            with_stack(|| match term {
                Term::Compound(_, kind) => Some(kind.clone()),
                Term::If(parts) => of(&parts[1], found).filter(|then| of(&parts[2], found).as_ref() == Some(then)),
                Term::Let(_, parts) => of(&parts[1], found),
                _ => Some(Kind::Word(found)),
            })
        }
        if matches!(self.1, Type::Tuple | Type::List) { of(&self.0, self.1) } else { Some(Kind::Word(self.1)) }
    }
}

impl Typer<'_> {
    /// Binds patterns to values side by side, if they take every value of those kinds.
    pub fn take_apart(&mut self, patterns: &[Pattern], values: Vec<Typed>) -> Option<Bindings> {
        let (mut survey, mut bindings) = (Survey::default(), Vec::new());
        patterns.iter().for_each(|pattern| survey.pattern(pattern));
        survey.reads.sort_unstable();
        if survey.reads.windows(2).any(|pair| pair[0] == pair[1]) {
            return None;
        }
        patterns
            .iter()
            .zip(values)
            .try_for_each(|(pattern, value)| self.take_one_apart(pattern, value, &mut bindings))?;
        Some(bindings)
    }

    fn take_one_apart(&mut self, pattern: &Pattern, value: Typed, bindings: &mut Bindings) -> Option<()> {
        match (&pattern.kind, value.kind()?) {
            (PatternKind::Tuple(parts), Kind::Tuple(kinds)) if parts.len() == kinds.len() => {
                let whole = self.environment.variable(Type::Tuple)?;
                bindings.push((whole, value.0));
                for (position, (part, kind)) in parts.iter().zip(kinds.iter()).enumerate() {
                    let field = typed(Compound::Field(Term::Variable(whole), position), kind.clone());
                    self.take_one_apart(part, field, bindings)?;
                }
            }
            (form, kind) => {
                let variable = self.bind(pattern, value.1)?;
                if let PatternKind::Bind(Some(slot), _) = form {
                    self.locals[*slot] = Some(Typed::of_kind(Term::Variable(variable), kind));
                }
                bindings.push((variable, value.0));
            }
        }
        Some(())
    }

    /// A list, and the kind of its elements.
    fn list(&mut self, expr: &Expr) -> Option<(Term, Kind)> {
        let list = self.term(expr)?;
        let Kind::List(element) = list.kind()? else { return None };
        Some((list.0, (*element).clone()))
    }

    fn ints(&mut self, expr: &Expr) -> Option<Term> {
        self.list(expr).filter(|(_, element)| *element == Kind::Word(Type::Int)).map(|(list, _)| list)
    }

    pub(super) fn compound(&mut self, expr: &Expr) -> Option<Typed> {
        let word = |compound, found| Some(typed(compound, Kind::Word(found)));
        match &expr.kind {
            _ if !self.environment.make_room() => None,
            ExprKind::Tuple(fields) => {
                let fields = self.terms(fields)?;
                let kind = Kind::tuple(fields.iter().map(Typed::kind).collect::<Option<_>>()?)?;
                Some(typed(Compound::Tuple(fields), kind))
            }
            ExprKind::List(items) => {
                let mut element = None;
                let items = self.yields(items, &mut element)?;
                Some(typed(Compound::List(items), Kind::list(element.unwrap_or(Kind::Word(Type::Int)))?))
            }
            ExprKind::Binary(BinaryOp::Index, whole, index) => {
                let (whole, index) = (self.term(whole)?, self.of_type(index, Type::Int)?);
                match (whole.kind()?, index) {
                    (Kind::List(element), index) => {
                        Some(typed(Compound::Element([whole.0, index]), (*element).clone()))
                    }
                    (Kind::Tuple(kinds), Term::Word(position @ 0..)) => {
                        let kind = kinds.get(usize::try_from(position).ok()?)?.clone();
                        Some(typed(Compound::Field(whole.0, position as usize), kind))
                    }
                    _ => None,
                }
            }
            ExprKind::Binary(BinaryOp::Concat, first, second) => {
                let ((first, element), (second, other)) = (self.list(first)?, self.list(second)?);
                Some(typed(
                    Compound::Concat([first, second]),
                    Kind::list(element).filter(|kind| Kind::List(other.into()) == *kind)?,
                ))
            }
            ExprKind::Builtin(builtin, operands) => match (builtin, &operands[..]) {
                (Builtin::Length, [list]) => word(Compound::Length(self.list(list)?.0), Type::Int),
                (Builtin::Sum, [list]) => word(Compound::Sum(self.ints(list)?), Type::Int),
                (Builtin::Contains, [list, wanted]) => {
                    word(Compound::Contains([self.ints(list)?, self.of_type(wanted, Type::Int)?]), Type::Bool)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// `element` is the kind of what has been yielded so far.
    fn yields(&mut self, items: &[Item], element: &mut Option<Kind>) -> Option<Vec<Yield>> {
        let mut yields = Vec::new();
        with_stack(|| items.iter().try_for_each(|item| self.item(item, element, &mut yields)))?;
        Some(yields)
    }

    fn lets(&mut self, pattern: &Pattern, value: Typed) -> Option<Vec<Yield>> {
        let bindings = self.take_apart(std::slice::from_ref(pattern), vec![value])?;
        Some(bindings.into_iter().map(|(variable, value)| Yield::Let(variable, value)).collect())
    }

    fn item(&mut self, item: &Item, element: &mut Option<Kind>, yields: &mut Vec<Yield>) -> Option<()> {
        match item {
            Item::One(expr) => {
                let one = self.term(expr)?;
                let kind = one.kind()?;
                yields.push((*element.get_or_insert_with(|| kind.clone()) == kind).then_some(Yield::One(one))?);
            }
            Item::If { condition, then, otherwise } => {
                let condition = self.of_type(condition, Type::Bool)?;
                yields.push(Yield::If(condition, self.yields(then, element)?, self.yields(otherwise, element)?));
            }
            Item::Let { pattern, value, body } => {
                let value = self.term(value)?;
                yields.extend(self.lets(pattern, value)?);
                yields.extend(self.yields(body, element)?);
            }
            Item::For { pattern, source, filter, body: items } => {
                let (over, kind) = match &source.kind {
                    ExprKind::Binary(BinaryOp::Range, first, last) => (
                        Over::Range([self.of_type(first, Type::Int)?, self.of_type(last, Type::Int)?]),
                        Kind::Word(Type::Int),
                    ),
                    _ => self.list(source).map(|(list, kind)| (Over::List(list), kind))?,
                };
                let variable = self.environment.variable(kind.outer())?;
                let mut body = self.lets(pattern, Typed::of_kind(Term::Variable(variable), kind))?;
                let condition =
                    filter.as_ref().map_or(Some(Term::Word(1)), |filter| self.of_type(filter, Type::Bool))?;
                body.push(Yield::If(condition, self.yields(items, element)?, Vec::new()));
                yields.push(Yield::For { over, variable, cost: Survey::cost_of_turn(filter.as_ref(), items), body });
            }
            Item::Spread(_) => return None,
        }
        Some(())
    }
}
