//! Shortages of memory, disk and uplink that do not heal, and what is promised while they last: the job gets on, or
//! its submitter is told the true reason for the wait, and next to nothing is sent.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use protocol::tiers::FULL_MEMBERS;
use protocol::{Native, Obstacle};

use super::grid::{Class, Grid, Machine};
use super::user::User;

/// A job that has stood still for this long is waiting. Its traffic is then measured for as long again.
pub const SETTLING: Duration = Duration::from_secs(200);
const LONGEST_WATCH: Duration = Duration::from_secs(3600);
/// The most that a machine may send each second meanwhile, of which seals take most.
const QUIET_BYTES: u64 = 12_000;
/// The same for each machine of a larger grid, since every one hears the seals and tries again now and then.
const QUIET_BYTES_EACH: u64 = 2_000;
/// The most steps that a machine may try in each such time.
const QUIET_STEPS: u64 = 12;

fn quiet_bytes(grid: &Grid) -> u64 {
    QUIET_BYTES.max(QUIET_BYTES_EACH * grid.machines.len() as u64) * grid.workloads.len() as u64
}

/// Gives some machines limits that are near to what a job whose first buckets have `bytes` will need.
pub fn impose(grid: &mut Grid, rng: &mut fastrand::Rng, bytes: u64) {
    let kinds = rng.u8(1..8);
    let near = |rng: &mut fastrand::Rng, least: f64, most: f64| (least * (most / least).powf(rng.f64())) as u64;
    // Messages are then weighed, so that the traffic of a wait can be measured.
    grid.network.links.bytes_a_second = Some(1 << 30);
    grid.network.links.ballast = if kinds & 4 != 0 { near(rng, 2e4, 4e5) } else { 0 };
    let share = 0.4 + rng.f64();
    for index in 0..grid.machines.len() {
        let machine = &mut grid.machines[index];
        if kinds & 1 != 0 && rng.f64() < share {
            machine.memory = Some(near(rng, 30.0, 3000.0));
            grid.census.count("machines short of memory for good");
        }
        if kinds & 2 != 0 && rng.f64() < share / if machine.class == Class::Submitter { 2.0 } else { 1.0 } {
            // A submitter that cannot store its own jobs is refused at once, which is no wait.
            let least = if machine.class == Class::Submitter { bytes * 2 } else { bytes / 4 };
            machine.disk.budget = Some(least + near(rng, 20.0, 4000.0));
            grid.census.count("machines short of disk for good");
        }
        if kinds & 4 != 0 && rng.f64() < share {
            // A link that seals alone can fill leaves a job no way to get on.
            grid.network.ports[index].uplink = Some(near(rng, 32e3, 3e5).max(quiet_bytes(grid)));
            grid.census.count("machines with a slow uplink for good");
        }
        grid.lend(index, grid.machines[index].threads);
    }
}

/// The owners raise their settings. Slow links stay slow.
pub fn lift(grid: &mut Grid) {
    for index in 0..grid.machines.len() {
        (grid.machines[index].memory, grid.machines[index].disk.budget) = (None, None);
        grid.lend(index, grid.machines[index].threads);
    }
}

pub fn any_is_left(grid: &Grid) -> bool {
    grid.machines.iter().any(|machine| machine.memory.is_some() || machine.disk.budget.is_some())
}

/// The counts at the start of a wait.
pub struct Wait {
    since: Duration,
    sent: Vec<u64>,
    steps: u64,
}

fn steps_tried(grid: &Grid) -> u64 {
    grid.census.get("steps begun") + grid.census.get("steps replayed")
}

impl Wait {
    pub fn begin(grid: &Grid) -> Self {
        let sent = grid.network.ports.iter().map(|port| port.sent_bytes).collect();
        Self { since: grid.now, sent, steps: steps_tried(grid) }
    }

    /// The first machine that has sent too much since the wait began, and its bytes a second.
    fn loudest(&self, grid: &Grid) -> Option<(usize, u64)> {
        let quiet = quiet_bytes(grid);
        let sent = grid.network.ports.iter().zip(&self.sent).map(|(port, before)| port.sent_bytes - before);
        sent.map(|bytes| bytes / (grid.now - self.since).as_secs()).enumerate().find(|&(_, rate)| rate > quiet)
    }

    /// Whether the wait can be judged. One try at a step with large inputs can outweigh a short time, so the mean is
    /// then taken over a longer one.
    pub fn is_measured(&self, grid: &Grid) -> bool {
        grid.now >= self.since + SETTLING && (self.loudest(grid).is_none() || grid.now >= self.since + LONGEST_WATCH)
    }

    /// Checks a wait through which no job has moved.
    pub fn check(&self, grid: &Grid, users: &[User]) -> Result<()> {
        if let Some((index, rate)) = self.loudest(grid) {
            bail!("machine {index} sends {rate} bytes a second while the job waits");
        }
        let (jobs, spans) = (grid.workloads.len() as u64, (grid.now - self.since).as_secs() / SETTLING.as_secs());
        let steps = steps_tried(grid) - self.steps;
        ensure!(
            steps <= QUIET_STEPS * spans * jobs * grid.machines.len() as u64,
            "{steps} steps are tried while the job waits"
        );
        users.iter().filter(|user| user.result.is_none()).try_for_each(|user| check_reason(grid, user))
    }
}

fn check_reason(grid: &Grid, user: &User) -> Result<()> {
    let submitter = &grid.machines[user.machine];
    let Some(status) = submitter.member.as_ref().and_then(|member| member.status(user.job)) else {
        ensure!(submitter.disk.budget.is_some(), "a job is refused by a submitter that has room");
        return Ok(());
    };
    if user.is_refused {
        return Ok(());
    }
    ensure!(!status.obstacles.is_empty(), "the job waits, and its submitter is told no reason");
    for (index, machine) in grid.machines.iter().enumerate() {
        let is_true = match status.obstacles.get(&machine.id) {
            Some(Obstacle::OutOfMemory(_)) => machine.memory.is_some(),
            // A disk that was full for a while is found to have room when its machine next takes a step.
            Some(Obstacle::DiskFull(budget)) => *budget == machine.disk.budget,
            Some(Obstacle::NoConsent) => machine.native == Native::NoConsent,
            Some(Obstacle::OfWorkers(theirs)) => grid.machines.iter().any(|worker| match **theirs {
                Obstacle::OutOfMemory(bytes) => worker.memory == Some(bytes),
                Obstacle::DiskFull(budget) => worker.disk.budget == budget,
                _ => worker.native == Native::NoConsent,
            }),
            Some(Obstacle::Fetching(_)) => machine.transfers.are_under_way(),
            Some(_) => false,
            None => true,
        };
        ensure!(is_true, "the submitter is told of machine {index} that {}", status.obstacles[&machine.id]);
    }
    let is_ample = |machine: &Machine| machine.memory.is_none() && machine.disk.budget.is_none();
    let could_do_all = |machine: &Machine| {
        machine.member.is_some() && machine.threads > 0 && machine.native == Native::Allowed && is_ample(machine)
    };
    // Attached workers need a member that has room for their data too, and any step may need a member to check it.
    let has_one_tier =
        grid.machines.len() <= FULL_MEMBERS && grid.machines.iter().all(|it| it.class != Class::Stranger);
    let can_check = !user.spec.options.verify_all && has_one_tier;
    let is_needless = can_check && submitter.disk.budget.is_none() && grid.machines.iter().any(could_do_all);
    ensure!(!is_needless, "the job waits, although one worker and the submitter have all that it needs");
    Ok(())
}
