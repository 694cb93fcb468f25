//! One seed: a grid, its jobs and its faults, then calm, then the checks.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use model::{JobOptions, Needs};
use protocol::tiers::FULL_MEMBERS;
use protocol::{Action, Native, Statement};

use super::census::Census;
use super::checker::check;
use super::faults::{Fault, Repair};
use super::grid::{Class, Grid, Lie, Links, index_of};
use super::journal::Journal;
use super::programs::{Library, Workload};
use super::shortages::{self, SETTLING, Wait};
use super::user::{User, Wish};

/// How long, once the faults have stopped, a job may go without a step that is new or newly checked.
const PATIENCE: Duration = Duration::from_secs(600);
/// How long after its end a job may leave anything behind.
const AFTERMATH: Duration = Duration::from_secs(200);
/// The engine's set-up for a few steps, which outweighs a small program's own work.
const SET_UP_WORK: u64 = 30_000;
/// One seed in so many has more machines than a job has full members.
const LARGE_GRIDS: u32 = 40;
const MOST_EVENTS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Setting {
    /// Private grids, and one seed in ten an open grid with liars
    #[default]
    Mixed,
    /// Open grids in which a third of the workers lie, each on its own and from any point in its career
    Liars,
    /// As mixed, with lasting shortages of memory, disk or uplink in every seed, where mixed has them in a fifth
    Shortages,
    /// Messages and records are mangled, and only a panic counts as a failure
    Fuzz,
}

enum Happening {
    Fault(Fault),
    Repair(Repair),
}

pub struct Story {
    pub grid: Grid,
    pub users: Vec<User>,
    /// The latest first.
    agenda: Vec<(Duration, Happening)>,
    /// When the faults stop.
    calm: Duration,
    /// About how long the jobs would take one machine.
    length: Duration,
    /// Machines that never start again once they are down.
    doomed: BTreeSet<usize>,
    setting: Setting,
}

fn seconds(rng: &mut fastrand::Rng, least: f64, most: f64) -> Duration {
    Duration::from_secs_f64(least * (most / least).powf(rng.f64()))
}

fn sometimes(rng: &mut fastrand::Rng, most: f64) -> f64 {
    if rng.u32(..3) == 0 { most * rng.f64() } else { 0.0 }
}

impl Story {
    pub fn new(seed: u64, setting: Setting, library: &mut Library) -> Result<Self> {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let links = Links {
            latency: seconds(rng, 0.0002, 0.15),
            bytes_a_second: None,
            loss: sometimes(rng, 0.25),
            repetition: sometimes(rng, 0.2),
            delay: sometimes(rng, 0.3),
            gossip_loss: if rng.u32(..12) == 0 { 1.0 } else { sometimes(rng, 0.6) },
            mangling: if setting == Setting::Fuzz { 0.2 } else { 0.0 },
            ballast: 0,
            encoded: setting == Setting::Fuzz || rng.u32(..20) == 0,
        };
        let workload = library.choose(rng)?;
        let length = seconds(rng, 0.05, 25.0);
        let mut grid = Grid::new(rng.u64(..), links, length.as_nanos() as f64 / (workload.work + SET_UP_WORK) as f64);
        (grid.journal, grid.hasty) = (Some(Journal::default()), true);
        let calm = (length * 2).max(seconds(rng, 0.3, 40.0));
        let mut story =
            Self { grid, users: Vec::new(), agenda: Vec::new(), calm, length, doomed: BTreeSet::new(), setting };
        let open = setting == Setting::Liars || rng.u32(..10) == 0;
        // Where only a share is checked, the liars are those that never earn a record by a true step.
        let sampled = open && setting != Setting::Liars && rng.u32(..4) == 0;
        story.build_grid(
            rng,
            if !open {
                &[]
            } else if sampled {
                &Lie::CONSTANT
            } else {
                &Lie::ALL
            },
        );
        let verify_all = open && !sampled && setting != Setting::Liars && rng.u32(..4) == 0;
        // Only a trusted replay of every step stands against liars that collude.
        story.grid.collusion = verify_all;
        let careers = story.grid.machines.iter_mut().filter(|_| !sampled);
        careers.for_each(|machine| machine.honest_steps = rng.u32(..40) * rng.u32(..2));
        let checking = JobOptions { verify_all, verify_sample: sampled, ..JobOptions::default() };
        let native = !open && rng.u32(..6) == 0;
        for index in (2..story.grid.machines.len()).filter(|_| native && rng.u32(..4) == 0).collect::<Vec<_>>() {
            if story.grid.machines[index].class != Class::Submitter {
                story.grid.machines[index].native = Native::NoConsent;
                story.grid.lend(index, story.grid.machines[index].threads);
            }
        }
        story.add_job(rng, 0, workload.clone(), &checking, native);
        if rng.u32(..8) == 0 {
            let machine =
                story.grid.machines.iter().rposition(|machine| machine.class == Class::Submitter).unwrap_or(0);
            story.add_job(rng, machine, workload, &checking, false);
        }
        if setting == Setting::Shortages || (setting == Setting::Mixed && rng.u32(..5) == 0) {
            shortages::impose(&mut story.grid, rng, story.users[0].bytes());
        }
        // Each seed has only some kinds of fault, so that no kind always hides another.
        let kinds: Vec<_> = Fault::ALL.into_iter().filter(|_| rng.bool()).collect();
        for _ in 0..rng.u32(..14) {
            let time = if rng.bool() { calm.mul_f64(rng.f64()) } else { calm.mul_f64(rng.f64().powi(4)) };
            if let Some(&fault) = rng.choice(&kinds) {
                story.plan(time, Happening::Fault(fault));
            }
        }
        Ok(story)
    }

    fn build_grid(&mut self, rng: &mut fastrand::Rng, kinds_of_lie: &[Lie]) {
        let open = !kinds_of_lie.is_empty();
        // A few grids have so many privately invited members that some of them are attached too.
        let workers = match rng.u32(..LARGE_GRIDS) {
            0 => FULL_MEMBERS + rng.usize(1..=6),
            _ if open => rng.usize(3..=9),
            _ => rng.usize(1..=6),
        };
        let few_keep = workers > FULL_MEMBERS && rng.u32(..4) > 0;
        self.grid.add(Class::Submitter, rng.u32(..3).saturating_sub(1), 1.0);
        for number in 1..=workers {
            let class = match rng.u32(..10) {
                0..8 if open => Class::Stranger,
                0 => Class::Worker,
                _ if few_keep && number > 3 => Class::Worker,
                1 => Class::Submitter,
                _ => Class::Keeper,
            };
            let lies = open && number % 3 == 0;
            let threads = if number > 1 && !lies && rng.u32(..12) == 0 { 0 } else { 1 + u32::from(rng.u32(..5) == 0) };
            let index = self.grid.add(if lies { Class::Stranger } else { class }, threads, 0.4 + 1.6 * rng.f64());
            self.grid.machines[index].lie = rng.choice(kinds_of_lie).copied().filter(|_| lies);
            // The slowest machines are slow because their owners keep them busy.
            if self.grid.machines[index].speed < 0.8 {
                self.grid.machines[index].processor_percent = (self.grid.machines[index].speed * 60.0) as u8;
            }
            // The submitter and one worker are all that a job needs.
            if number > 1 && class != Class::Submitter && rng.u32(..5) == 0 {
                self.doomed.insert(index);
            }
        }
        for index in 0..=workers {
            if rng.u32(..4) == 0 {
                self.grid.machines[index].clock_rate = 0.5 * 4f64.powf(rng.f64());
                self.grid.census.count("clocks that run fast or slow");
            }
            if index > 0 && rng.u32(..8) == 0 && !self.doomed.contains(&index) {
                self.grid.census.count("late joiners");
                self.plan(self.calm.mul_f64(rng.f64().powi(2)), Happening::Repair(Repair::Start(index)));
            } else {
                self.grid.start(index);
            }
        }
    }

    fn add_job(
        &mut self,
        rng: &mut fastrand::Rng,
        machine: usize,
        workload: Rc<Workload>,
        checking: &JobOptions,
        native: bool,
    ) {
        let options = JobOptions {
            priority: 0,
            seed: rng.u64(..),
            keep_going: workload.keep_going,
            max_reactions: (rng.u32(..25) == 0).then(|| rng.u64(..30)),
            timeout_ms: (rng.u32(..25) == 0).then(|| self.length.mul_f64(rng.f64()).as_millis() as u64),
            open: !workload.injections.is_empty(),
            redundancy: if rng.u32(..10) == 0 { rng.u32(2..=3) } else { 0 },
            verify_sample: checking.verify_sample,
            verify_all: checking.verify_all || (rng.u32(..30) == 0 && !native),
            bucket_molecules: rng.choice([Some(1), Some(1), Some(2), Some(5), None]).flatten(),
            stream: rng.u32(..4) == 0,
            needs: Needs { platform: native.then(model::platform), ..Needs::default() },
        };
        let mut user = User::new(&mut self.grid, machine, workload.clone(), options, rng.u32(1..5));
        user.wishes[0].0 = self.grid.network.links.latency * rng.u32(..4);
        let mut wishes: Vec<_> = (0..workload.injections.len()).map(Wish::Inject).collect();
        wishes.extend((!wishes.is_empty()).then_some(Wish::Close));
        if rng.u32(..10) == 0 {
            let place = rng.usize(..=wishes.len());
            wishes.splice(place..place, [Wish::Cancel, Wish::Resume]);
        }
        wishes.splice(..0, rng.bool().then_some(Wish::HandOver));
        let mut times: Vec<_> = wishes.iter().map(|_| self.calm.mul_f64(rng.f64().powi(2))).collect();
        times.sort_unstable();
        user.wishes.extend(times.into_iter().zip(wishes));
        self.users.push(user);
    }

    fn plan(&mut self, time: Duration, happening: Happening) {
        let time = time.min(self.calm.max(self.grid.now));
        self.agenda.insert(self.agenda.partition_point(|(later, _)| *later > time), (time, happening));
    }

    pub fn run(&mut self) -> Result<()> {
        let (mut progress, mut moved_at, mut wait) = ((0, 0), Duration::ZERO, None);
        while !self.users.iter().all(|user| user.result.is_some()) {
            let fuzzed_enough = self.setting == Setting::Fuzz
                && (self.grid.now > self.calm * 2 || self.grid.census.events > MOST_EVENTS / 10);
            if fuzzed_enough {
                return Ok(());
            }
            let now = self.progress();
            if std::mem::replace(&mut progress, now) != now {
                (moved_at, wait) = (self.grid.now, None);
            }
            let still = self.grid.now.saturating_sub(moved_at.max(self.calm));
            if still >= SETTLING && shortages::any_is_left(&self.grid) {
                let wait = wait.get_or_insert_with(|| Wait::begin(&self.grid));
                if wait.is_measured(&self.grid) {
                    wait.check(&self.grid, &self.users).map_err(|broken| anyhow!("{broken}: {}", self.describe()))?;
                    self.grid.census.count("waits with a true reason");
                    shortages::lift(&mut self.grid);
                    moved_at = self.grid.now;
                }
            } else {
                ensure!(still < PATIENCE, "the job is stuck long after the faults stopped: {}", self.describe());
            }
            self.proceed()?;
        }
        if self.setting == Setting::Fuzz {
            return Ok(());
        }
        self.check_results()?;
        self.calm = self.calm.min(self.grid.now);
        self.agenda.retain(|(_, happening)| matches!(happening, Happening::Repair(_)));
        self.agenda.iter_mut().for_each(|(time, _)| *time = self.calm);
        let deadline = self.grid.now + AFTERMATH;
        while let Some(index) = self.untidy_machine() {
            ensure!(
                self.grid.now < deadline,
                "machine {index} still has a part of a job that has ended: {}",
                self.describe()
            );
            self.users.iter().for_each(|user| user.cancel_orphans(&mut self.grid));
            self.proceed()?;
        }
        Ok(())
    }

    fn progress(&self) -> (usize, u64) {
        self.grid.journal.as_ref().map_or((0, 0), |journal| (journal.logs.len(), journal.upheld))
    }

    fn proceed(&mut self) -> Result<()> {
        ensure!(self.grid.census.events < MOST_EVENTS, "the members never stop talking: {}", self.describe());
        let now = self.grid.now;
        let wishes = self.users.iter().filter_map(|user| Some(user.wishes.front()?.0));
        let times =
            wishes.chain(self.agenda.last().map(|&(time, _)| time)).chain([self.calm]).filter(|&time| time > now);
        let overdue = self.agenda.last().is_some_and(|&(time, _)| time <= now);
        self.grid.run_until(if overdue { now } else { times.fold(now + Duration::from_secs(1), Duration::min) });
        if self.grid.now >= self.calm {
            let links = &mut self.grid.network.links;
            // Gossip may stay lost for good: no job depends on it.
            (links.loss, links.delay, self.grid.hasty) = (0.0, 0.0, false);
            self.grid
                .machines
                .iter_mut()
                .for_each(|machine| (machine.crash_after, machine.flushes_left) = (None, None));
        }
        while let Some((_, happening)) = self.agenda.pop_if(|(time, _)| *time <= self.grid.now) {
            match happening {
                Happening::Fault(fault) => {
                    let lasting = seconds(&mut self.grid.rng, 0.05, 40.0);
                    for repair in fault.strike(&mut self.grid, lasting) {
                        let time = self.grid.now + lasting.mul_f64(0.5 + self.grid.rng.f64());
                        self.plan(time, Happening::Repair(repair));
                    }
                }
                Happening::Repair(Repair::Start(index)) if self.doomed.contains(&index) => {
                    self.grid.census.count("machines gone for good")
                }
                Happening::Repair(repair) => repair.make(&mut self.grid),
            }
        }
        for index in std::mem::take(&mut self.grid.fallen) {
            let time = self.grid.now + seconds(&mut self.grid.rng, 0.05, 20.0);
            self.plan(time, Happening::Repair(Repair::Start(index)));
        }
        let heard = self.listen();
        if self.setting == Setting::Fuzz { Ok(()) } else { heard }
    }

    fn listen(&mut self) -> Result<()> {
        for (_, action) in std::mem::take(&mut self.grid.told) {
            match action {
                Action::Reply { token, reply } => {
                    self.users.iter_mut().try_for_each(|user| user.hear(&mut self.grid, token, &reply))?
                }
                Action::Banned(peer) => {
                    let lied = self.grid.machines.iter().any(|machine| machine.id == peer && machine.lie.is_some());
                    ensure!(lied, "an honest member was banned");
                }
                _ => {}
            }
        }
        self.users.iter_mut().try_for_each(|user| user.act(&mut self.grid))
    }

    fn check_results(&mut self) -> Result<()> {
        let Grid { journal: Some(journal), census, machines, .. } = &mut self.grid else { return Ok(()) };
        for user in &self.users {
            let (state, buckets) = user.result.as_ref().context("no result")?;
            let endings = || journal.endings.iter().filter(|ending| ending.job == user.job);
            let last = endings().rfind(|ending| ending.state == *state && ending.buckets == *buckets);
            let last = last.context("the result is none that was ever sealed")?;
            for ending in endings() {
                let mut counted = Census::default();
                check(journal, &user.workload, &user.spec, ending, &user.injected, &mut counted)?;
                if ending == last {
                    census.merge(&counted);
                }
            }
            for entry in journal.entries_to(last.position).unwrap_or_default() {
                match entry.statement() {
                    Statement::Step(report) => {
                        let delegate = report.delegate.map(|delegate| &machines[index_of(&delegate.worker)]);
                        delegate.inspect(|worker| {
                            census.count(if worker.class == Class::Stranger {
                                "steps of strangers"
                            } else {
                                "steps of attached members"
                            })
                        });
                        census.add("captures, optimistic", report.traffic.optimistic);
                        census.add("captures, pessimistic", report.traffic.pessimistic);
                        census.add("captures aborted", report.traffic.aborted);
                    }
                    Statement::Banned(_) => census.count("liars banned before their step counted"),
                    Statement::Checkpoint(_) => census.count("checkpoints"),
                    Statement::Refuted { .. } if user.spec.options.needs.is_native() => {
                        census.count("native steps struck")
                    }
                    Statement::Refuted { ban, .. } => {
                        census.count(if *ban { "liars banned" } else { "receipts struck without a ban" })
                    }
                    _ => {}
                }
            }
            let status = machines[user.machine].member.as_ref().and_then(|member| member.status(user.job));
            census.add("changes of term", status.map_or(0, |status| status.term.saturating_sub(1)));
        }
        Ok(())
    }

    /// A machine that still works on a job that has ended, or keeps blobs for one that it did not submit.
    fn untidy_machine(&self) -> Option<usize> {
        let honest = |index: &usize| self.grid.machines[*index].lie.is_none() && self.grid.is_up(*index);
        let strays =
            |index: usize, job| !self.users.iter().any(|user| user.machine == index && user.has_submitted(job));
        let untidy = |index: &usize| {
            let machine = &self.grid.machines[*index];
            !machine.is_quiet() || machine.disk.blobs.keys().any(|&(job, _)| strays(*index, job))
        };
        (0..self.grid.machines.len()).filter(honest).find(untidy).or(self.agenda.first().map(|_| 0))
    }

    pub fn describe(&self) -> String {
        let mut text = format!(
            "{} at {:.1} s, calm from {:.1} s",
            self.users[0].workload.name,
            self.grid.now.as_secs_f64(),
            self.calm.as_secs_f64()
        );
        for (index, machine) in self.grid.machines.iter().enumerate() {
            text += &format!(
                "\n  #{index} {:?} {:?}, threads {}, {:?}, memory {:?}, disk {:?}",
                machine.id, machine.class, machine.threads, machine.lie, machine.memory, machine.disk.budget
            );
            for job in machine.member.iter().flat_map(|member| member.jobs()) {
                let (id, state, keeper, term, steps) = (job.id, job.state, job.keeper, job.term, job.tally.steps);
                text += &format!(
                    "\n     {id:?} {state}, keeper {keeper:?} in term {term}, {steps} steps, {} of {} buckets free, {} checks due, {:?}",
                    job.free_buckets, job.buckets, job.checks_due, job.obstacles
                );
            }
        }
        text
    }
}
