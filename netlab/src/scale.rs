//! `netlab scale`: how well simulated grids of up to ten thousand peers use their machines.
//!
//! The members, planner and engine are the production ones. Only the time charged for a unit of work is stretched, so
//! that seconds of real computation stand for hours.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use engine::Input;
use model::JobOptions;
use protocol::{Action, Contribution, JobState, Record};

use crate::simulate::census::Census;
use crate::simulate::grid::{Class, Grid, Lie, Links, Port};
use crate::simulate::programs::Workload;
use crate::simulate::user::User;

const HOUR: Duration = Duration::from_secs(3600);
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
    /// 250 peers and 25 CPU-hours
    Campus,
    /// 1,000 volunteers that each stay 4 hours on average, and 250 CPU-hours
    Thousand,
    /// 10,000 such volunteers, and 7,500 CPU-hours
    TenThousand,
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
    /// 60 honest strangers with a good record, and 4 members that replay a sample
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
    /// Sent and received by the mean peer, in kB/s, and by the mean stranger.
    control: f64,
    volunteer_control: f64,
    /// Of the busiest member: its links, its kB/s, and the share of a core that its messages take.
    busiest: (usize, f64, f64),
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
    // The allocator otherwise walks all its pages every 10,000 slow allocations, which tells in a heap of gigabytes.
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, 1_000_000);
    let cases = if args.cases.is_empty() { <Case as clap::ValueEnum>::value_variants() } else { &args.cases };
    println!("case         peers  CPU-hours  seconds  speed-up  efficiency  control kB/s   steps  deaths  took");
    let mut short = Vec::new();
    for &case in cases {
        let (started, peers) = (Instant::now(), case.peers());
        let Figures { elapsed, speed_up, control, volunteer_control, busiest, steps, deaths, census, banned } =
            match simulate(case, args.seed) {
                Ok(figures) => figures,
                Err(why) => {
                    println!("{:<12} FALLS SHORT: {why}", format!("{case:?}").to_lowercase());
                    short.push(case);
                    continue;
                }
            };
        // Each of a stranger's steps is taken twice, which is the price of the default, and no loss of the protocol's.
        let runs = if case.is_crowd() { 2.0 } else { 1.0 };
        let efficiency = runs * speed_up / peers as f64;
        let checked = census.get("work replayed") as f64 / census.get("work done") as f64;
        let forged = census.get("receipts forged");
        let holds = match case {
            Case::Checking => checked <= 0.05 && banned == 0,
            Case::Turncoats => (0.015..0.045).contains(&(banned as f64 / forged as f64)),
            Case::Forgers => banned > 0,
            Case::Thousand | Case::TenThousand => efficiency >= 0.9 && volunteer_control <= 5.0,
            Case::Tsp | Case::Nqueens | Case::Montecarlo | Case::Sieve => speed_up >= 32.0,
            Case::Churn => efficiency >= 0.9,
            Case::Ten | Case::Hundred | Case::Campus | Case::Dying | Case::Vanishing => true,
        };
        println!(
            "{:<12} {peers:>5} {:>10.1} {:>8.1} {speed_up:>9.1} {:>10.1}% {control:>13.1} {steps:>7} {deaths:>7} {:>4.0}s{}",
            format!("{case:?}").to_lowercase(),
            case.cpu().as_secs_f64() / HOUR.as_secs_f64(),
            elapsed.as_secs_f64(),
            efficiency * 100.0,
            started.elapsed().as_secs_f64(),
            if holds { "" } else { "  FALLS SHORT" },
        );
        if case.is_crowd() {
            let (links, traffic, cpu) = busiest;
            println!("  a volunteer's control traffic is {volunteer_control:.2} kB/s");
            println!(
                "  the busiest member has {links} links, {traffic:.0} kB/s, and {:.1}% of a core for messages",
                cpu * 100.0
            );
        }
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
            Self::Campus => 250,
            Self::Thousand => 1000,
            Self::TenThousand => 10_000,
            _ => 64,
        }
    }

    fn is_deadly(self) -> bool {
        matches!(self, Self::Dying | Self::Vanishing)
    }

    /// A public grid with the default checks, in which one peer in 320 is privately invited.
    fn is_crowd(self) -> bool {
        matches!(self, Self::Thousand | Self::TenThousand)
    }

    fn class(self, rank: usize) -> Class {
        let is_stranger = (self.is_open() && rank % 16 != 8) || (self.is_crowd() && rank % 320 != 160);
        if is_stranger { Class::Stranger } else { Class::Keeper }
    }

    /// How long a peer stays on average, if peers leave. In a crowd only the strangers do.
    fn mean_stay(self, class: Class) -> Option<Duration> {
        match self {
            Self::Churn => Some(HOUR / 6),
            _ => (self.is_crowd() && class == Class::Stranger).then_some(HOUR * 4),
        }
    }

    fn is_open(self) -> bool {
        matches!(self, Self::Checking | Self::Turncoats | Self::Forgers)
    }

    fn cpu(self) -> Duration {
        match self {
            Self::Hundred => HOUR * 10,
            Self::Campus => HOUR * 25,
            Self::Thousand => HOUR * 250,
            Self::TenThousand => HOUR * 7500,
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
            Self::Ten | Self::Hundred | Self::Campus | Self::Churn => blocks(self.cpu().as_secs()),
            // Here each stands for two seconds, and for twenty.
            Self::Thousand => blocks(self.cpu().as_secs() / 2),
            Self::TenThousand => Workload::blocks(self.cpu().as_secs() / 20, 400),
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
        let class = case.class(rank);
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
    // The members come first, as they do when a grid is founded.
    let mut arrivals: Vec<_> = (0..=peers).collect();
    arrivals.sort_by_key(|&index| grid.machines[index].class == Class::Stranger);
    for index in arrivals {
        grid.start(index);
        grid.run_until(grid.now + links.latency / 10);
    }
    grid.run_until(grid.now + Duration::from_secs(5));
    grid.network.ports.iter_mut().for_each(|port| (port.control_bytes, port.cpu) = (0, Duration::ZERO));
    let stay = |grid: &mut Grid, index: usize| {
        Some((grid.now + case.mean_stay(grid.machines[index].class)?.mul_f64(-(1.0 - grid.rng.f64()).ln()), index))
    };
    // When each machine is replaced by a new one, or started again.
    let mut leaving: BTreeSet<_> = (1..=peers).filter_map(|index| stay(&mut grid, index)).collect();
    let (began, mut deaths, mut logged, mut has_news) = (grid.now, 0, grid.now, true);
    let options = JobOptions { verify_sample: case.is_open(), ..JobOptions::default() };
    let mut user = User::new(&mut grid, 0, workload.clone(), options, peers as u32);
    while user.result.is_none() {
        let least_speed_up = if case.is_open() || case.is_deadly() { 1 } else { peers as u32 / 4 };
        ensure!(grid.now - began < case.cpu() / least_speed_up, "its speed-up is under {least_speed_up}");
        // A job's status takes long to make where it has thousands of peers, so it is asked for only after news.
        if std::mem::take(&mut has_news) {
            user.act(&mut grid)?;
        }
        grid.run_until(leaving.first().map_or(Duration::MAX, |&(time, _)| time).min(grid.now + Duration::from_secs(1)));
        has_news = !grid.told.is_empty();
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
        for (_, index) in leaving.extract_if(..=(grid.now, usize::MAX), |_| true).collect::<Vec<_>>() {
            grid.crash(index);
            let (class, speed) = (grid.machines[index].class, grid.machines[index].speed);
            let heir = if case == Case::Dying { index } else { grid.add(class, 1, speed) };
            grid.start(heir);
            leaving.extend(stay(&mut grid, heir));
            deaths += 1;
        }
        if grid.now >= logged + Duration::from_secs(2).max(case.cpu() / peers as u32 / 40) {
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
    let rate = |port: &Port| port.control_bytes as f64 / 1000.0 / elapsed.as_secs_f64();
    let (strangers, members): (Vec<_>, Vec<_>) =
        grid.machines.iter().zip(&grid.network.ports).partition(|(machine, _)| machine.class == Class::Stranger);
    let volunteers = (0..peers).filter(|&rank| case.class(rank) == Class::Stranger).count();
    let volunteer_control = strangers.iter().map(|(_, port)| rate(port)).sum::<f64>() / volunteers.max(1) as f64;
    let most = |figure: &dyn Fn(&Port) -> f64| members.iter().map(|(_, port)| figure(port)).fold(0.0, f64::max);
    let links = members.iter().map(|(machine, _)| machine.peers.len()).max().unwrap_or(0);
    let busiest = (links, most(&rate), most(&|port| port.cpu.as_secs_f64() / elapsed.as_secs_f64()));
    let status = grid.machines[0].member.as_ref().and_then(|member| member.status(user.job)).context("no status")?;
    tracing::info!("{:?} {:?}", status.traffic, grid.census);
    Ok(Figures {
        elapsed,
        speed_up: case.cpu().as_secs_f64() / elapsed.as_secs_f64(),
        control: grid.network.ports.iter().map(rate).sum::<f64>() / (peers + 1) as f64,
        volunteer_control,
        busiest,
        steps: status.tally.steps,
        deaths,
        banned: status.peers.values().filter(|peer| peer.banned).count(),
        census: grid.census,
    })
}

fn log_progress(grid: &Grid, user: &User, began: Duration, work: u64) {
    let percent = |part: u64| 100.0 * part as f64 / work as f64;
    let members = || grid.machines.iter().filter_map(|machine| machine.member.as_ref());
    if let Some(job) =
        members().next().filter(|_| tracing::enabled!(tracing::Level::INFO)).and_then(|member| member.status(user.job))
    {
        tracing::info!(
            "{:5.0} s: {} members, {} at work, {} steps, {:.1}% of the work sealed, {:.1}% done and {:.1}% confirmed, \
             {} steps cancelled, {} of {} buckets free, term {}, {} events, {} aborted",
            (grid.now - began).as_secs_f64(),
            job.members,
            members().map(|member| member.steps_running()).sum::<u32>(),
            job.tally.steps,
            percent(job.tally.work),
            percent(grid.census.get("work done")),
            percent(grid.census.get("work confirmed") + grid.census.get("work replayed")),
            grid.census.get("steps cancelled"),
            job.free_buckets,
            job.buckets,
            job.term,
            grid.census.events,
            job.traffic.aborted,
        );
    }
}
