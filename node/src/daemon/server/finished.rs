//! Hands a client a job's result piece by piece, while the job runs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use model::{BucketId, JobId, Meta, Role};

use super::{PROGRESS_PERIOD, Session};
use crate::control::{Finished, Objection};

/// How often a young job is looked at. An old one's results can wait for a whole [`PROGRESS_PERIOD`].
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

/// The live buckets of one job that the client has been told of.
#[derive(Default)]
pub struct Told {
    job: JobId,
    buckets: HashSet<BucketId>,
}

impl Session {
    pub(super) fn finished(&mut self, job: JobId) -> Result<Finished, Objection> {
        if self.told.job != job {
            self.told = Told { job, buckets: HashSet::new() };
        }
        let (start, (_wake, woken)) = (Instant::now(), self.watch(job));
        loop {
            let (status, held) = self.handle.ask(move |host| Ok((host.job(job)?, host.member.held(job))))?;
            if status.state.has_ended() {
                return self.last_finished(job);
            }
            self.pins.clear();
            let (mut told, mut buckets) = (HashSet::new(), Vec::new());
            for (meta, maker) in held.into_iter().filter(|(meta, _)| meta.role == Role::Inert) {
                if !self.told.buckets.contains(&meta.id) {
                    // A bucket that has gone was spent, and its molecules come in a later one.
                    let Some(pin) = self.store.pin(meta.hash) else { continue };
                    self.pins.push(pin);
                    buckets.push((meta.hash, maker));
                }
                told.insert(meta.id);
            }
            self.told.buckets = told;
            if !buckets.is_empty() || start.elapsed() >= PROGRESS_PERIOD {
                return Ok(Finished { status, buckets });
            }
            _ = woken.recv_timeout(Duration::from_millis(status.age_ms / 20).clamp(SHORTEST_PAUSE, PROGRESS_PERIOD));
        }
    }

    fn last_finished(&mut self, job: JobId) -> Result<Finished, Objection> {
        let result = self.result(job, true)?;
        let history = self.handle.ask(move |host| {
            host.recall(job);
            Ok(host.member.history(job).unwrap_or_default())
        })?;
        let makers: HashMap<_, _> = history.iter().map(|step| (step.receipt, step.peer)).collect();
        // A step that was cut short may have left finished molecules in a bucket that is still free.
        let is_new = |meta: &&Meta| matches!(meta.role, Role::Inert | Role::Free) && self.told.buckets.insert(meta.id);
        let with_maker = |meta: &Meta| (meta.hash, makers.get(&meta.id.step).copied());
        Ok(Finished { buckets: result.buckets.iter().filter(is_new).map(with_maker).collect(), status: result.status })
    }
}
