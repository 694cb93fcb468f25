//! The asking side: takes attempts through their phases.

use std::time::Duration;

use model::{PeerId, RuleId};

use super::attempt::{Attempt, Pending, Phase};
use super::{Ask, AttemptId, Capture, Mode, Output, Refusal, Request, Response, Standing, Verdict, Want};

impl Capture {
    /// Starts an attempt, which ends in [`Output::Captured`] or [`Output::Aborted`], at once if no other peer is asked.
    /// The buckets must be live in this peer's view.
    pub fn begin(&mut self, now: Duration, rule: RuleId, wants: Vec<Want>) -> AttemptId {
        let id = self.next_attempt;
        self.next_attempt.0 += 1;
        let mode = self.strategy.begin(rule, wants.len());
        self.attempts.insert(id, Attempt::new(rule, mode, self.completed_steps, wants));
        self.advance(now, id);
        id
    }

    /// Takes in a holder's answer. One that is late, repeated or unasked for changes nothing.
    pub fn on_response(&mut self, now: Duration, from: PeerId, response: &Response) {
        let Some(attempt) = self.attempts.get_mut(&response.attempt) else { return };
        let Some(&pending) = attempt.pending.get(&response.serial).filter(|pending| pending.holder == from) else {
            return;
        };
        attempt.pending.remove(&response.serial);
        self.strategy.hear(attempt.rule, response.rate);
        self.strategy.measure_round_trip(now.saturating_sub(pending.sent));
        self.accept(now, response.attempt, from, &response.verdict);
        self.advance(now, response.attempt);
    }

    /// Reports that a request could not be delivered, which saves waiting for its time-out.
    pub fn on_failure(&mut self, now: Duration, to: PeerId, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if attempt.phase != Phase::Working && attempt.pending.values().any(|pending| pending.holder == to) {
            attempt.pass_over_all(to);
            self.advance(now, id);
        }
    }

    /// Ends an attempt whose buckets were consumed.
    pub fn react(&mut self, now: Duration, id: AttemptId) {
        self.completed_steps += u64::from(self.attempts.contains_key(&id));
        self.end(now, id, &Ask::Reaction);
    }

    /// Ends an attempt, captured or not, and releases its buckets.
    pub fn give_up(&mut self, now: Duration, id: AttemptId) {
        self.end(now, id, &Ask::GiveUp);
    }

    pub(super) fn tick_attempts(&mut self, now: Duration) {
        let mut due = Vec::new();
        for (id, attempt) in &mut self.attempts {
            if attempt.deadline().is_none_or(|deadline| now < deadline) {
                continue;
            }
            if attempt.phase == Phase::Working {
                attempt.renew_at = Some(now + self.settings.renewal_period());
                attempt.ask_again();
            }
            while let Some(silent) = attempt.pending.values().find(|pending| pending.overdue <= now) {
                attempt.pass_over_all(silent.holder);
            }
            due.push(*id);
        }
        for id in due {
            self.advance(now, id);
        }
    }

    /// Asks whoever is still to be asked, and moves on while no answer is awaited.
    fn advance(&mut self, now: Duration, id: AttemptId) {
        while let Some(attempt) = self.attempts.get_mut(&id) {
            let phase = attempt.phase;
            let mut groups = attempt.take_unasked();
            // Own buckets come first: a refusal here saves every message.
            if let Some(own) = groups.remove(&self.me) {
                self.ask(now, id, self.me, phase.ask(own));
            }
            for (holder, buckets) in groups {
                self.ask(now, id, holder, phase.ask(buckets));
            }
            let Some(attempt) = self.attempts.get_mut(&id) else { return };
            if phase == Phase::Working || !attempt.pending.is_empty() {
                return;
            }
            attempt.phase = phase.next();
            if attempt.phase == Phase::Working {
                return self.captured(now, id);
            }
            attempt.ask_again();
        }
    }

    fn ask(&mut self, now: Duration, id: AttemptId, holder: PeerId, ask: Ask) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let serial = attempt.next_serial;
        attempt.next_serial = serial.wrapping_add(1);
        attempt.involved.insert(holder);
        if holder != self.me {
            attempt.pending.insert(serial, Pending { holder, sent: now, overdue: now + self.settings.answer_timeout });
        }
        let (rule, steps) = (attempt.rule, attempt.steps);
        let request = Request { attempt: id, serial, rule, rate: self.strategy.own_rate(rule), steps, ask };
        if let Some(verdict) = self.send(now, holder, request) {
            self.accept(now, id, holder, &verdict);
        }
    }

    /// Queues a request, or answers it on the spot if this peer is the holder.
    fn send(&mut self, now: Duration, to: PeerId, request: Request) -> Option<Verdict> {
        if to == self.me {
            return self.holder.serve(now, to, &request, &|_| Standing::Live);
        }
        self.counters.messages += 1;
        self.outputs.push_back(Output::Send { to, request });
        None
    }

    fn accept(&mut self, now: Duration, id: AttemptId, holder: PeerId, verdict: &Verdict) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        match (verdict, attempt.phase) {
            (Verdict::Granted { .. }, Phase::Working) => {}
            (Verdict::Granted { absent }, _) => absent.iter().for_each(|bucket| attempt.pass_over(holder, *bucket)),
            (Verdict::Refused(_), Phase::Working) => {
                attempt.involved.remove(&holder);
                attempt.lose(holder);
                self.outputs.push_back(Output::Lost { attempt: id });
            }
            (Verdict::Refused(refusal), _) => {
                attempt.involved.remove(&holder);
                self.abort(now, id, refusal.clone());
            }
        }
    }

    fn captured(&mut self, now: Duration, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.renew_at = Some(now + self.settings.renewal_period());
        match attempt.mode {
            Mode::Optimistic => self.counters.optimistic += 1,
            Mode::Pessimistic => self.counters.pessimistic += 1,
        }
        self.strategy.succeeded(attempt.rule);
        self.outputs.push_back(Output::Captured { attempt: id, mode: attempt.mode });
    }

    fn abort(&mut self, now: Duration, id: AttemptId, refusal: Refusal) {
        let Some(attempt) = self.attempts.get(&id) else { return };
        self.counters.aborted += 1;
        self.strategy.failed(now, attempt.rule, attempt.mode);
        self.give_up(now, id);
        self.outputs.push_back(Output::Aborted { attempt: id, refusal });
    }

    fn end(&mut self, now: Duration, id: AttemptId, ask: &Ask) {
        let Some(Attempt { rule, steps, next_serial: serial, involved, .. }) = self.attempts.remove(&id) else {
            return;
        };
        let rate = self.strategy.own_rate(rule);
        for holder in involved {
            self.send(now, holder, Request { attempt: id, serial, rule, rate, steps, ask: ask.clone() });
        }
    }
}
