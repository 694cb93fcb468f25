//! Items: what fills a list, a solution or a rule's products.

use std::mem::ManuallyDrop;

use language::ir::{BinaryOp, Expr, ExprKind, Item, Pattern, Span};
use language::value::{List, Value, with_stack};

use super::output::{Purpose, each_element};
use super::tabular::Tabular;
use super::{Code, Context, Fault, Matcher, Operation, Outcome, Output, Scope, Survey, Test};
use crate::batch::Batch;

/// Of a solution at least this large, `for` sorts only the shapes that can match.
const LARGE: usize = 64;
/// A `for` over this many elements may run in columns, a piece at a time.
const LONG: usize = 128;
const PIECE: usize = 1 << 20;

pub(crate) struct Items(Vec<Step>);

enum Step {
    One(Code),
    Tuple(Vec<Code>),
    Spread(Code, Span),
    For(Box<Loop>),
    If(Test, Items, Items),
    Let(Code, Matcher, Items),
}

enum Source {
    /// The bounds of a range, which need not become a list.
    Range([Code; 2]),
    Other(Code),
}

struct Loop {
    source: Source,
    span: Span,
    pattern: Pattern,
    matcher: Matcher,
    filter: Option<Test>,
    body: Items,
    tabular: Option<Tabular>,
    cost: u64,
}

impl Scope<'_> {
    pub fn items(&mut self, items: &[Item]) -> Items {
        Items(with_stack(|| items.iter().map(|item| self.item(item)).collect()))
    }

    fn item(&mut self, item: &Item) -> Step {
        match item {
            Item::One(Expr { kind: ExprKind::Tuple(fields), .. }) => Step::Tuple(self.expressions(fields)),
            Item::One(expr) => Step::One(self.expression(expr)),
            Item::Spread(expr) => Step::Spread(self.expression(expr), expr.span),
            Item::For { pattern, source, filter, body } => Step::For(Box::new(Loop {
                source: match &source.kind {
                    ExprKind::Binary(BinaryOp::Range, first, last) => {
                        Source::Range([first, last].map(|bound| self.expression(bound)))
                    }
                    _ => Source::Other(self.expression(source)),
                },
                span: source.span,
                pattern: pattern.clone(),
                matcher: self.matcher(pattern),
                filter: filter.as_ref().map(|filter| self.test(filter)),
                body: self.items(body),
                tabular: self.tabular(pattern, filter.as_ref(), body),
                cost: Survey::cost_of_turn(filter.as_ref(), body),
            })),
            Item::If { condition, then, otherwise } => {
                Step::If(self.test(condition), self.items(then), self.items(otherwise))
            }
            Item::Let { pattern, value, body } => {
                Step::Let(self.expression(value), self.matcher(pattern), self.items(body))
            }
        }
    }
}

impl Items {
    pub fn run(&self, context: &mut Context, output: &mut Output) -> Outcome<()> {
        for step in &self.0 {
            match step {
                Step::One(code) => {
                    code.push_to(&mut output.cells, context)?;
                    output.close(1, context)?;
                }
                Step::Tuple(fields) if output.purpose == Purpose::List => {
                    let start = context.push_all(fields)?;
                    output.cells.push(Value::tuple(context.stack.drain(start..)));
                    output.close(1, context)?;
                }
                Step::Tuple(fields) => {
                    for field in fields {
                        field.push_to(&mut output.cells, context)?;
                    }
                    output.close(fields.len(), context)?;
                }
                Step::Spread(code, span) => match code.value(context)? {
                    Value::List(list) => output.spread(&list, context)?,
                    Value::Solution(solution) if output.purpose == Purpose::List => {
                        context.charge(20 * solution.len() as u64)?;
                        output.spread(solution.sorted(), context)?;
                    }
                    Value::Solution(solution) => output.spread_solution(&solution, context)?,
                    other => return Err(not_a_sequence("`...`", &other, *span)),
                },
                Step::For(each) => each.run(context, output)?,
                Step::If(test, then, otherwise) => {
                    (if test(context)? { then } else { otherwise }).run(context, output)?
                }
                Step::Let(value, matcher, body) => {
                    matcher.require(value.value(context)?, context)?;
                    body.run(context, output)?;
                }
            }
        }
        Ok(())
    }
}

fn not_a_sequence(what: &str, found: &Value, span: Span) -> Box<Fault> {
    Fault::wrong_type(span, format!("{what} needs a list or a solution, not {}", found.type_of()))
}

impl Loop {
    #[inline(never)]
    fn run(&self, context: &mut Context, output: &mut Output) -> Outcome<()> {
        let source = match &self.source {
            Source::Other(code) => code.value(context)?,
            Source::Range([first, last]) => match (first.value(context)?, last.value(context)?) {
                (Value::Int(first), Value::Int(last)) if last.abs_diff(first) < LONG as u64 => {
                    return (first..=last)
                        .try_for_each(|number| self.turn(&*ManuallyDrop::new([Value::Int(number)]), context, output));
                }
                bounds => Operation::Binary(BinaryOp::Range).apply(&<[Value; 2]>::from(bounds), self.span)?,
            },
        };
        let elements = match source {
            Value::List(list) => list,
            Value::Solution(solution) => {
                context.charge(5 * solution.len() as u64)?;
                if solution.len() < LARGE {
                    solution.sorted().clone()
                } else {
                    Batch::from_list(solution.molecules(), |shape| shape.admits(&self.pattern)).sorted_list()
                }
            }
            other => return Err(not_a_sequence("`for`", &other, self.span)),
        };
        let Some(tabular) = self.tabular.as_ref().filter(|_| elements.len() >= LONG) else {
            return self.run_boxed(&elements, context, output);
        };
        for start in (0..elements.len()).step_by(PIECE) {
            let piece = elements.slice(start, start + PIECE);
            match tabular.run(&piece, context)? {
                Some(yielded) => {
                    context.charge(self.cost * piece.len() as u64)?;
                    output.spread(&yielded, context)?;
                }
                None => self.run_boxed(&piece, context, output)?,
            }
        }
        Ok(())
    }

    fn run_boxed(&self, elements: &List, context: &mut Context, output: &mut Output) -> Outcome<()> {
        match elements.as_slice() {
            Some(values) => values.chunks(1).try_for_each(|cells| self.turn(cells, context, output)),
            None => each_element(elements, |cells| self.turn(cells, context, output)),
        }
    }

    #[inline(always)]
    fn turn(&self, cells: &[Value], context: &mut Context, output: &mut Output) -> Outcome<()> {
        context.charge(self.cost)?;
        if self.matcher.matches_cells(cells, context)? && self.filter.as_ref().map_or(Ok(true), |test| test(context))? {
            self.body.run(context, output)?;
        }
        Ok(())
    }
}
