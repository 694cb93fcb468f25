//! The checked program: names resolved, sugar removed, shareable between threads.
//!
//! Each function, rule, constant and the main solution has a *frame* of numbered slots. Every binding in a frame has a
//! slot of its own, so a slot that appears twice in one pattern, or in one rule's reactants, is a repeated variable.

use std::sync::Arc;

use crate::value::{Text, Type, Value};

/// A variable's place in its frame.
pub type Slot = usize;

/// A range of bytes in the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub source_name: String,
    /// The text of the main file, and then that of each library. Spans point into it, and it compiles on its own.
    pub source: String,
    /// Every rule, inline ones too, in order of place in the source.
    pub rules: Vec<RuleDef>,
    pub functions: Vec<Function>,
    /// Constants, parameters and inputs.
    pub constants: Vec<Constant>,
    pub externs: Vec<Extern>,
    pub outputs: crate::output::Names,
    /// An [`ExprKind::Solution`].
    pub main: Body,
}

/// An expression with the size of its frame.
#[derive(Clone, Debug)]
pub struct Body {
    pub slots: usize,
    pub expr: Expr,
}

#[derive(Clone, Debug)]
pub struct RuleDef {
    pub name: Option<Arc<str>>,
    pub span: Span,
    pub one_shot: bool,
    /// For each value of [`ExprKind::Rule`], the slot of this rule's frame that receives it.
    pub captures: Vec<Slot>,
    /// The slot that holds the rule itself, where a local rule mentions its own name.
    pub this: Option<Slot>,
    /// The size of the frame that reactants, condition and products share.
    pub slots: usize,
    pub reactants: Reactants,
    pub condition: Option<Expr>,
    pub products: Vec<Item>,
}

/// The left side of a rule, or the inside of a solution pattern.
#[derive(Clone, Debug, Default)]
pub struct Reactants {
    pub patterns: Vec<Pattern>,
    /// Each is bound to a solution; outside `< >`, to an empty one.
    pub rests: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: Arc<str>,
    pub span: Span,
    pub parameters: Vec<Pattern>,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub struct Constant {
    pub name: Arc<str>,
    pub span: Span,
    pub definition: Definition,
}

#[derive(Clone, Debug)]
pub enum Definition {
    Let(Body),
    /// With its default.
    Param(Body),
    Input(InputForm),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputForm {
    Lines,
    Whole(Filter),
    Rows(Vec<Field>),
}

/// A column of an input, or a parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub filter: Filter,
    /// Whether a cell may be the symbol `Missing`, whatever the filter says.
    pub allows_missing: bool,
}

#[derive(Clone, Debug)]
pub struct Extern {
    pub name: Arc<str>,
    pub span: Span,
    /// As written: relative to the file that declares it.
    pub path: String,
    /// Parameters and result of an exported function; `None` for a WASI command.
    pub signature: Option<(Vec<Field>, Filter)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Arc<str>),
    Symbol(Arc<str>),
}

impl Literal {
    pub fn to_value(&self) -> Value {
        match self {
            Self::Bool(truth) => Value::Bool(*truth),
            Self::Int(number) => Value::Int(*number),
            Self::Float(number) => Value::Float(*number),
            Self::String(text) => Value::String(Text::new(text)),
            Self::Symbol(name) => Value::Symbol(Text::new(name)),
        }
    }
}

/// Which values a variable, a wildcard or `instanceof` accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Any,
    /// A reactant that is just `_` or a variable without a type.
    NotRule,
    /// `Number`, or an untyped reactant that the products use in arithmetic.
    Number,
    Object,
    Type(Type),
    /// Rules of this name.
    Named(Arc<str>),
}

impl Filter {
    /// Whether some values of this type pass. All do, unless the filter is [`Filter::Named`].
    pub fn admits(&self, found: Type) -> bool {
        match self {
            Self::Any => true,
            Self::NotRule => found != Type::Rule,
            Self::Number => matches!(found, Type::Int | Type::Float),
            Self::Object => found <= Type::Bytes,
            Self::Type(wanted) => found == *wanted,
            Self::Named(_) => found == Type::Rule,
        }
    }

    pub fn accepts(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Named(name), Value::Rule(rule)) => rule.name() == Some(name),
            _ => self.admits(value.type_of()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum PatternKind {
    /// A variable, or with no slot a wildcard. A repeated variable matches identical values.
    Bind(Option<Slot>, Filter),
    Literal(Literal),
    /// A value identical to this entry of [`Program::constants`].
    Constant(usize),
    /// A value identical to a variable that was bound outside the pattern.
    Local(Slot),
    Tuple(Vec<Pattern>),
    /// The first elements, and the variable for the others if there may be more.
    List(Vec<Pattern>, Option<Slot>),
    Solution(Reactants),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Literal),
    Local(Slot),
    /// An entry of [`Program::constants`].
    Constant(usize),
    /// An entry of [`Program::rules`], with the slots of this frame that it captures.
    Rule(usize, Vec<Slot>),
    Tuple(Vec<Expr>),
    List(Vec<Item>),
    Solution(Vec<Item>),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    And(Box<Expr>, Box<Expr>),
    Or(Box<Expr>, Box<Expr>),
    InstanceOf(Box<Expr>, Filter),
    /// Condition, then, else.
    If(Box<Expr>, Box<Expr>, Box<Expr>),
    /// Pattern, value, body.
    Let(Box<Pattern>, Box<Expr>, Box<Expr>),
    /// An entry of [`Program::functions`], with as many arguments as it has parameters.
    Call(usize, Vec<Expr>),
    Builtin(Builtin, Vec<Expr>),
    /// An entry of [`Program::externs`].
    Extern(usize, Vec<Expr>),
    Try(Box<Expr>),
}

/// Gives any number of molecules. `nothing` and `( items )` are flattened away.
#[derive(Clone, Debug)]
pub enum Item {
    One(Expr),
    /// `...e`, and a range or a rest variable written directly as an item.
    Spread(Expr),
    For {
        pattern: Pattern,
        source: Expr,
        filter: Option<Expr>,
        body: Vec<Item>,
    },
    If {
        condition: Expr,
        then: Vec<Item>,
        otherwise: Vec<Item>,
    },
    Let {
        pattern: Pattern,
        value: Expr,
        body: Vec<Item>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Negate,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Range,
    Add,
    Subtract,
    /// `@`
    Concat,
    Multiply,
    Divide,
    /// `%`
    Remainder,
    /// `mod`
    Modulo,
    /// `a[i]`
    Index,
}

/// Java's other methods are lowered to these and to operators; `pi` and `inf` to literals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    Abs,
    Min,
    Max,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Atan2,
    Pow,
    Floor,
    Ceil,
    Round,
    MulMod,
    PowMod,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Hash,
    Random,
    Int,
    Float,
    Str,
    List,
    Length,
    Slice,
    Contains,
    Sum,
    Sort,
    Split,
    Words,
    Join,
    Upper,
    Lower,
    Trim,
    Error,
    EqualsIgnoreCase,
    CompareTo,
    Log10,
    Log2,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    IsNan,
    /// `round` with a count of digits.
    RoundTo,
    Normal,
    Mean,
    Zip,
    Reverse,
    Find,
    ReplaceAll,
    StartsWith,
    EndsWith,
    Get,
    Put,
    Remove,
    Keys,
    Values,
    /// `{ ... }`, from the list of its items.
    MapOf,
    Json,
}
