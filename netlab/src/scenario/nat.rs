//! One public node, and a submitter and a worker behind separate masquerading routers.

use anyhow::{Result, ensure};

use super::job::Job;
use super::network::{Host, Link};
use super::node::{Node, meet};
use super::sandbox::{Lab, execute};
use super::wait_until;

/// Set aside for documentation, and so neither private nor anybody's.
const INTERNET: [u8; 3] = [198, 51, 100];
const ROWS_PER_BLOCK: usize = 1000;
/// The table has 200,000 numbers of 31 bits. That is well above what a relay circuit carries by libp2p's defaults.
const LEAST_TABLE_BYTES: u64 = 700_000;

struct Home {
    router: Host,
    machine: Host,
}

impl Home {
    fn new(internet: &Link, number: u8) -> Result<Self> {
        let router = internet.add_host(&format!("router{number}"), 10 + number)?;
        let link = Link::new(&format!("home{number}"), [192, 168, number])?;
        let machine = link.add_host(&format!("host{number}"), 2)?;
        machine.route_through(link.plug(&router.name, 1)?)?;
        execute(router.command("sh").args(["-c", "echo 1 > /proc/sys/net/ipv4/ip_forward"]))?;
        router.nft("add chain inet lab outward { type nat hook postrouting priority 100; }")?;
        router.nft("add rule inet lab outward oifname wan masquerade")?;
        // As on a home router. Were such a packet answered, its record would take the port that a punch needs.
        router.filter("input", "iifname wan ct state new", "unsolicited", "drop")?;
        Ok(Self { router, machine })
    }
}

pub fn run(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 3.0)?.with_table(ROWS_PER_BLOCK)?;
    let internet = Link::new("wan", INTERNET)?;
    let public = internet.add_host("public", 1)?;
    let homes = [Home::new(&internet, 1)?, Home::new(&internet, 2)?];
    ensure!(public.probe(&homes[1].machine, 5)?.loss == 1.0, "a machine behind a router can be reached from outside");
    // The hardest start for a punch: the public node sees one home only over QUIC, and the other only over TCP.
    for (home, transport) in homes.iter().zip(["tcp", "udp"]) {
        let matching = format!("ip daddr {} meta l4proto {transport}", public.address);
        home.router.filter("forward", &matching, "barred", "drop")?;
    }
    let from_other_home = format!("ip saddr {}", homes[0].router.address);
    homes[1].router.filter("forward", &from_other_home, "direct", "accept")?;

    let [mut founder, submitter, worker] = connect(lab, &public, &homes, "punched")?;
    founder.kill()?;
    lab.say("the public node is killed");
    job.run(lab, &submitter)?;
    drop((submitter, worker));
    let direct = homes[1].router.counted("direct")?;
    lab.say(format!("{direct} bytes went straight from one home to the other"));
    ensure!(direct >= LEAST_TABLE_BYTES, "the job's table did not pass through the punched hole");

    for (home, other) in [(&homes[0], &homes[1]), (&homes[1], &homes[0])] {
        home.router.filter("forward", &format!("ip daddr {}", other.router.address), "blocked", "drop")?;
    }
    homes[1].router.filter("forward", &format!("ip saddr {}", public.address), "relayed", "accept")?;
    lab.say("the routers now drop all that they would send each other");
    let nodes = connect(lab, &public, &homes, "relayed")?;
    job.run(lab, &nodes[1])?;
    let relayed = homes[1].router.counted("relayed")?;
    lab.say(format!("{relayed} bytes reached the worker by way of the public node"));
    ensure!(relayed >= LEAST_TABLE_BYTES, "the job's table did not pass through the public node");
    Ok(())
}

/// Starts a new grid of a founder, a submitter and a worker, and waits until the homes are joined by that route.
fn connect<'a>(lab: &'a Lab, public: &Host, homes: &[Home; 2], route: &str) -> Result<[Node<'a>; 3]> {
    let node = |host: &Host, threads| Node::new(lab, host, threads).with(&["--no-mdns"]).in_round(route);
    let founder = node(public, 0);
    let external = founder.multiaddr();
    let quic = format!("{}/quic-v1", external.replace("/tcp/", "/udp/"));
    let founder = founder.with(&["--external", &external, "--external", &quic]).found()?;
    let submitter = node(&homes[0].machine, 0).join(&founder.ask(&["invite", "--submit"])?)?;
    let worker = node(&homes[1].machine, 1).join(&founder.ask(&["invite"])?)?;
    let nodes = [founder, submitter, worker];
    meet(&nodes)?;
    let has_route = || {
        let peers = nodes[1].list("peers")?;
        Ok(peers.iter().any(|peer| peer["name"] == nodes[2].host.name.as_str() && peer["route"] == route))
    };
    wait_until(&format!("a {route} connection between the homes"), has_route)?;
    lab.say(format!("the connection between the homes is {route}"));
    Ok(nodes)
}
