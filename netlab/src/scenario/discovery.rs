//! How nodes find each other: by mDNS, through a bootstrap peer, and as a newcomer would have them do.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::job::{Job, Progress, TELLTALE};
use super::network::Link;
use super::node::{Node, grid, meet};
use super::sandbox::Lab;
use super::wait_until;

const MDNS: &str = "udp dport 5353";

pub fn mdns(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 5.0)?;
    let (_, hosts) = Link::with_hosts(4)?;
    for host in &hosts {
        host.filter("input", MDNS, "mdns", "drop")?;
    }
    let mut members = vec![Node::new(lab, &hosts[0], 0).found()?];
    let ticket = members[0].ask(&["invite", "--no-addresses"])?;
    for host in &hosts[1..3] {
        members.push(Node::new(lab, host, 1).join(&ticket)?);
    }
    let stranger = Node::new(lab, &hosts[3], 0).found()?;
    std::thread::sleep(Duration::from_secs(2));
    for member in &members {
        ensure!(member.sees(0)?, "{} found a peer while mDNS was blocked", member.name);
    }
    lab.say("nobody meets while mDNS is blocked");

    for host in &hosts {
        host.stop_filtering()?;
    }
    stranger.host.filter("input", "meta l4proto { tcp, udp } meta pkttype host iif != lo", "contact", "accept")?;
    meet(&members)?;
    wait_until("the stranger to make contact", || Ok(stranger.host.counted("contact")? > 0))?;
    lab.say("three members have met, and the stranger has reached them");

    let id = job.submit(&members[0], &[])?;
    Progress::wait_for_work(&members[1], &id)?;
    ensure!(has_program(&members[1])?, "a worker's disk does not show the program, so the search proves nothing");
    ensure!(!has_program(&stranger)?, "the stranger has the program");
    ensure!(stranger.list("jobs")?.is_empty(), "the stranger knows of the job");
    let own = job.submit(&stranger, &[])?;
    job.finish(lab, &members[0], &id)?;
    ensure!(stranger.ask(&["result", &id]).is_err(), "the stranger got the result");
    ensure!(stranger.sees(0)?, "the stranger lists a member");
    ensure!(Progress::at(&stranger, &own)?.reactions == 0, "somebody ran the stranger's job");
    for member in &members {
        ensure!(member.sees(2)? && member.list("jobs")?.len() == 1, "{} took the stranger in", member.name);
    }
    lab.say("the stranger got no peer, no job data and no work done");
    Ok(())
}

fn has_program(node: &Node) -> Result<bool> {
    Ok(Command::new("grep").args(["-rqsF", TELLTALE]).arg(node.home()).status()?.success())
}

pub fn bootstrap(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 5.0)?;
    let (_, hosts) = Link::with_hosts(5)?;
    let mut nodes = grid(lab, &hosts[..4])?;
    let ticket = nodes[0].ask(&["invite", "--no-addresses", "--submit"])?;
    let newcomer = Node::new(lab, &hosts[4], 0).with(&["--no-mdns", "--bootstrap", &nodes[1].multiaddr()]);
    nodes.push(newcomer.join(&ticket)?);
    meet(&nodes)?;
    lab.say("a node that knew one address has met all four others");

    nodes.remove(1).kill()?;
    lab.say("its bootstrap peer is killed");
    job.run(lab, &nodes[3]).map(drop)
}

pub fn newcomer(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 10.0)?;
    let (_, hosts) = Link::with_hosts(2)?;
    lab.hide_load()?;
    let first = Node::plain(lab, &hosts[0]).found()?;
    let ticket = first.ask(&["invite"])?;
    let _second = Node::plain(lab, &hosts[1]).join(&ticket)?;
    lab.say("ran `node`, `invite` and `node --join`");
    let workers = job.run(lab, &first)?;
    ensure!(workers.len() == 2, "only one of the two machines worked");
    Ok(())
}
