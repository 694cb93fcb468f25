//! How many threads the machine can spare: a function of readings and their times, with no clock or sensor of its own.
//!
//! Threads are given up at once and taken back slowly, and the more slowly the sooner they were last lost.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use config::Settings;

use crate::control::Activity;

/// Load counts once it has lasted for this many readings. The lowest priority makes up for shorter bursts.
const SUSTAINED: usize = 3;
/// Cores' worth of load that an idle desktop makes, and the error of the reading for each core.
const BACKGROUND: f64 = 0.35;
const NOISE_A_CORE: f64 = 0.02;
/// With this share of its cores busy, the machine is not idle at all.
const BUSY_SHARE: f64 = 0.45;
/// Load must be this far below the level at which a thread was given up, before it is taken back.
const MARGIN: f64 = 0.15;
const LEAST_CALM: Duration = Duration::from_secs(10);
const MOST_CALM: Duration = Duration::from_secs(320);
/// Losing a thread this soon after taking it doubles the calm that is asked for next time.
const TOO_SOON: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub cores: usize,
    /// The cores' worth of work that other programs did since the last reading.
    pub load: f64,
    pub on_battery: bool,
    /// `None` where there is no desktop to ask.
    pub since_input: Option<Duration>,
}

/// Why no threads are lent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub activity: Activity,
    /// The end of a sentence: "the machine is on battery".
    pub text: String,
}

fn because<T>(activity: Activity, text: impl Into<String>) -> Result<T, Reason> {
    Err(Reason { activity, text: text.into() })
}

#[derive(Default)]
pub struct Policy {
    latest: VecDeque<Reading>,
    /// The cores that are spared. `None` until load has been measured.
    spared: Option<usize>,
    /// Since when more could have been spared, and how many all along.
    calm: Option<(Duration, usize)>,
    raised_at: Option<Duration>,
    /// How often in a row threads were lost too soon.
    setbacks: u32,
}

fn free_cores(cores: usize, load: f64) -> usize {
    if load >= BUSY_SHARE * cores as f64 {
        return 0;
    }
    cores.saturating_sub((load - BACKGROUND - NOISE_A_CORE * cores as f64).ceil() as usize)
}

impl Policy {
    pub fn observe(&mut self, now: Duration, reading: Reading, settings: &Settings) {
        if self.latest.len() == SUSTAINED {
            self.latest.pop_front();
        }
        self.latest.push_back(reading);
        if self.latest.len() < SUSTAINED {
            return;
        }
        let load = self.latest.iter().map(|reading| reading.load).fold(f64::INFINITY, f64::min);
        let is_unplugged = reading.on_battery && !settings.on_battery;
        let free = |load| if is_unplugged { 0 } else { free_cores(reading.cores, load).min(settings.threads) };
        let (free, surely_free) = (free(load), free(load + MARGIN));
        let spared = *self.spared.get_or_insert(free);
        if free < spared {
            if let Some(raised_at) = self.raised_at.take() {
                self.setbacks = if now - raised_at < TOO_SOON { self.setbacks + 1 } else { 0 };
            }
            (self.spared, self.calm) = (Some(free), None);
        } else if surely_free > spared {
            let (since, least) = self.calm.unwrap_or((now, surely_free));
            let least = least.min(surely_free);
            self.calm = Some((since, least));
            if now - since >= LEAST_CALM.saturating_mul(2u32.saturating_pow(self.setbacks)).min(MOST_CALM) {
                (self.spared, self.calm, self.raised_at) = (Some(least), None, Some(now));
            }
        } else {
            self.calm = None;
        }
    }

    /// The threads for other members' jobs, or why there are none.
    pub fn threads(&self, settings: &Settings, minute_of_week: impl FnOnce() -> u16) -> Result<usize, Reason> {
        if let Some(hours) = settings.hours.as_ref().filter(|hours| !hours.contain(minute_of_week())) {
            return because(Activity::OffHours, format!("it is outside its hours, which are {hours}"));
        }
        if settings.always || settings.threads == 0 {
            return Ok(settings.threads);
        }
        let Some((spared, reading)) = self.spared.zip(self.latest.back()) else {
            return because(Activity::Idle, "it is still measuring the machine's load");
        };
        match spared {
            _ if reading.on_battery && !settings.on_battery => {
                because(Activity::OnBattery, "the machine is on battery")
            }
            _ if reading.since_input.is_some_and(|rest| rest < settings.idle_after) => {
                let rest = humantime::format_duration(settings.idle_after);
                let text = format!("the machine is in use; work starts once keyboard and mouse have rested for {rest}");
                because(Activity::InUse, text)
            }
            0 if self.calm.is_some() => {
                because(Activity::InUse, "the machine has only just become free; work starts if it stays so")
            }
            0 => because(Activity::InUse, "other programs are using the processor"),
            _ => Ok(spared.min(settings.threads)),
        }
    }
}
