//! Arguments, exit, and stand-ins for the clock and for entropy.

use std::cell::LazyCell;

use super::World;
use super::guest::{Call, Errno, Outcome, record};
use crate::account::Stop;

/// Each look at a clock moves it on by this much, so that a kernel that waits for a time gets there.
const TICK_NANOSECONDS: u64 = 1_000_000;

impl World {
    /// The clocks of real and of monotonic time start where chance has it, and those of CPU time at zero.
    fn clock_start(&self, clock: u64) -> u64 {
        if clock < 2 { self.chance.clock_start } else { 0 }
    }

    pub(super) fn fill_with_entropy(&mut self, bytes: &mut [u8]) {
        LazyCell::force_mut(&mut self.chance).entropy.fill(bytes);
    }
}

pub(super) fn args_sizes_get(call: &mut Call) -> Outcome {
    call.moved += call.world.arguments.len() as u64;
    call.answer_count(0, call.world.arguments.iter().filter(|byte| **byte == 0).count())?;
    call.answer_count(1, call.world.arguments.len())
}

pub(super) fn args_get(call: &mut Call) -> Outcome {
    let arguments = call.world.arguments.clone();
    call.answer(1, &arguments)?;
    let (mut address, mut pointers) = (call.word(1), Vec::new());
    for argument in arguments.split_inclusive(|byte| *byte == 0) {
        pointers.extend((address as u32).to_le_bytes());
        address += argument.len();
    }
    call.answer(0, &pointers)
}

pub(super) fn environ_sizes_get(call: &mut Call) -> Outcome {
    call.answer_count(0, 0)?;
    call.answer_count(1, 0)
}

pub(super) fn exit(call: &mut Call) -> Outcome {
    Err(Stop::Exit(call.word(0) as u32).into())
}

pub(super) fn clock_res_get(call: &mut Call) -> Outcome {
    call.answer_record(1, &[TICK_NANOSECONDS])
}

pub(super) fn clock_time_get(call: &mut Call) -> Outcome {
    call.world.nanoseconds = call.world.nanoseconds.saturating_add(TICK_NANOSECONDS);
    call.answer_record(2, &[call.world.clock_start(call.word(0) as u64).saturating_add(call.world.nanoseconds)])
}

pub(super) fn random_get(call: &mut Call) -> Outcome {
    let (address, length) = (call.word(0), call.word(1));
    call.world.fill_with_entropy(call.memory.at(address, length)?);
    call.moved += 4 * length as u64;
    Ok(())
}

/// Files are always ready, and a sleep moves the clock without waiting.
pub(super) fn poll_oneoff(call: &mut Call) -> Outcome {
    const SUBSCRIPTION_BYTES: usize = 48;
    const MAX_SUBSCRIPTIONS: usize = 4096;
    const CLOCK: u64 = 0;
    if call.word(2) > MAX_SUBSCRIPTIONS {
        return Err(Errno::Invalid.into());
    }
    let now = call.world.nanoseconds;
    let mut events = Vec::new();
    for address in (0..call.word(2)).map(|number| number * SUBSCRIPTION_BYTES) {
        let address = address + call.word(0);
        let (label, kind) = (call.memory.number(address, 8)?, call.memory.number(address + 8, 1)?);
        let (timeout, is_absolute) =
            (call.memory.number(address + 24, 8)?, call.memory.number(address + 40, 2)? & 1 == 1);
        let due = match kind {
            CLOCK if is_absolute => {
                timeout.saturating_sub(call.world.clock_start(call.memory.number(address + 16, 4)?))
            }
            CLOCK => timeout.saturating_add(now),
            _ => now,
        };
        events.push((due.max(now), [label, kind << 16, 1, 0]));
    }
    let first = events.iter().map(|(due, _)| *due).min().ok_or(Errno::Invalid)?;
    call.moved += (events.len() * SUBSCRIPTION_BYTES) as u64;
    events.retain(|(due, _)| *due == first);
    call.world.nanoseconds = first;
    call.answer(1, &events.iter().flat_map(|(_, event)| record(event)).collect::<Vec<_>>())?;
    call.answer_count(3, events.len())
}
