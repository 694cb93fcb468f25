//! Function calls, with calls in tail position as turns of a loop.

use std::cell::Cell;

use language::ir::{Expr, Filter, PatternKind, Program, Span};
use language::value::Value;

use super::{Code, Context, Fault, Matcher, Outcome, RED_ZONE, STACK_SEGMENT, Scope, Survey, UNBOUND};
use crate::native::Variants;

/// How many calls may be under way at once, those in tail position apart.
pub const MAX_CALL_DEPTH: u32 = 250_000;

/// The work, about a millisecond's, that a function does before it is compiled. Tests compile nearly at once.
const HOT: u64 = if cfg!(test) { 30 } else { 100_000 };

/// A compiled function. Its frame starts with its arguments.
pub(crate) struct Callee {
    /// The parameters that are more than a name, by position.
    patterns: Vec<(usize, Matcher)>,
    arity: usize,
    frame: usize,
    pub cost: u64,
    body: Code,
    heat: Cell<u64>,
    pub native: Variants,
}

impl Callee {
    pub fn new(program: &Program, index: usize) -> Self {
        let function = &program.functions[index];
        let (arity, mut scope) = (function.parameters.len(), Scope::new(program, function.body.slots));
        let mut in_place = vec![false; arity];
        for (position, parameter) in function.parameters.iter().enumerate() {
            if let PatternKind::Bind(Some(slot), Filter::Any) = parameter.kind
                && !scope.bound[slot]
            {
                (scope.places[slot], scope.bound[slot], in_place[position]) = (position, true, true);
            }
        }
        let mut frame = arity;
        for slot in (0..function.body.slots).filter(|slot| !scope.bound[*slot]) {
            scope.places[slot] = frame;
            frame += 1;
        }
        let others = (0..arity).filter(|position| !in_place[*position]);
        let patterns = others.map(|position| (position, scope.matcher(&function.parameters[position]))).collect();
        let body = scope.expression_at(&function.body.expr, true);
        let cost = Survey::of(&function.body.expr).cost();
        Self { patterns, arity, frame, cost, body, heat: Cell::new(0), native: Variants::default() }
    }
}

impl Fault {
    pub fn endless_recursion(program: &Program, function: usize, span: Span) -> Box<Self> {
        let name = &program.functions[function].name;
        Self::error(
            span,
            format!("`{name}` recurses more than {MAX_CALL_DEPTH} calls deep; end it, or make the call its last act"),
        )
    }
}

impl Scope<'_> {
    pub(super) fn call(&mut self, function: usize, arguments: &[Expr], span: Span, tail: bool) -> Code {
        let arguments = self.expressions(arguments);
        if tail {
            return Code::new(move |context| {
                context.push_all(&arguments)?;
                context.tail_call = Some(function);
                Ok(UNBOUND)
            });
        }
        Code::new(move |context| {
            let start = context.push_all(&arguments)?;
            let caller = std::mem::replace(&mut context.base, start);
            context.depth += 1;
            let outcome = if context.depth > MAX_CALL_DEPTH {
                Err(Fault::endless_recursion(context.machine.program(), function, span))
            } else {
                stacker::maybe_grow(RED_ZONE, STACK_SEGMENT, || context.enter(function))
            };
            context.depth -= 1;
            context.base = caller;
            context.unwind_to(start);
            outcome.map_err(Fault::hardened)
        })
    }
}

impl Context<'_> {
    /// Runs a function whose arguments are the current frame.
    #[inline]
    fn enter(&mut self, mut function: usize) -> Outcome<Value> {
        let mut callee = self.machine.callee(function);
        loop {
            if callee.heat.get() >= HOT && self.native {
                match callee.native.call(function, callee.arity, self) {
                    Some(outcome) => return outcome,
                    None => callee.heat.set(0),
                }
            }
            callee.heat.set(callee.heat.get() + callee.cost);
            self.charge(callee.cost)?;
            self.reserve_frame(callee.frame);
            for (position, pattern) in &callee.patterns {
                pattern.require(self.local(*position).clone(), self)?;
            }
            let result = callee.body.value(self);
            let Some(next) = self.tail_call.take() else { return result };
            function = next;
            callee = self.machine.callee(function);
            let arguments = self.stack.len() - callee.arity;
            self.stack.drain(self.base..arguments);
        }
    }
}
