//! `netlab scale`: how well simulated grids of up to a thousand peers use their machines.
//!
//! The members, planner and engine are the production ones. Only the time charged for a unit of work is stretched, so
//! that seconds of real computation stand for hours.

use std::fmt::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use engine::Input;
use model::JobOptions;
use protocol::{Action, Contribution, JobState, Record};

use crate::simulate::census::Census;
use crate::simulate::grid::{Class, Grid, Lie, Links};
use crate::simulate::programs::Workload;
use crate::simulate::user::User;

const HOUR: Duration = Duration::from_secs(3600);
const MEAN_STAY: Duration = Duration::from_secs(600);
/// How long a worker that died with its step takes to start again.
const REPLACEMENT: Duration = Duration::from_secs(5);

/// Shared among the blocks. With fewer, the engine's set-up for each step would be stretched into something that counts.
const ROUNDS: u64 = 150_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Case {
    /// 10 peers and 1 CPU-hour
    Ten,
    /// 100 peers and 10 CPU-hours
    Hundred,
    /// 300 peers and 30 CPU-hours
    ThreeHundred,
    /// 1,000 peers and 100 CPU-hours
    Thousand,
    Tsp,
    Nqueens,
    Montecarlo,
    Sieve,
    /// 64 peers, and 40% of steps die with their worker
    Dying,
    /// The same, but a new machine with an empty disk takes each one's place
    Vanishing,
    /// 100 peers that each stay 10 minutes on average
    Churn,
    /// 60 honest strangers with a good record, and 4 members that check them
    Checking,
    /// The same, but the strangers inflate their work
    Turncoats,
    /// The same, but they mark unfinished work as inert
    Forgers,
}

#[derive(clap::Args)]
pub struct Args {
    /// Which to run [default: all]
    #[arg(value_enum)]
    cases: Vec<Case>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

struct Figures {
    elapsed: Duration,
    /// Against one machine of the mean speed.
    speed_up: f64,
    /// Received by the mean peer, in kB/s.
    control: f64,
    steps: u64,
    deaths: u64,
    census: Census,
    banned: usize,
}

pub fn run(args: Args) -> Result<()> {
    let filter = tracing_subscriber::EnvFilter::builder().with_default_directive(tracing::Level::ERROR.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .without_time()
        .with_ansi(false)
        .log_internal_errors(false)
        .init();
    let cases = if args.cases.is_empty() { <Case as clap::ValueEnum>::value_variants() } else { &args.cases };
    println!("case        peers  CPU-hours  seconds  speed-up  efficiency  control kB/s   steps  deaths  took");
    let mut short = Vec::new();
    for &case in cases {
        let (started, peers) = (Instant::now(), case.peers());
        let Figures { elapsed, speed_up, control, steps, deaths, census, banned } = match simulate(case, args.seed) {
            Ok(figures) => figures,
            Err(why) => {
                println!("{:<12} FALLS SHORT: {why}", format!("{case:?}").to_lowercase());
                short.push(case);
                continue;
            }
        };
        let efficiency = speed_up / peers as f64;
        let checked = census.get("work replayed") as f64 / census.get("work done") as f64;
        let forged = census.get("receipts forged");
        let holds = match case {
            Case::Checking => checked <= 0.05 && banned == 0,
            Case::Turncoats => (0.015..0.045).contains(&(banned as f64 / forged as f64)),
            Case::Forgers => banned > 0,
            Case::Thousand => efficiency >= 0.9 && control <= 250.0,
            Case::Tsp | Case::Nqueens | Case::Montecarlo | Case::Sieve => speed_up >= 32.0,
            Case::Churn => efficiency >= 0.9,
            Case::Ten | Case::Hundred | Case::ThreeHundred | Case::Dying | Case::Vanishing => true,
        };
        println!(
            "{:<12} {peers:>4} {:>10.1} {:>8.1} {speed_up:>9.1} {:>10.1}% {control:>13.1} {steps:>7} {deaths:>7} {:>4.0}s{}",
            format!("{case:?}").to_lowercase(),
            case.cpu().as_secs_f64() / HOUR.as_secs_f64(),
            elapsed.as_secs_f64(),
            efficiency * 100.0,
            started.elapsed().as_secs_f64(),
            if holds { "" } else { "  FALLS SHORT" },
        );
        if case.is_open() {
            println!("  replays were {:.1}% of the work; {banned} banned for {forged} false receipts", checked * 100.0);
        }
        short.extend((!holds).then_some(case));
    }
    ensure!(short.is_empty(), "{short:?} fell short");
    Ok(())
}

impl Case {
    fn peers(self) -> usize {
        match self {
            Self::Ten => 10,
            Self::Hundred | Self::Churn => 100,
            Self::ThreeHundred => 300,
            Self::Thousand => 1000,
            _ => 64,
        }
    }

    fn is_deadly(self) -> bool {
        matches!(self, Self::Dying | Self::Vanishing)
    }

    fn is_open(self) -> bool {
        matches!(self, Self::Checking | Self::Turncoats | Self::Forgers)
    }

    fn cpu(self) -> Duration {
        match self {
            Self::Hundred => HOUR * 10,
            Self::ThreeHundred => HOUR * 30,
            Self::Thousand => HOUR * 100,
            Self::Churn => HOUR * 40,
            Self::Checking => HOUR * 2,
            Self::Forgers => HOUR / 4,
            _ => HOUR,
        }
    }

    fn workload(self) -> Result<Workload> {
        let blocks = |count: u64| Workload::blocks(count, ROUNDS / count);
        match self {
            // Each block stands for one second.
            Self::Ten | Self::Hundred | Self::ThreeHundred | Self::Thousand | Self::Churn => {
                blocks(self.cpu().as_secs())
            }
            Self::Checking | Self::Turncoats | Self::Forgers => Workload::blocks(self.cpu().as_secs(), 8000),
            Self::Dying | Self::Vanishing => Workload::blocks(1000, 20_000),
            Self::Nqueens => Workload::case("jobs/nqueens", "n=11 split=4"),
            Self::Montecarlo => Workload::case("jobs/montecarlo", "blocks=5000 darts=4000"),
            Self::Sieve => Workload::case("classic/sieve", "n=500000"),
            Self::Tsp => {
                let mut rng = fastrand::Rng::with_seed(1);
                let mut cities = String::new();
                (0..12).try_for_each(|_| writeln!(cities, "{},{}", rng.u32(..1000), rng.u32(..1000)))?;
                let folder = tempfile::tempdir()?;
                let path = folder.path().join("cities.csv");
                std::fs::write(&path, cities)?;
                Workload::case("jobs/tsp", &format!("n=11 cities={}", path.display()))
            }
        }
    }
}

fn simulate(case: Case, seed: u64) -> Result<Figures> {
    let workload = Rc::new(case.workload()?);
    let (work, expected) = workload.run_alone()?;
    let work_nanos = case.cpu().as_nanos() as f64 / work as f64;
    tracing::info!("{work} units of work, of {work_nanos:.0} ns each");
    // A real step looks up every millisecond. Every 20 is near enough, and quicker to simulate.
    workload.worker.borrow_mut().slice = ((20e6 / work_nanos) as u64).max(1);
    workload.worker.borrow_mut().stretch = (work_nanos as u64).max(1);
    let links = Links { latency: Duration::from_millis(50), bytes_a_second: Some(20_000_000 / 8), ..Links::default() };
    let mut grid = Grid::new(seed, links, work_nanos);
    grid.deadly_steps = if case.is_deadly() { 0.4 } else { 0.0 };

    let peers = case.peers();
    grid.add(Class::Submitter, 0, 1.0);
    for rank in 0..peers {
        let class = if case.is_open() && rank % 16 != 8 { Class::Stranger } else { Class::Keeper };
        let index = grid.add(class, 1, 0.5 + (rank as f64 + 0.5) / peers as f64);
        grid.machines[index].lie = match (case, class) {
            (Case::Turncoats, Class::Stranger) => Some(Lie::InflatesWork),
            (Case::Forgers, Class::Stranger) => Some(Lie::MarksInert),
            _ => None,
        };
    }
    let record = Contribution { checked_steps: 60, ..Contribution::default() };
    let strangers = grid.machines.iter().filter(|machine| machine.class == Class::Stranger);
    let credit = Record::Credit(strangers.map(|machine| (machine.id, record)).collect());
    grid.machines[0].disk.write(credit.key(), Some(credit));
    for index in 0..=peers {
        grid.start(index);
        grid.run_until(grid.now + links.latency * 2);
    }
    let stay = |grid: &mut Grid| grid.now + MEAN_STAY.mul_f64(-(1.0 - grid.rng.f64()).ln());
    // When each machine is replaced by a new one, or started again.
    let mut leaving: Vec<_> =
        (1..=peers).filter(|_| case == Case::Churn).map(|index| (stay(&mut grid), index)).collect();
    let (began, mut deaths, mut logged) = (grid.now, 0, grid.now);
    let mut user = User::new(&mut grid, 0, workload.clone(), JobOptions::default(), peers as u32);
    while user.result.is_none() {
        let least_speed_up = if case.is_open() || case.is_deadly() { 1 } else { peers as u32 / 4 };
        ensure!(grid.now - began < case.cpu() / least_speed_up, "its speed-up is under {least_speed_up}");
        user.act(&mut grid)?;
        grid.run_until(leaving.iter().map(|&(time, _)| time).fold(grid.now + Duration::from_secs(1), Duration::min));
        for (_, action) in std::mem::take(&mut grid.told) {
            match action {
                Action::Reply { token, reply } => user.hear(&mut grid, token, &reply)?,
                // What it forges from now on, nobody hears.
                Action::Banned(peer) => grid
                    .machines
                    .iter()
                    .position(|machine| machine.id == peer)
                    .into_iter()
                    .for_each(|index| grid.crash(index)),
                _ => {}
            }
        }
        leaving.extend(std::mem::take(&mut grid.fallen).into_iter().map(|index| (grid.now + REPLACEMENT, index)));
        for (_, index) in leaving.extract_if(.., |(time, _)| *time <= grid.now).collect::<Vec<_>>() {
            grid.crash(index);
            let is_gone = matches!(case, Case::Churn | Case::Vanishing);
            let heir = if is_gone { grid.add(Class::Keeper, 1, grid.machines[index].speed) } else { index };
            grid.start(heir);
            leaving.extend((case == Case::Churn).then(|| (stay(&mut grid), heir)));
            deaths += 1;
        }
        if grid.now >= logged + Duration::from_secs(2) {
            logged = grid.now;
            log_progress(&grid, &user, began, work);
        }
    }

    let (state, buckets) = user.result.take().context("no result")?;
    let disk = &mut grid.machines[0].disk;
    let inputs: Option<Vec<_>> =
        buckets.into_iter().map(|meta| Some(Input { bytes: disk.read(user.job, meta.hash)?, meta })).collect();
    let result: Vec<_> =
        workload.worker.borrow().read(&inputs.context("the result is not whole")?)?.molecules.sorted().collect();
    let printed = |molecules: &[language::value::Value]| molecules.iter().map(ToString::to_string).collect::<Vec<_>>();
    ensure!(state == JobState::Done && printed(&result) == printed(&expected), "the result is not one machine's");

    let elapsed = grid.now - began;
    let control = grid.network.ports.iter().map(|port| port.control_bytes).sum::<u64>() as f64 / 1000.0;
    let status = grid.machines[0].member.as_ref().and_then(|member| member.status(user.job)).context("no status")?;
    tracing::info!("{:?} {:?}", status.traffic, grid.census);
    Ok(Figures {
        elapsed,
        speed_up: case.cpu().as_secs_f64() / elapsed.as_secs_f64(),
        control: control / (peers + 1) as f64 / elapsed.as_secs_f64(),
        steps: status.tally.steps,
        deaths,
        banned: status.peers.values().filter(|peer| peer.banned).count(),
        census: grid.census,
    })
}

fn log_progress(grid: &Grid, user: &User, began: Duration, work: u64) {
    let members = || grid.machines.iter().filter_map(|machine| machine.member.as_ref());
    if let Some(job) =
        members().next().filter(|_| tracing::enabled!(tracing::Level::INFO)).and_then(|member| member.status(user.job))
    {
        tracing::info!(
            "{:5.0} s: {} members, {} at work, {} steps, {:.1}% of the work, {} of {} buckets free, term {}, {:?}",
            (grid.now - began).as_secs_f64(),
            job.members,
            members().map(|member| member.steps_running()).sum::<u32>(),
            job.tally.steps,
            100.0 * job.tally.work as f64 / work as f64,
            job.free_buckets,
            job.buckets,
            job.term,
            job.traffic,
        );
    }
}
