//! The syntax tree. Items and molecules share one type; lowering rejects an item where one value is needed.

use crate::ir::{BinaryOp, Literal, Span, UnaryOp};

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

/// The files of a program that have been parsed so far.
#[derive(Debug, Default)]
pub(crate) struct Program {
    pub declarations: Vec<Declaration>,
    /// The path that each `use` names, as it is written.
    pub uses: Vec<Name>,
    /// The tag and the columns of each `output`.
    pub outputs: Vec<(Name, Vec<Name>)>,
    /// How many rules there are.
    pub rules: usize,
    pub solution: Vec<Expr>,
    pub solution_span: Span,
    /// Every name that a rule has, wherever it is written.
    pub rule_names: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Declaration {
    pub name: Name,
    pub kind: Declared,
}

#[derive(Debug)]
pub(crate) enum Declared {
    Constant(Expr),
    Param(Expr),
    Function(Vec<Pattern>, Expr),
    Lines,
    Table(Vec<Typed>),
    WholeFile(Name),
    Extern { signature: Option<(Vec<Typed>, Name)>, path: String },
}

#[derive(Debug)]
pub(crate) struct Typed {
    pub name: Name,
    pub ty: Name,
    /// Whether a `?` follows the type.
    pub allows_missing: bool,
}

#[derive(Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum ExprKind {
    Literal(Literal),
    Name(String),
    Tuple(Vec<Expr>),
    List(Vec<Expr>),
    Solution(Vec<Expr>),
    Map(Vec<Expr>),
    Rule(Box<Rule>),
    Unary(UnaryOp, Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    Call(Name, Vec<Expr>),
    /// `a.f(b)`, with `a` as the first argument.
    Method(Name, Vec<Expr>),
    Field(Box<Expr>, Name),
    /// `new T(x)` or `(T) x`.
    Convert(Name, Vec<Expr>),
    InstanceOf(Box<Expr>, Name),
    If(Box<[Expr; 3]>),
    /// The body is the items that the binding covers.
    Let(Pattern, Box<Expr>, Vec<Expr>),
    Parenthesised(Vec<Expr>),
    Nothing,
    Spread(Box<Expr>),
    For {
        pattern: Pattern,
        source: Box<Expr>,
        filter: Option<Box<Expr>>,
        body: Box<Expr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    And,
    Or,
    Strict(BinaryOp),
}

#[derive(Debug)]
pub(crate) struct Rule {
    /// How many rules start before this one in the text.
    pub index: usize,
    pub name: Option<Name>,
    pub one_shot: bool,
    pub reactants: Vec<Pattern>,
    pub products: Vec<Expr>,
    pub condition: Option<Expr>,
}

#[derive(Debug)]
pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum PatternKind {
    /// A name or `_`, with its type if it has one.
    Name(Name, Option<Name>),
    /// `rule = variable`.
    Rule(Name, Name),
    Literal(Literal),
    Tuple(Vec<Pattern>),
    List(Vec<Pattern>, Option<Name>),
    Solution(Vec<Pattern>),
    Rest(Name),
}

impl Expr {
    /// The expression inside any parentheses.
    pub fn bare(&self) -> &Expr {
        match &self.kind {
            ExprKind::Parenthesised(items) if items.len() == 1 => items[0].bare(),
            _ => self,
        }
    }

    pub fn as_rule(&self) -> Option<&Rule> {
        match &self.bare().kind {
            ExprKind::Rule(rule) => Some(rule),
            _ => None,
        }
    }

    /// Gives `name` to the rule that this is, unless it has one, and tells whether it did.
    pub fn name_rule(&mut self, name: &Name) -> bool {
        match &mut self.kind {
            ExprKind::Parenthesised(items) if items.len() == 1 => items[0].name_rule(name),
            ExprKind::Rule(rule) if rule.name.is_none() => {
                rule.name = Some(name.clone());
                true
            }
            _ => false,
        }
    }

    /// Whether this stands for exactly one molecule.
    pub fn is_molecule(&self) -> bool {
        match &self.kind {
            ExprKind::Nothing | ExprKind::Spread(_) | ExprKind::For { .. } => false,
            ExprKind::If(parts) => parts[1].is_molecule() && parts[2].is_molecule(),
            ExprKind::Let(_, _, items) | ExprKind::Parenthesised(items) => items.len() == 1 && items[0].is_molecule(),
            _ => true,
        }
    }
}
