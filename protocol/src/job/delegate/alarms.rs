//! When each delegated step next needs a look, so that one step's deadline does not cost a look at all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::TaskId;
use crate::world::World;

/// Each step has one alarm at most, for the earliest of its deadlines. The look that follows sets the next.
#[derive(Debug, Default)]
pub struct Alarms {
    times: BTreeMap<TaskId, Duration>,
    queue: BTreeSet<(Duration, TaskId)>,
}

impl Alarms {
    /// Has the step looked at by then.
    pub fn set(&mut self, step: TaskId, time: Duration) {
        if self.times.get(&step).is_none_or(|&sooner| time < sooner) {
            self.clear(step);
            self.times.insert(step, time);
            self.queue.insert((time, step));
        }
    }

    pub fn clear(&mut self, step: TaskId) {
        if let Some(time) = self.times.remove(&step) {
            self.queue.remove(&(time, step));
        }
    }

    pub fn next(&self) -> Option<Duration> {
        self.queue.first().map(|&(time, _)| time)
    }

    /// Clears the alarms whose time has come, and returns their steps.
    pub fn ring(&mut self, now: Duration) -> Vec<TaskId> {
        let steps: Vec<_> = self.queue.iter().take_while(|&&(time, _)| time <= now).map(|&(_, step)| step).collect();
        steps.iter().for_each(|&step| self.clear(step));
        steps
    }

    /// Whether the time has come. If not, the step will be looked at when it does.
    pub fn due(&mut self, world: &mut World, step: TaskId, time: Duration) -> bool {
        let is_due = world.due(time);
        if !is_due {
            self.set(step, time);
        }
        is_due
    }

    /// A time that far ahead, at which the step will be looked at.
    pub fn after(&mut self, world: &mut World, step: TaskId, wait: Duration) -> Duration {
        self.due(world, step, world.now + wait);
        world.now + wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::seconds;

    #[test]
    fn a_step_rings_once_and_at_its_earliest_deadline() {
        let mut alarms = Alarms::default();
        for (step, time) in [(1, 9), (1, 4), (1, 6), (2, 5), (3, 2)] {
            alarms.set(step, seconds(time));
        }
        alarms.clear(3);
        assert_eq!((alarms.ring(seconds(3)), alarms.next()), (vec![], Some(seconds(4))));
        assert_eq!(alarms.ring(seconds(4)), [1]);
        assert_eq!((alarms.ring(seconds(60)), alarms.next()), (vec![2], None));
    }
}
