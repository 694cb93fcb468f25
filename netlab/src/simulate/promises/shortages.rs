//! What a submitter is promised when no member fits a job, or the disks are full.

use model::Needs;
use protocol::{Command, Native, Obstacle};

use super::*;

impl Lab {
    fn change(&mut self, index: usize, change: impl FnOnce(&mut crate::simulate::grid::Machine)) {
        change(&mut self.grid.machines[index]);
        self.grid.lend(index, self.grid.machines[index].threads);
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        self.status(0, 0).obstacles.into_values().collect()
    }
}

fn needing(needs: Needs) -> JobOptions {
    JobOptions { needs, ..JobOptions::default() }
}

#[test]
fn a_native_job_waits_for_consent_and_never_reaches_a_stranger() {
    let mut lab = Lab::new(0, 1);
    let stranger = lab.grid.add(Class::Stranger, 1, 1.0);
    lab.grid.start(stranger);
    lab.change(2, |worker| worker.native = Native::NoConsent);
    lab.submit(0, 20, needing(Needs { platform: Some(model::platform()), ..Needs::default() }));
    lab.pass(60.0);
    assert_eq!((lab.obstacles(), lab.grid.census.get("steps begun")), (vec![Obstacle::NoConsent], 0));
    lab.change(2, |worker| worker.native = Native::Allowed);
    lab.pass(5.0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
    assert!(lab.grid.machines[stranger].member.as_ref().unwrap().jobs().is_empty());
}

#[test]
fn the_submitter_is_told_which_need_no_member_meets() {
    let cases = [
        (Needs { platform: Some("plan9-mips".into()), ..Needs::default() }, Obstacle::Platform(model::platform())),
        (Needs { memory: Some(1 << 31), ..Needs::default() }, Obstacle::TooLittleMemory(1 << 30)),
        (Needs { cores: 2, ..Needs::default() }, Obstacle::TooFewCores(1)),
    ];
    for (needs, obstacle) in cases {
        let mut lab = Lab::new(0, 1);
        lab.change(2, |worker| worker.memory = Some(1 << 30));
        lab.submit(0, 20, needing(needs));
        lab.pass(5.0);
        assert_eq!((lab.obstacles(), lab.grid.census.get("steps begun")), (vec![obstacle], 0));
    }
}

#[test]
fn a_machine_runs_only_as_many_calls_as_its_cores_and_memory_allow() {
    let cases = [(Needs { cores: 3, ..Needs::default() }, 2), (Needs { memory: Some(1 << 28), ..Needs::default() }, 4)];
    for (needs, side_by_side) in cases {
        let mut lab = Lab::new(0, 1);
        lab.change(2, |worker| (worker.threads, worker.memory) = (8, Some(1 << 30)));
        lab.submit(0, 400, needing(needs));
        let running = |lab: &mut Lab| {
            lab.pass(0.1);
            lab.grid.machines[2].member.as_ref().unwrap().steps_running()
        };
        assert_eq!((0..50).map(|_| running(&mut lab)).max(), Some(side_by_side));
    }
}

#[test]
fn a_step_that_fits_no_small_machine_finds_the_one_large_one() {
    let mut lab = Lab::new(0, 12);
    (2..13).for_each(|index| lab.change(index, |worker| worker.memory = Some(1)));
    lab.submit(0, 1, JobOptions::default());
    lab.pass(15.0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
}

#[test]
fn forgetting_a_job_that_waits_for_disk_frees_every_disk() {
    let mut lab = Lab::new(0, 2);
    lab.submit(0, 300, JobOptions::default());
    lab.pass(0.05);
    lab.change(0, |submitter| submitter.disk.budget = Some(0));
    lab.pass(60.0);
    assert_eq!(lab.obstacles(), [Obstacle::DiskFull(Some(0))]);
    let job = lab.users.remove(0).job;
    lab.grid.handle(0, Event::Command { token: 0, command: Command::Forget(job) });
    lab.pass(5.0);
    assert!(lab.grid.machines.iter().all(|machine| machine.is_quiet() && machine.disk.blobs.is_empty()));
}

#[test]
fn a_member_that_is_short_tries_ever_more_seldom_and_goes_on_as_soon_as_it_has_room() {
    let mut lab = Lab::new(0, 1);
    lab.submit(0, 300, JobOptions::default());
    lab.change(2, |worker| worker.disk.budget = Some(1));
    let mut refusals_after = |seconds| {
        lab.pass(seconds);
        lab.grid.census.get("fetches without room")
    };
    let [first_minute, first_hour, second_hour] = [60.0, 3540.0, 3600.0].map(&mut refusals_after);
    assert!((1..first_minute).contains(&(second_hour - first_hour)), "{first_minute} {first_hour} {second_hour}");
    lab.change(2, |worker| worker.disk.budget = None);
    lab.pass(40.0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
}
