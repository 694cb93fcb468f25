//! What this node tells other members about itself.

use std::env::consts::{ARCH, OS};
use std::num::NonZero;

use model::trust::Rights;

use super::Host;
use crate::control::{Activity, Machine, Presence};
use crate::guest;

fn this_machine() -> Machine {
    Machine {
        cores: std::thread::available_parallelism().map_or(1, NonZero::get) as u32,
        memory: guest::total_memory(),
        platform: format!("{OS}-{ARCH}"),
        version: env!("CARGO_PKG_VERSION").into(),
    }
}

impl Host {
    pub(super) fn report_presence(&mut self) {
        let machine = self.network.presence().map_or_else(this_machine, |presence| presence.machine.clone());
        let standing = self.network.gate.lock().standing(&self.home.key.id());
        let may_work = standing.is_ok_and(|standing| standing.rights.contains(Rights::WORK));
        let activity = match &self.allowance.reason {
            _ if !self.steps.jobs_at_work().is_empty() => Activity::Working,
            _ if self.home.choices.lock().paused => Activity::Paused,
            _ if !may_work || self.allowance.own_threads == 0 => Activity::NotLending,
            Some(reason) => reason.activity,
            None => Activity::Idle,
        };
        self.network.set_presence(Presence { activity, machine });
    }
}
