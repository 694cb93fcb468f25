//! Functions: one instance for each list of argument types, with calls in tail position as jumps.
//!
//! A recursive function's result type is found by guessing that it never returns, and widening the guess until the
//! body agrees with it.

use foldhash::HashMap;
use language::ir::{Expr, ExprKind};
use language::value::with_stack;

use super::{Compiler, Ty, Val};
use crate::fault::Fault;
use crate::ir::{FunctionId, Operand};
use crate::vm::MAX_CALL_DEPTH;

/// With this many instances a function forgets what tuples and lists hold, and with twice as many all types.
const MANY: usize = 12;

type Signature = (usize, Vec<Ty>);

#[derive(Default)]
pub(super) struct Instances {
    ids: HashMap<Signature, FunctionId>,
    /// Those that have code or are getting it, in order, each with whether it has been called since its last guess.
    valid: Vec<(FunctionId, bool)>,
    results: HashMap<FunctionId, Ty>,
    counts: HashMap<usize, usize>,
}

impl Compiler<'_, '_> {
    /// Charges for a function's body, and binds its parameters.
    pub(super) fn enter(&mut self, function: usize, arguments: &[Val]) -> Option<()> {
        self.charge(self.facts.cost(function));
        let parameters = &self.program.functions[function].parameters;
        parameters.iter().zip(arguments).try_for_each(|(parameter, argument)| self.require(parameter, argument))
    }

    pub(super) fn call(&mut self, function: usize, arguments: &[Val]) -> Option<Val> {
        let (id, words, result) = self.prepare_call(function, arguments);
        self.finish_call(id, &words, &result)
    }

    fn finish_call(&mut self, id: FunctionId, words: &[Operand], result: &Ty) -> Option<Val> {
        let results = self.call_function(id, words, &result.words());
        let value = Val::from_words(result, &mut results.into_iter())?;
        self.keep(&value);
        Some(value)
    }

    /// The instance to call, its arguments' words and its result type.
    fn prepare_call(&mut self, function: usize, arguments: &[Val]) -> (FunctionId, Vec<Operand>, Ty) {
        let instances = &mut self.library.instances;
        let mut signature = (function, arguments.iter().map(Val::ty).collect::<Vec<_>>());
        let count = instances.counts.entry(function).or_default();
        if *count >= MANY && !instances.ids.contains_key(&signature) {
            signature.1.iter_mut().for_each(|known| *known = if *count < 2 * MANY { known.within(0) } else { Ty::Any });
        }
        let id = *instances.ids.entry(signature.clone()).or_insert_with(|| {
            *count += 1;
            self.context.declare()
        });
        match instances.valid.iter_mut().find(|(valid, _)| *valid == id) {
            Some((_, is_called)) => *is_called = true,
            None => with_stack(|| self.instantiate(id, &signature)),
        }
        let words =
            arguments.iter().zip(&signature.1).flat_map(|(argument, wanted)| self.widen(argument, wanted)).collect();
        (id, words, self.library.instances.results[&id].clone())
    }

    fn instantiate(&mut self, id: FunctionId, (function, types): &Signature) {
        let (definition, place) = (&self.program.functions[*function], self.library.instances.valid.len());
        let floats: Vec<_> = types.iter().flat_map(Ty::words).collect();
        self.library.instances.valid.push((id, false));
        loop {
            let guess = self.library.instances.results.entry(id).or_insert(Ty::Never).clone();
            let mut found = guess.clone();
            let code = self.write(&floats, guess.words().len(), definition.body.slots, |this, words| {
                let words = &mut words.iter().copied();
                let arguments: Vec<_> =
                    types.iter().map(|known| Val::from_words(known, words)).collect::<Option<_>>()?;
                (this.unit.in_function, this.unit.span) = (true, definition.span);
                arguments.iter().for_each(|argument| this.keep(argument));
                this.poll();
                this.enter(*function, &arguments)?;
                this.outcomes(&definition.body.expr, &mut |this, leaf| this.result(leaf, &guess, &mut found))
            });
            if found == guess {
                let message = format!(
                    "`{}` recurses more than {MAX_CALL_DEPTH} calls deep; end it, or make the call its last act",
                    definition.name
                );
                return self.context.define(id, code, Some(Fault::error(definition.span, message)));
            }
            let instances = &mut self.library.instances;
            instances.results.insert(id, found);
            if std::mem::take(&mut instances.valid[place].1) {
                instances.valid.truncate(place + 1);
            }
        }
    }

    /// Returns an expression's value as one of the guessed type. `found` gathers the types that it really has.
    fn result(&mut self, expr: &Expr, guess: &Ty, found: &mut Ty) -> Option<()> {
        let value = match &expr.kind {
            ExprKind::Call(function, arguments) => {
                let arguments = self.expressions(arguments)?;
                let (id, words, result) = self.prepare_call(*function, &arguments);
                if result == *guess {
                    return self.tail_call(id, &words);
                }
                self.finish_call(id, &words, &result)?
            }
            _ => self.expression(expr)?,
        };
        *found = found.join(&value.ty());
        let words = if found == guess { self.widen(&value, guess) } else { Vec::new() };
        self.give(&words)
    }
}
