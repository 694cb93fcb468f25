//! Items: what fills a list, a solution or a rule's products.

use language::ir::{Item, Pattern, Span};
use language::ops::MAX_ELEMENTS;
use language::value::{List, Solution, Value, with_stack};

use super::{Code, Context, Fault, FaultKind, Matcher, Outcome, Scope, Survey, Test, may_match};
use crate::batch::Batch;

/// Loose molecules are packed into columns in runs of this many.
const RUN: usize = 4096;
/// A spread this long is shared, not copied.
const LONG: usize = 32;
/// Roughly the bytes of one element.
const ELEMENT_BYTES: usize = 32;

/// Collects what items give.
pub(crate) struct Output {
    /// What came before `loose`.
    pub joined: Option<List>,
    pub loose: Vec<Value>,
    /// Whether it makes a list, whose order can be seen.
    ordered: bool,
    /// The length of the first thing spread, if that was an inert solution.
    inert_part: Option<usize>,
    span: Span,
}

impl Output {
    #[inline]
    pub fn new(ordered: bool, span: Span) -> Self {
        Self { joined: None, loose: Vec::new(), ordered, inert_part: None, span }
    }

    #[inline]
    fn push(&mut self, value: Value, context: &Context) -> Outcome<()> {
        self.loose.push(value);
        if self.loose.len().is_multiple_of(RUN) { self.tidy(context) } else { Ok(()) }
    }

    fn len(&self) -> usize {
        self.loose.len().saturating_add(self.joined.as_ref().map_or(0, List::len))
    }

    #[cold]
    fn tidy(&mut self, context: &Context) -> Outcome<()> {
        if !self.ordered {
            let run = Batch::pack(&mut self.loose);
            self.join(&run);
        }
        self.check_size(context)
    }

    fn check_size(&self, context: &Context) -> Outcome<()> {
        if self.len() > MAX_ELEMENTS {
            return Err(Fault::error(
                self.span,
                format!("a list or solution may hold at most {MAX_ELEMENTS} elements"),
            ));
        }
        if self.len() > context.memory_cap / ELEMENT_BYTES {
            return Err(Fault::interruption(FaultKind::OutOfMemory));
        }
        Ok(())
    }

    fn join(&mut self, list: &List) {
        self.joined = Some(self.joined.as_ref().map_or_else(|| list.clone(), |joined| joined.concat(list)));
    }

    fn spread(&mut self, list: &List, context: &Context) -> Outcome<()> {
        if list.len() < LONG {
            return list.iter().try_for_each(|value| self.push(value, context));
        }
        let before = std::mem::take(&mut self.loose).into();
        self.join(&before);
        self.join(list);
        self.check_size(context)
    }

    #[inline]
    pub fn into_list(self) -> List {
        let last = self.loose.into();
        match self.joined {
            Some(joined) => joined.concat(&last),
            None => last,
        }
    }

    pub(super) fn into_value(self) -> Value {
        match (self.ordered, self.inert_part == Some(self.len())) {
            (true, _) => Value::List(self.into_list()),
            (false, true) => Value::Solution(Solution::with_inertia(self.into_list(), true)),
            (false, false) => Value::Solution(Solution::new(self.into_list())),
        }
    }
}

pub(crate) struct Items(Vec<Step>);

enum Step {
    One(Code),
    Spread(Code, Span),
    For(Box<Loop>),
    If(Test, Items, Items),
    Let(Code, Matcher, Items),
}

struct Loop {
    source: Code,
    span: Span,
    pattern: Pattern,
    matcher: Matcher,
    filter: Option<Test>,
    body: Items,
    cost: u64,
}

impl Scope<'_> {
    pub fn items(&mut self, items: &[Item]) -> Items {
        Items(with_stack(|| items.iter().map(|item| self.item(item)).collect()))
    }

    fn item(&mut self, item: &Item) -> Step {
        match item {
            Item::One(expr) => Step::One(self.expression(expr)),
            Item::Spread(expr) => Step::Spread(self.expression(expr), expr.span),
            Item::For { pattern, source, filter, body } => Step::For(Box::new(Loop {
                source: self.expression(source),
                span: source.span,
                pattern: pattern.clone(),
                matcher: self.matcher(pattern),
                filter: filter.as_ref().map(|filter| self.test(filter)),
                body: self.items(body),
                cost: 4 * Survey::of_items(body).cost()
                    + filter.as_ref().map_or(0, |filter| 4 * Survey::of(filter).cost()),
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
                Step::One(code) => output.push(code.value(context)?, context)?,
                Step::Spread(code, span) => match code.value(context)? {
                    Value::List(list) => output.spread(&list, context)?,
                    Value::Solution(solution) if output.ordered => {
                        context.charge(20 * solution.len() as u64)?;
                        output.spread(solution.sorted(), context)?;
                    }
                    Value::Solution(solution) => {
                        if solution.is_inert() && output.len() == 0 {
                            output.inert_part = Some(solution.len());
                        }
                        output.spread(solution.molecules(), context)?;
                    }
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
    fn run(&self, context: &mut Context, output: &mut Output) -> Outcome<()> {
        let source = self.source.value(context)?;
        if let Value::Solution(solution) = &source {
            context.charge(5 * solution.len() as u64)?;
        }
        let turn = |element: Value| {
            context.charge(self.cost)?;
            if self.matcher.matches(&element, context)?
                && self.filter.as_ref().map_or(Ok(true), |test| test(context))?
            {
                self.body.run(context, output)?;
            }
            Ok(())
        };
        let wanted = |molecule: &Value| may_match(&self.pattern, molecule);
        match &source {
            Value::List(list) => list.iter().try_for_each(turn),
            Value::Solution(solution) if solution.len() < 256 => {
                solution.sorted().iter().filter(wanted).try_for_each(turn)
            }
            // Only the shapes that can match are sorted.
            Value::Solution(solution) => Batch::from_list(solution.molecules(), |shape| shape.admits(&self.pattern))
                .sorted()
                .filter(wanted)
                .try_for_each(turn),
            other => Err(not_a_sequence("`for`", other, self.span)),
        }
    }
}
