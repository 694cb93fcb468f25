//! Cancelling another member's job, which any member that could revoke its submitter may do.
//!
//! The cancellation is an entry in the ledger, so it works while the submitter is away. It names the job's run, so that
//! nobody can offer it again once the submitter has resumed the job.

use std::time::Duration;

use super::Job;
use crate::pace::{RETRY, seconds};
use crate::world::World;
use crate::{Refusal, Reply, Statement, Token};

/// Long enough for another member to take over from a keeper that has gone.
const PATIENCE: Duration = seconds(20);

/// A command to cancel the job, which is answered once the ledger here says so, on disk.
#[derive(Debug)]
pub struct Cancellation {
    command: Token,
    deadline: Duration,
    offer_at: Duration,
    flush: Option<Token>,
}

impl Job {
    pub fn cancel_as_sponsor(&mut self, world: &mut World, command: Token) -> Result<(), Refusal> {
        if !world.trust.may_revoke(&world.me, &self.spec.submitter) {
            return Err(Refusal::NotSubmitter);
        } else if self.is_resting() && !self.is_cancelled() {
            return Err(Refusal::Ended);
        }
        let deadline = world.after(PATIENCE);
        self.cancellations.push(Cancellation { command, deadline, offer_at: world.now, flush: None });
        Ok(())
    }

    pub(super) fn pursue_cancellations(&mut self, world: &mut World) {
        for mut pending in std::mem::take(&mut self.cancellations) {
            if pending.flush.is_some() || self.is_cancelled() {
                pending.flush.get_or_insert_with(|| {
                    self.save_now(world);
                    world.flush(self.id)
                });
            } else if self.is_resting() || world.due(pending.deadline) {
                world.reply(pending.command, Err(if self.is_resting() { Refusal::Ended } else { Refusal::NoKeeper }));
                continue;
            } else if world.due(pending.offer_at) {
                pending.offer_at = world.after(RETRY);
                self.state_that(world, Statement::Cancel { run: self.run() });
            }
            self.cancellations.push(pending);
        }
    }

    pub(super) fn cancellation_flushed(&mut self, world: &mut World, token: Token, durable: bool) {
        for pending in self.cancellations.extract_if(.., |pending| pending.flush == Some(token)) {
            world.reply(pending.command, if durable { Ok(Reply::Done) } else { Err(Refusal::NotDurable) });
        }
    }

    /// The submitter has ended the job, which is all that the commands asked for.
    pub(super) fn end_cancellations(&mut self, world: &mut World) {
        self.cancellations.drain(..).for_each(|pending| world.reply(pending.command, Ok(Reply::Done)));
    }
}
