//! Two members with no address for each other meet through provider records on Kubo, another libp2p implementation.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::job::Job;
use super::network::{Host, Link};
use super::node::{Node, meet};
use super::sandbox::{Lab, Process, execute};
use super::wait_until;

/// Kubo keeps peers with private addresses in a Kademlia network of this name.
const SETTINGS: &str = "rendezvous-protocol = \"/ipfs/lan/kad/1.0.0\"\n";

pub fn run(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 3.0)?;
    let (_, hosts) = Link::with_hosts(3)?;
    let (_kubo, address) = start_kubo(lab, &hosts[2])?;
    lab.say(format!("Kubo is at {address}"));

    let node = |index, threads| Node::new(lab, &hosts[index], threads).with(&["--no-mdns"]);
    let founder = node(0, 0).found()?;
    let worker = node(1, 1).join(&founder.ask(&["invite", "--no-addresses"])?)?;
    let mut members = [founder, worker];
    std::thread::sleep(Duration::from_secs(2));
    for member in &mut members {
        ensure!(member.sees(0)?, "{} found a peer without Kubo", member.name);
        member.kill()?;
    }
    lab.say("the members do not meet by themselves");

    for member in &mut members {
        let directory = member.home().join(".config/brownian");
        fs::create_dir_all(&directory)?;
        fs::write(directory.join("settings.toml"), SETTINGS)?;
        member.start(&["--rendezvous", &address])?;
    }
    meet(&members)?;
    lab.say("they have met through Kubo");
    job.run(lab, &members[0]).map(drop)
}

/// Starts a Kubo that knows no other peer, and returns its address.
fn start_kubo(lab: &Lab, host: &Host) -> Result<(Process, String)> {
    let program = std::env::var_os("KUBO").unwrap_or_else(|| "ipfs".into());
    let ipfs = |arguments: &[&str]| -> Command {
        let mut command = host.command(&program);
        command.args(arguments).env("IPFS_PATH", lab.file("kubo")).env("IPFS_TELEMETRY", "off");
        command.env("HOME", lab.file("kubo"));
        command
    };
    // The test profile removes the bootstrap list, and turns off mDNS and fetched configuration.
    execute(&mut ipfs(&["init", "--profile=test"])).context("install Kubo, and put `ipfs` on PATH or set KUBO")?;
    let listen = format!("/ip4/{}/tcp/4001", host.address);
    execute(&mut ipfs(&["config", "--json", "Addresses.Swarm", &format!("[\"{listen}\"]")]))?;
    ensure!(execute(&mut ipfs(&["bootstrap", "list"]))?.is_empty(), "Kubo still has bootstrap peers");
    let id = execute(&mut ipfs(&["config", "Identity.PeerID"]))?;
    let daemon = lab.spawn("kubo", &mut ipfs(&["daemon", "--routing=dhtserver"]))?;
    wait_until("Kubo to start", || Ok(lab.file("kubo/api").exists()))?;
    Ok((daemon, format!("{listen}/p2p/{id}")))
}
