//! Hands an inert sub-solution to the next phase while most of its buckets stay where they are.
//!
//! One symbol, the token, stands for the molecules of those buckets. One reaction is tried. It counts only if its rule
//! never looks at the rest of the solution, and the buckets then belong wherever the token has gone.

use language::value::{Value, with_stack};
use model::{Home, Receipt, Role, Step};

use super::layout::Layout;
use super::shared::{Shared, pick};
use super::{Input, Measures, Outcome, Outputs, Pace, Reacted, Supervisor, Worker, hole};
use crate::{Batch, Reaction, Trouble, VERSION};

/// No program can write this symbol.
fn token() -> Value {
    Value::symbol("…")
}

fn holds_token(value: &Value) -> bool {
    match value {
        Value::Tuple(fields) => with_stack(|| fields.iter().any(holds_token)),
        Value::Solution(solution) => with_stack(|| solution.molecules().iter().any(|molecule| holds_token(&molecule))),
        Value::List(elements) if elements.contents().depth > 0 => {
            with_stack(|| elements.iter().any(|element| holds_token(&element)))
        }
        Value::Symbol(_) => *value == token(),
        _ => false,
    }
}

impl Worker {
    pub(super) fn hand_on(
        &self,
        step: Step,
        shared: &Shared,
        spent: &[Input],
        supervisor: &mut dyn Supervisor,
    ) -> Result<Outcome, Trouble> {
        let (placeholder, others) = spent.split_first().ok_or_else(|| Trouble::damaged("a hand-on spends nothing"))?;
        let (mut inside, mut beside) = (Batch::from_iter([token()]), Batch::default());
        for input in others {
            let batch = if input.meta.solution == step.solution { &mut beside } else { &mut inside };
            batch.append(self.decode(input)?);
        }
        let placeholder = self.decode(placeholder)?;
        let carrier = hole::fill(&placeholder, inside, true)?;

        let mut react = |reactions| {
            let options = crate::Options { log: true, keep_going: false, ..self.options.clone() };
            let mut reactor = crate::Reactor::new(&self.machine, step.seed, options);
            [shared.batch(), beside.clone(), carrier.clone()].into_iter().for_each(|batch| reactor.add(batch));
            let stop = Pace::for_reactions(reactions, self.slice).drive(&mut reactor, &mut |_| false, supervisor)?;
            Ok((shared.is_changed_in(&mut reactor), Reacted::new(reactor, stop)))
        };
        let (mut changed, mut reacted) = react(1)?;
        let handed_on = matches!(&reacted.log[..], [reaction] if self.is_blind(reaction, &hole::path(&placeholder)));
        if !handed_on {
            (changed, reacted) = react(0)?;
        }

        self.check_room_to_encode(&reacted)?;
        let mut outputs = Outputs::new(&self.job.analysis, &step);
        let mut layout = Layout::after_step(&mut outputs, &step.plan, Measures::unknown());
        reacted.pending.append(reacted.searched);
        let carried_to = layout.place_with_token(Home::Own, (!changed).then_some(shared), reacted.pending, !handed_on);
        let receipt =
            Receipt { engine: VERSION, step, made: outputs.made, carried_to, tally: reacted.tally, failure: None };
        let log = if self.options.log { reacted.log } else { Vec::new() };
        Ok(Outcome { receipt, blobs: outputs.blobs, log })
    }

    /// Whether the reaction took the token, and took it as part of a rest that it did not look at.
    fn is_blind(&self, reaction: &Reaction, hole: &[usize]) -> bool {
        let rest = self.job.analysis.blind_rests.get(reaction.rule).and_then(Option::as_ref);
        rest.is_some_and(|rest| rest.path == hole && reaction.consumed.get(rest.reactant).is_some_and(holds_token))
    }

    /// The log of a hand-on as it would read had the carried buckets been there.
    pub fn log_with_carried(&self, mut log: Vec<Reaction>, carried: &[Input]) -> Result<Vec<Reaction>, Trouble> {
        let mut molecules = Vec::new();
        for input in carried {
            molecules.extend(self.decode(input)?.iter());
        }
        for side in log.iter_mut().flat_map(|reaction| [&mut reaction.consumed, &mut reaction.produced]) {
            *side = side.iter().flat_map(|molecule| without_token(molecule, &molecules)).collect();
        }
        Ok(log)
    }
}

fn without_token(value: &Value, carried: &[Value]) -> Vec<Value> {
    let again = |part: Value| with_stack(|| without_token(&part, carried));
    match value {
        _ if !holds_token(value) => vec![value.clone()],
        Value::Tuple(fields) => vec![Value::tuple(fields.iter().cloned().flat_map(again))],
        Value::Solution(inner) => {
            let molecules: Batch = inner.molecules().iter().flat_map(again).collect();
            vec![Value::Solution(molecules.into_solution(inner.is_inert()))]
        }
        _ => carried.to_vec(),
    }
}

impl Layout<'_, '_> {
    /// Lays out a solution, giving each solution on the way to the token buckets of its own. Says where the token is.
    fn place_with_token(&mut self, home: Home, read: Option<&Shared>, molecules: Batch, refused: bool) -> Option<Home> {
        let holders: Vec<_> = molecules.iter().map(|molecule| holds_token(&molecule)).collect();
        let (others, holder) = pick(molecules, &holders);
        let parts = self.take_shared(home, read, Batch::default(), others);
        self.place(home, &parts.shared, parts.searched, parts.pending, false);
        let holder = holder.iter().next()?;
        let Some((placeholder, inner)) = hole::cut(&holder, holds_token) else { return Some(home) };
        // A placeholder that has been through a round is folded the plain way.
        let place = self.outputs.add(home, Role::Placeholder, &placeholder, |made| made.rounds = refused.into());
        self.place_with_token(Home::Inside(place), None, Batch::from_solution(&inner), false)
    }
}
