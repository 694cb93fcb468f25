//! The symbols and tuples that a program can make. No operator makes up either, and few built-ins do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::shape::Shape;
use crate::diagnostic::{Diagnostic, closest};
use crate::ir::{
    Builtin, Definition, Expr, ExprKind, Field, Filter, InputForm, Item, Literal, Pattern, PatternKind, Program,
    RuleDef,
};
use crate::syntax::tree::Name;
use crate::value::Type;
use crate::with_stack;

/// What some code makes, and the patterns of its `for` loops.
#[derive(Default)]
pub(super) struct Uses<'a> {
    makes: BTreeSet<Shape>,
    pub loops: Vec<&'a Pattern>,
}

impl<'a> Uses<'a> {
    pub fn of_rule(rule: &'a RuleDef) -> Self {
        let mut uses = Uses::default();
        uses.items(&rule.products);
        uses
    }

    pub fn outside_rules(program: &'a Program) -> Self {
        let mut uses = Uses::default();
        uses.expr(&program.main.expr);
        program.functions.iter().for_each(|function| uses.expr(&function.body.expr));
        for constant in &program.constants {
            match &constant.definition {
                Definition::Let(body) => uses.expr(&body.expr),
                Definition::Param(body) => {
                    // Where the default has symbols or tuples, `--set` can give others.
                    let mut default = Uses::default();
                    default.expr(&body.expr);
                    let is_empty = matches!(&body.expr.kind, ExprKind::List(items) | ExprKind::Solution(items) if items.is_empty());
                    if is_empty || !default.makes.is_empty() {
                        uses.makes.insert(Shape::Unknown);
                    }
                    uses.loops.append(&mut default.loops);
                }
                Definition::Input(InputForm::Rows(columns)) => {
                    let shape = |column: &Field| match column.allows_missing {
                        true => Shape::Unknown,
                        false => Shape::of_filter(&column.filter),
                    };
                    let cells: Vec<_> = columns.iter().map(shape).collect();
                    uses.makes.extend(cells.iter().cloned());
                    uses.makes.insert(Shape::Tuple(cells));
                    if columns.iter().any(|column| column.filter.admits(Type::Map) || column.filter.admits(Type::List))
                    {
                        uses.makes.extend(from_json());
                    }
                }
                Definition::Input(InputForm::Whole(_)) => uses.named_contents(),
                Definition::Input(InputForm::Lines) => {}
            }
        }
        if program.externs.iter().any(|kernel| kernel.signature.is_none()) {
            uses.named_contents();
        }
        uses
    }

    /// A directory gives `name:contents`, and a command `printed:files` too.
    fn named_contents(&mut self) {
        self.makes.insert(Shape::Tuple(vec![Shape::Type(Type::String), Shape::Unknown]));
    }

    fn items(&mut self, items: &'a [Item]) {
        for item in items {
            with_stack(|| match item {
                Item::One(expr) | Item::Spread(expr) => self.expr(expr),
                Item::For { pattern, source, body, .. } => {
                    self.loops.push(pattern);
                    self.expr(source);
                    self.items(body);
                }
                Item::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|items| self.items(items)),
                Item::Let { value, body, .. } => {
                    self.expr(value);
                    self.items(body);
                }
            });
        }
    }

    fn expr(&mut self, expr: &'a Expr) {
        if let ExprKind::Literal(Literal::Symbol(_)) | ExprKind::Tuple(_) = expr.kind {
            self.makes.insert(Shape::of(expr));
        }
        self.makes.extend(made_up_by(expr));
        with_stack(|| match &expr.kind {
            ExprKind::Literal(_) | ExprKind::Local(_) | ExprKind::Constant(_) | ExprKind::Rule(..) => {}
            ExprKind::List(items) | ExprKind::Solution(items) => self.items(items),
            ExprKind::Tuple(parts)
            | ExprKind::Call(_, parts)
            | ExprKind::Builtin(_, parts)
            | ExprKind::Extern(_, parts) => {
                parts.iter().for_each(|part| self.expr(part));
            }
            ExprKind::Unary(_, inner) | ExprKind::InstanceOf(inner, _) => self.expr(inner),
            ExprKind::Binary(_, a, b)
            | ExprKind::And(a, b)
            | ExprKind::Or(a, b)
            | ExprKind::Let(_, a, b)
            | ExprKind::If(_, a, b) => {
                self.expr(a);
                self.expr(b);
            }
            ExprKind::Try(inner) => {
                for tag in ["Ok", "Error"].map(|tag| Shape::Symbol(tag.into())) {
                    self.makes.extend([Shape::Tuple(vec![tag.clone(), Shape::Unknown]), tag]);
                }
                self.expr(inner);
            }
        });
    }
}

/// The pairs of a map, and what stands for `null`.
fn from_json() -> [Shape; 2] {
    [Shape::Tuple(vec![Shape::Type(Type::String), Shape::Unknown]), Shape::Symbol("Missing".into())]
}

/// The symbols and tuples that a built-in or a command gives without their being written.
fn made_up_by(expr: &Expr) -> Vec<Shape> {
    let (tuple, symbol) =
        (|length| Shape::Tuple(vec![Shape::Unknown; length]), |name: &str| Shape::Symbol(name.into()));
    match &expr.kind {
        ExprKind::Builtin(Builtin::Zip, lists) => vec![tuple(lists.len())],
        ExprKind::Builtin(Builtin::MapOf | Builtin::Put, _) => vec![tuple(2)],
        ExprKind::Builtin(Builtin::Json, _) => from_json().into(),
        ExprKind::Extern(_, arguments) if arguments.len() == 4 => {
            [tuple(5), tuple(2)].into_iter().chain(["Exit", "Crash", "Limit", "TimedOut"].map(symbol)).collect()
        }
        _ => Vec::new(),
    }
}

#[derive(Default)]
pub(super) struct Stock {
    /// Whether a parameter can bring anything.
    anything: bool,
    any_symbol: bool,
    symbols: BTreeSet<Arc<str>>,
    /// By the symbol in their first field.
    tuples: BTreeMap<Option<Arc<str>>, BTreeSet<Shape>>,
    rules: BTreeSet<Arc<str>>,
}

fn tag_of(fields: &[Pattern]) -> Option<&Arc<str>> {
    if let PatternKind::Literal(Literal::Symbol(tag)) = &fields[0].kind { Some(tag) } else { None }
}

impl Stock {
    pub fn new(program: &Program, uses: &Uses) -> Self {
        let mut stock =
            Stock { rules: program.rules.iter().filter_map(|rule| rule.name.clone()).collect(), ..Stock::default() };
        stock.add(uses);
        stock
    }

    pub fn add(&mut self, uses: &Uses) {
        for shape in &uses.makes {
            match shape {
                Shape::Unknown => self.anything = true,
                Shape::Type(Type::Symbol) => self.any_symbol = true,
                Shape::Symbol(name) => _ = self.symbols.insert(name.clone()),
                Shape::Tuple(fields) => {
                    let tag = if let Shape::Symbol(tag) = &fields[0] { Some(tag.clone()) } else { None };
                    self.tuples.entry(tag).or_default().insert(shape.clone());
                }
                Shape::Computed | Shape::Type(_) => {}
            }
        }
    }

    /// The innermost part of `pattern` that nothing in stock can match.
    pub fn lacks<'a>(&self, pattern: &'a Pattern) -> Option<&'a Pattern> {
        let first_of = |patterns: &'a [Pattern]| patterns.iter().find_map(|inner| with_stack(|| self.lacks(inner)));
        let is_made = match &pattern.kind {
            PatternKind::Bind(_, Filter::Named(name)) => return (!self.rules.contains(name)).then_some(pattern),
            PatternKind::List(inner, _) => return first_of(inner),
            PatternKind::Solution(reactants) => return first_of(&reactants.patterns),
            PatternKind::Literal(Literal::Symbol(name)) => self.any_symbol || self.symbols.contains(name),
            PatternKind::Tuple(fields) => {
                if let Some(inner) = first_of(fields) {
                    return Some(inner);
                }
                let offers = |shapes: &BTreeSet<Shape>| shapes.iter().any(|shape| shape.may_match(pattern));
                match tag_of(fields) {
                    Some(tag) => [Some(tag.clone()), None].iter().filter_map(|key| self.tuples.get(key)).any(offers),
                    None => self.tuples.values().any(offers),
                }
            }
            _ => true,
        };
        (!is_made && !self.anything).then_some(pattern)
    }

    /// A warning if no molecule can have this tag and so many fields after it.
    pub fn misses_output(&self, tag: &Name, columns: usize) -> Option<Diagnostic> {
        let part = |kind| Pattern { kind, span: tag.span };
        let fields = std::iter::repeat_n(part(PatternKind::Bind(None, Filter::Any)), columns);
        let first = part(PatternKind::Literal(Literal::Symbol(tag.text.as_str().into())));
        let pattern = part(PatternKind::Tuple([first].into_iter().chain(fields).collect()));
        let message =
            format!("nothing in the program produces a `{}` with these columns, so the names go unused", tag.text);
        self.lacks(&pattern).filter(|_| columns > 0).map(|lack| Diagnostic { message, ..self.explain(lack) })
    }

    pub fn explain(&self, lack: &Pattern) -> Diagnostic {
        let respell = |name: &str, among: &BTreeSet<Arc<str>>| match closest(name, among.iter().map(|other| &**other)) {
            Some(other) => format!("did you mean `{other}`?"),
            None => "check its spelling, or add it to the solution".into(),
        };
        let (what, help) = match &lack.kind {
            PatternKind::Bind(_, Filter::Named(name)) => {
                (format!("a rule called `{name}`"), respell(name, &self.rules))
            }
            PatternKind::Literal(Literal::Symbol(name)) => (format!("`{name}`"), respell(name, &self.symbols)),
            PatternKind::Tuple(fields) => ("a tuple like this".into(), self.advice_on_tuple(fields)),
            _ => ("this".into(), "add it to the solution".into()),
        };
        let warning =
            Diagnostic::warning(lack.span, format!("nothing in the program produces {what}, so this never matches"));
        Diagnostic { assumes_closed_job: true, ..warning.help(help) }
    }

    fn advice_on_tuple(&self, fields: &[Pattern]) -> String {
        let tagged = tag_of(fields).and_then(|tag| Some((tag, self.tuples.get(&Some(tag.clone()))?.first()?)));
        match tagged {
            Some((tag, Shape::Tuple(made))) if made.len() != fields.len() => {
                format!("this has {} fields, and the program's `{tag}` tuples have {}", fields.len(), made.len())
            }
            _ => "check the number of its fields, and their types".into(),
        }
    }
}
