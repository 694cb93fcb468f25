//! Jobs that must come out exact while the network splits, nodes die, or packets go missing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::job::{Job, Progress};
use super::network::Link;
use super::node::{Node, grid, meet};
use super::sandbox::Lab;
use super::wait_until;

pub fn partition(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 22.0)?;
    let (_, hosts) = Link::with_hosts(5)?;
    let nodes = grid(lab, &hosts)?;
    // An open job cannot end before both sides have worked apart, however fast one of them is.
    let id = job.submit(&nodes[0], &["--open"])?;
    nodes.iter().try_for_each(|node| Progress::wait_for_work(node, &id))?;

    // Two workers hold the first solution, so each side has it.
    let (near, far) = nodes.split_at(2);
    for (side, other) in [(near, far), (far, near)] {
        let others = other.iter().map(|node| node.host.address.to_string()).collect::<Vec<_>>().join(",");
        side.iter()
            .try_for_each(|node| node.host.filter("input", &format!("ip saddr {{ {others} }}"), "cut", "drop"))?;
    }
    lab.say("split: the submitter and one worker on one side, three workers on the other");
    let sides = || -> Result<[Progress; 2]> { Ok([Progress::at(&near[0], &id)?, Progress::at(&far[0], &id)?]) };
    let shared = sides()?.iter().map(|side| side.reactions).max().unwrap_or(0);
    wait_until("each side to have its own keeper", || sides().map(|[near, far]| near.keeper != far.keeper))?;
    lab.say("each side has its own keeper");
    wait_until("both sides to work", || Ok(sides()?.iter().all(|side| side.reactions >= shared + 20)))?;
    ensure!(near[0].host.counted("cut")? > 0 && far[0].host.counted("cut")? > 0, "the split dropped no packet");

    hosts.iter().try_for_each(|host| host.stop_filtering())?;
    lab.say("both sides have worked; healed");
    meet(&nodes)?;
    lab.say("all have met again");
    nodes[0].ask(&["close", &id])?;
    job.finish(lab, &nodes[0], &id)?;
    wait_until("the far side to end the job", || Ok(!Progress::at(&far[0], &id)?.running))
}

pub fn churn(lab: &Lab) -> Result<()> {
    const MOST_DOWN: usize = 4;
    const FEWEST_FAULTS: u32 = 10;
    /// On a busy machine the job outlasts these, and ends in peace.
    const MOST_FAULTS: u32 = 45;
    let job = Job::lasting(lab, 30.0)?;
    let (_, hosts) = Link::with_hosts(12)?;
    let mut nodes = grid(lab, &hosts)?;
    let id = job.submit(&nodes[0], &[])?;

    let mut rng = fastrand::Rng::with_seed(1);
    let (start, mut kills, mut restarts) = (Instant::now(), 0, 0);
    while kills + restarts < MOST_FAULTS {
        let progress = nodes[0].is_up().then(|| Progress::at(&nodes[0], &id)).transpose()?;
        if progress.as_ref().is_some_and(|progress| !progress.running) {
            break;
        }
        let down = nodes.iter().filter(|node| !node.is_up()).count();
        let kill = rng.usize(..MOST_DOWN) >= down;
        let candidates: Vec<_> = (0..nodes.len()).filter(|index| nodes[*index].is_up() == kill).collect();
        // The submitter, which is also the first keeper, is certain to be among the victims.
        let index = if kills == 1 && kill && nodes[0].is_up() { Some(0) } else { rng.choice(candidates) };
        let node = &mut nodes[index.context("no node to pick")?];
        if kill {
            node.kill()?;
            kills += 1;
        } else {
            node.start(&[])?;
            restarts += 1;
        }
        let seen = progress.map_or_else(String::new, |progress| format!(", at {} reactions", progress.reactions));
        lab.say(format!("{} {}{seen}", if kill { "killed" } else { "restarted" }, node.name));
        sleep(Duration::from_secs((kills + restarts).into()).saturating_sub(start.elapsed()));
    }
    if !nodes[0].is_up() {
        nodes[0].start(&[])?;
    }
    let progress = Progress::at(&nodes[0], &id)?;
    let state = if progress.running { "is still running" } else { "has ended" };
    lab.say(format!("the job {state} after {kills} kills and {restarts} restarts"));
    ensure!(progress.reactions > 0, "the job made no progress under churn");
    ensure!(kills + restarts >= FEWEST_FAULTS, "the job ended before {FEWEST_FAULTS} faults");
    job.finish(lab, &nodes[0], &id)?;
    nodes.iter_mut().filter(|node| node.is_up()).try_for_each(Node::kill)
}

pub fn flaky(lab: &Lab) -> Result<()> {
    const DELAY: Duration = Duration::from_millis(100);
    let job = Job::lasting(lab, 12.0)?;
    let (link, hosts) = Link::with_hosts(4)?;
    let mut delay_lines = Vec::new();
    for host in &hosts {
        // A packet crosses its sender's line and its receiver's.
        delay_lines.push(link.delay(lab, host, DELAY / 2)?);
        host.filter("input", "iif != lo numgen random mod 10 0", "lost", "drop")?;
    }
    wait_until("the delay lines to carry packets", || Ok(hosts[0].probe(&hosts[1], 10)?.loss < 1.0))?;
    let probe = hosts[0].probe(&hosts[1], 500)?;
    let delay = probe.least_delay.context("no packet arrived")?;
    lab.say(format!("measured: {:.0}% lost, at least {} ms one way", probe.loss * 100.0, delay.as_millis()));
    ensure!(probe.loss > 0.03 && delay >= DELAY * 9 / 10, "the network is better than it should be");

    let nodes = grid(lab, &hosts)?;
    let lost = || hosts.iter().map(|host| host.counted("lost")).sum::<Result<u64>>();
    let before = lost()?;
    let workers = job.run(lab, &nodes[0])?;
    ensure!(lost()? > before, "no packet of the job was lost");
    ensure!(workers.len() > 1, "the job did not spread");
    Ok(())
}
