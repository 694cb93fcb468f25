//! Promises about effort and time, which a checker of results cannot see.

mod shortages;

use std::rc::Rc;
use std::time::Duration;

use model::{JobOptions, SolutionId};
use protocol::{Action, Ask, Entry, Event, JobState, JobStatus, Request, Statement, SyncAsk};

use super::faults::Repair;
use super::grid::{Class, Grid, Keys, Lie, Links};
use super::journal::Journal;
use super::programs::Workload;
use super::user::{User, Wish};

const BLOCK_ROUNDS: u64 = 2000;

/// Two submitters and some workers on a LAN, with jobs whose blocks take a tenth of a second each.
struct Lab {
    grid: Grid,
    users: Vec<User>,
}

impl Lab {
    fn new(submitter_threads: u32, workers: usize) -> Self {
        let block = Workload::blocks(1, BLOCK_ROUNDS).unwrap().work_of_a_block.unwrap();
        let mut grid =
            Grid::new(7, Links { latency: Duration::from_millis(1), ..Links::default() }, 1e8 / block as f64);
        grid.journal = Some(Journal::default());
        grid.add(Class::Submitter, submitter_threads, 1.0);
        grid.add(Class::Submitter, 0, 1.0);
        (0..workers).for_each(|_| _ = grid.add(Class::Keeper, 1, 1.0));
        (0..workers + 2).for_each(|index| grid.start(index));
        let mut lab = Self { grid, users: Vec::new() };
        lab.pass(0.1);
        lab
    }

    fn submit(&mut self, machine: usize, blocks: u64, options: JobOptions) {
        let mut workload = Workload::blocks(blocks, BLOCK_ROUNDS).unwrap();
        (workload.injections, workload.worker.get_mut().slice) = (&["skip"], 1000);
        self.users.push(User::new(&mut self.grid, machine, Rc::new(workload), options, 2));
    }

    fn pass(&mut self, seconds: f64) {
        let end = self.grid.now + Duration::from_secs_f64(seconds);
        while self.grid.now < end {
            self.users.iter_mut().for_each(|user| user.act(&mut self.grid).unwrap());
            self.grid.run_until(end);
            self.grid.fallen.clear();
            for (_, action) in std::mem::take(&mut self.grid.told) {
                if let Action::Reply { token, reply } = action {
                    self.users.iter_mut().for_each(|user| user.hear(&mut self.grid, token, &reply).unwrap());
                }
            }
        }
    }

    fn status(&self, machine: usize, job: usize) -> JobStatus {
        self.grid.machines[machine].member.as_ref().unwrap().status(self.users[job].job).unwrap()
    }
}

#[test]
fn submitters_share_the_grid_equally_however_many_jobs_they_have() {
    let mut lab = Lab::new(0, 4);
    [0, 0, 0, 1].into_iter().for_each(|machine| lab.submit(machine, 3000, JobOptions::default()));
    lab.pass(60.0);
    let greedy: u64 = (0..3).map(|job| lab.status(0, job).tally.work).sum();
    let ratio = greedy as f64 / lab.status(1, 3).tally.work as f64;
    assert!((0.7..1.4).contains(&ratio), "{ratio}");
}

#[test]
fn a_machine_that_its_owner_keeps_busy_takes_fewer_steps_unless_another_job_waits() {
    let steps = |processor_percent, jobs| {
        let mut lab = Lab::new(0, 1);
        lab.grid.machines[2].processor_percent = processor_percent;
        (0..jobs).for_each(|_| lab.submit(0, 3000, JobOptions::default()));
        lab.pass(61.0);
        (0..jobs).map(|job| lab.status(0, job).tally.steps).sum::<u64>()
    };
    let counts = [steps(100, 1), steps(50, 1), steps(5, 1), steps(5, 2)];
    assert!(counts.iter().zip([30, 15, 10, 30]).all(|(count, about)| count.abs_diff(about) <= 3), "{counts:?}");
}

#[test]
fn a_small_job_leaves_most_of_a_grid_alone() {
    let mut lab = Lab::new(0, 20);
    lab.submit(0, 1, JobOptions::default());
    lab.pass(1.0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
    let involved = lab.grid.machines.iter().filter(|machine| !machine.member.as_ref().unwrap().jobs().is_empty());
    assert!(involved.count() <= 5);
}

#[test]
fn a_job_ends_without_its_submitter_whose_result_waits() {
    let mut lab = Lab::new(0, 3);
    lab.submit(0, 300, JobOptions::default());
    lab.users[0].wishes.push_back((Duration::ZERO, Wish::HandOver));
    lab.pass(0.2);
    assert!(lab.status(0, 0).handed_over);
    lab.grid.crash(0);
    lab.pass(86_400.0);
    let steps = lab.grid.census.get("steps begun");
    lab.grid.start(0);
    lab.pass(1.0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
    assert_eq!(lab.grid.census.get("steps begun"), steps);
}

#[test]
fn a_laptop_that_worked_alone_does_not_cost_the_grid_its_work() {
    let mut lab = Lab::new(0, 4);
    lab.submit(0, 4000, JobOptions::default());
    lab.pass(3.0);
    let cuts: Vec<_> = (0..5).flat_map(|other| [(5, other), (other, 5)]).collect();
    lab.grid.network.cuts.extend(&cuts);
    lab.grid.spread_news_of(5, Duration::ZERO);
    lab.pass(30.0);
    let (grid, laptop) = (lab.status(0, 0), lab.status(5, 0));
    assert!(laptop.term > grid.term && laptop.tally.work < grid.tally.work / 2);
    Repair::Mend(cuts).make(&mut lab.grid);
    lab.pass(3.0);
    assert_eq!(lab.status(5, 0).keeper, grid.keeper);
    assert!(lab.status(5, 0).tally.work >= grid.tally.work);
}

#[test]
fn a_base_in_several_parts_reaches_a_newcomer_and_a_member_that_was_away() {
    let mut lab = Lab::new(0, 2);
    lab.submit(0, 12_000, JobOptions { bucket_molecules: Some(1), ..JobOptions::default() });
    lab.pass(2.0);
    lab.grid.crash(3);
    lab.pass(40.0);
    let newcomer = lab.grid.add(Class::Keeper, 1, 1.0);
    for machine in [3, newcomer] {
        let parts = |lab: &Lab| lab.grid.census.get("parts of a base, before its last");
        let (work, parts_before) = (lab.status(0, 0).tally.work, parts(&lab));
        lab.grid.start(machine);
        lab.pass(5.0);
        assert!(parts(&lab) > parts_before, "the base fits in one part");
        assert!(lab.status(machine, 0).tally.work > work);
    }
}

#[test]
fn a_member_that_is_told_to_stop_leaves_nothing_to_be_done_again() {
    let mut lab = Lab::new(0, 3);
    lab.submit(0, 300, JobOptions::default());
    lab.pass(1.0);
    lab.grid.handle(2, Event::Stop);
    lab.pass(0.5);
    assert!(!lab.grid.is_up(2));
    lab.pass(20.0);
    let status = lab.status(0, 0);
    assert_eq!((status.state, lab.grid.census.get("steps replayed")), (JobState::Done, 0));
    assert!(status.peers[&lab.grid.machines[2].id].reactions >= 5);
}

#[test]
fn redundancy_runs_each_step_twice_and_counts_it_once() {
    let mut lab = Lab::new(0, 4);
    lab.submit(0, 300, JobOptions { redundancy: 2, ..JobOptions::default() });
    lab.pass(40.0);
    let status = lab.status(0, 0);
    assert_eq!((status.state, status.tally.reactions()), (JobState::Done, 599));
    let ratio = lab.grid.census.get("steps begun") as f64 / status.tally.steps as f64;
    assert!(ratio >= 1.8, "{ratio}");
}

impl Lab {
    /// Eight workers of this speed, one of which has begun the job's only block, of 20 s at full speed.
    fn with_a_long_step(speed: f64) -> Self {
        let mut lab = Lab::new(0, 8);
        lab.grid.work_nanos *= 200.0;
        lab.submit(0, 1, JobOptions::default());
        lab.grid.machines.iter_mut().for_each(|machine| machine.speed = speed);
        lab.pass(5.0);
        assert_eq!(lab.grid.census.get("steps begun"), 1);
        lab
    }

    fn busy_machine(&self) -> usize {
        self.grid.machines.iter().position(|machine| machine.member.as_ref().unwrap().steps_running() > 0).unwrap()
    }
}

#[test]
fn a_long_step_of_a_healthy_worker_is_left_to_it() {
    let mut lab = Lab::with_a_long_step(0.05);
    lab.pass(300.0);
    assert_eq!((lab.status(0, 0).state, lab.grid.census.get("steps begun")), (JobState::Running, 1));
}

#[test]
fn a_step_whose_worker_is_suspended_or_silent_is_taken_by_one_other() {
    let troubles: [fn(&mut Grid, usize); 2] =
        [|grid, index| grid.lend(index, 0), |grid, index| grid.machines[index].frozen_until = Duration::from_secs(999)];
    for trouble in troubles {
        let mut lab = Lab::with_a_long_step(0.05);
        let busy = lab.busy_machine();
        trouble(&mut lab.grid, busy);
        lab.pass(200.0);
        assert_eq!(lab.grid.census.get("steps begun"), 2);
    }
}

#[test]
fn a_much_slower_worker_does_not_hold_up_the_end() {
    let mut lab = Lab::new(0, 3);
    lab.grid.machines[2].speed = 1e-4;
    lab.submit(0, 100, JobOptions::default());
    lab.pass(30.0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
}

#[test]
fn an_injected_rule_reaches_every_busy_member_within_a_second() {
    let mut lab = Lab::new(0, 4);
    lab.submit(0, 4000, JobOptions { open: true, ..JobOptions::default() });
    lab.pass(5.0);
    lab.users[0].wishes.push_back((Duration::ZERO, Wish::Inject(0)));
    lab.pass(1.0);
    for machine in &lab.grid.machines[2..] {
        let state = machine.member.as_ref().unwrap().state(lab.users[0].job).unwrap();
        assert_eq!(state.shared(SolutionId::ROOT).unwrap().version, 1);
    }
}

#[test]
fn a_member_takes_over_the_step_of_a_stranger_that_keeps_it() {
    let mut lab = Lab::new(1, 0);
    let stranger = lab.grid.add(Class::Stranger, 1, 1.0);
    lab.grid.machines[stranger].lie = Some(Lie::HoardsSteps);
    lab.grid.crash(1);
    lab.grid.start(stranger);
    lab.pass(1.0);
    lab.submit(0, 20, JobOptions::default());
    lab.pass(60.0);
    assert!(lab.grid.census.get("steps cancelled") > 0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
}

#[test]
fn a_stranger_keeps_nothing_of_a_job_and_hears_no_gossip() {
    let mut lab = Lab::new(0, 0);
    let strangers = [(); 4].map(|()| lab.grid.add(Class::Stranger, 1, 1.0));
    strangers.into_iter().for_each(|stranger| lab.grid.start(stranger));
    lab.submit(0, 3000, JobOptions::default());
    lab.pass(30.0);
    for machine in strangers.map(|stranger| &lab.grid.machines[stranger]) {
        assert!(
            lab.status(0, 0).peers[&machine.id].steps > 0
                && machine.member.as_ref().unwrap().state(lab.users[0].job).is_none()
        );
        assert!(machine.disk.records.is_empty() && machine.disk.blobs.len() < 20 && machine.peers.len() == 2);
    }
    lab.pass(400.0);
    assert_eq!(lab.status(0, 0).state, JobState::Done);
    assert!(
        strangers.into_iter().all(|it| lab.grid.machines[it].is_quiet() && lab.grid.machines[it].disk.blobs.is_empty())
    );
}

#[test]
fn a_step_is_confirmed_from_another_address_where_there_is_one() {
    let mut lab = Lab::new(0, 0);
    lab.grid.crash(1);
    // Five accomplices share an address, so they would nearly always confirm each other in a draw from all.
    for site in [1, 1, 1, 1, 1, 2] {
        let stranger = lab.grid.add(Class::Stranger, 1, 1.0);
        let machine = &mut lab.grid.machines[stranger];
        (machine.id.0[26], machine.lie, machine.honest_steps) = (site, (site == 1).then_some(Lie::InflatesWork), 70);
        lab.grid.start(stranger);
    }
    lab.grid.collusion = true;
    lab.submit(0, 9000, JobOptions::default());
    lab.pass(3000.0);
    let (status, forged) = (lab.status(0, 0), &lab.grid.journal.as_ref().unwrap().forged);
    let history = lab.grid.machines[0].member.as_ref().unwrap().history(status.id).unwrap();
    assert!(status.state == JobState::Done && !forged.is_empty());
    assert!(history.iter().all(|step| !forged.contains(&step.receipt)));
}

#[test]
fn a_step_whose_honest_receipt_was_struck_is_taken_with_another() {
    let mut lab = Lab::new(0, 1);
    lab.submit(0, 1, JobOptions { open: true, ..JobOptions::default() });
    lab.pass(1.0);
    let (job, checker) = (lab.users[0].job, lab.grid.machines[1].id);
    let history = |lab: &Lab| lab.grid.machines[0].member.as_ref().unwrap().history(job).unwrap();
    for token in 0..5 {
        let (receipt, maker) = (history(&lab)[0].receipt, history(&lab)[0].peer);
        let verdict = Entry::new(job, checker, Statement::Refuted { receipt, maker, ban: false }, &Keys(checker));
        let ask = Ask::Sync(Box::new(SyncAsk { offers: vec![verdict], ..SyncAsk::default() }));
        lab.grid.send_request(
            1,
            u64::MAX - token,
            lab.grid.machines[0].id,
            Request { version: protocol::WIRE_VERSION, job, ask },
        );
        lab.pass(5.0);
        assert_eq!(lab.status(0, 0).state, JobState::Waiting);
        assert!(history(&lab).iter().all(|step| step.receipt != receipt));
    }
}

#[test]
fn a_crash_anywhere_in_a_resumption_costs_no_result() {
    for actions in 0..40 {
        let mut lab = Lab::new(0, 2);
        lab.submit(0, 400, JobOptions::default());
        lab.pass(12.0);
        lab.users[0]
            .wishes
            .extend([(Duration::ZERO, Wish::Cancel), (lab.grid.now + Duration::from_secs(3), Wish::Resume)]);
        lab.pass(2.0);
        assert_eq!(lab.status(0, 0).state, JobState::Cancelled);
        lab.grid.machines[0].crash_after = Some(actions);
        lab.pass(3.0);
        lab.grid.machines[0].crash_after = None;
        lab.grid.start(0);
        lab.pass(90.0);
        let status = lab.status(0, 0);
        assert_eq!((status.state, status.tally.reactions()), (JobState::Done, 799), "after {actions} actions");
    }
}

#[test]
fn a_job_whose_data_is_lost_everywhere_keeps_no_worker_from_the_next() {
    let mut lab = Lab::new(0, 1);
    lab.submit(0, 3000, JobOptions::default());
    lab.pass(0.9);
    lab.users.clear();
    lab.grid.crash(0);
    lab.grid.machines[0].disk = Default::default();
    lab.grid.start(0);
    lab.submit(1, 20, JobOptions::default());
    lab.pass(90.0);
    assert_eq!(lab.status(1, 0).state, JobState::Done);
    assert!(lab.grid.machines[2].is_quiet());
}
