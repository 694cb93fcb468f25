//! One public node, and a submitter and a worker behind separate routers, which masquerade on IPv4 and only filter
//! on IPv6.

use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::job::Job;
use super::network::{Host, Link};
use super::node::{Node, meet};
use super::sandbox::{Lab, execute};
use super::wait_until;

const ROWS_PER_BLOCK: usize = 1000;
/// The table has 200,000 numbers of 31 bits. That is well above what a relay circuit carries by libp2p's defaults.
const LEAST_TABLE_BYTES: u64 = 700_000;

pub struct Home {
    pub router: Host,
    pub machine: Host,
    link: Link,
    gateway: IpAddr,
}

impl Home {
    fn new(internet: &Link, number: u8, network: IpAddr) -> Result<Self> {
        let home = Self::routed(internet, number, network)?;
        if network.is_ipv4() {
            home.router.nft("add chain inet lab outward { type nat hook postrouting priority 100; }")?;
            home.router.nft("add rule inet lab outward oifname wan masquerade")?;
        }
        Ok(home)
    }

    /// A network whose router translates no address, and drops whatever was not asked for.
    pub fn routed(internet: &Link, number: u8, network: IpAddr) -> Result<Self> {
        let router = internet.add_host(&format!("router{number}"), 10 + number)?;
        let link = Link::new(&format!("home{number}"), network)?;
        let machine = link.add_host(&format!("host{number}"), 2)?;
        let gateway = link.plug(&router.name, 1)?;
        machine.route("default", gateway)?;
        let switch = if network.is_ipv6() { "ipv6/conf/all/forwarding" } else { "ipv4/ip_forward" };
        execute(router.command("sh").args(["-c", &format!("echo 1 > /proc/sys/net/{switch}")]))?;
        // As on a home router. Were such a packet answered, its record would take the port that a punch needs.
        for hook in ["input", "forward"] {
            router.filter(hook, "iifname wan ct state new", "unsolicited", "drop")?;
        }
        Ok(Self { router, machine, link, gateway })
    }

    pub fn add_neighbour(&self) -> Result<Host> {
        let neighbour = self.link.add_host(&format!("{}b", self.machine.name), 3)?;
        neighbour.route("default", self.gateway).map(|()| neighbour)
    }

    /// The host whose address the internet sees.
    fn face(&self) -> &Host {
        if self.machine.address.is_ipv6() { &self.machine } else { &self.router }
    }
}

pub fn masquerading(lab: &Lab) -> Result<()> {
    run(lab, [[198, 51, 100, 0], [192, 168, 1, 0], [192, 168, 2, 0]].map(IpAddr::from))
}

pub fn firewalled(lab: &Lab) -> Result<()> {
    run(lab, [0, 1, 2].map(|number| IpAddr::from([0x2001, 0xdb8, number, 0, 0, 0, 0, 0])))
}

/// The public networks are those set aside for documentation, which are neither private nor anybody's.
fn run(lab: &Lab, [internet, first, second]: [IpAddr; 3]) -> Result<()> {
    let job = Job::lasting(lab, 3.0)?.with_table(ROWS_PER_BLOCK)?;
    let internet = Link::new("wan", internet)?;
    let public = internet.add_host("public", 1)?;
    let homes = [Home::new(&internet, 1, first)?, Home::new(&internet, 2, second)?];
    let each_way = [(&homes[0], &homes[1]), (&homes[1], &homes[0])];
    for (home, other) in each_way.into_iter().filter(|_| first.is_ipv6()) {
        public.route(home.machine.address, home.router.address)?;
        other.router.route(home.machine.address, home.router.address)?;
    }
    ensure!(public.probe(&homes[1].machine, 5)?.loss == 1.0, "a machine behind a router can be reached from outside");
    // The hardest start for a punch: the public node sees one home only over QUIC, and the other only over TCP.
    for (home, transport) in homes.iter().zip(["tcp", "udp"]) {
        let matching = format!("{} meta l4proto {transport}", public.is("daddr"));
        home.router.filter("forward", &matching, "barred", "drop")?;
    }
    homes[1].router.filter("forward", &homes[0].face().is("saddr"), "direct", "accept")?;

    // Without translation the hole lies at a node's own address, so `peers` cannot tell it from an open port.
    let punched = if first.is_ipv6() { "direct" } else { "punched" };
    let [mut founder, submitter, worker] = connect(lab, &public, &homes, punched)?;
    founder.kill()?;
    lab.say("the public node is killed");
    job.run(lab, &submitter)?;
    drop((submitter, worker));
    let direct = homes[1].router.counted("direct")?;
    lab.say(format!("{direct} bytes went straight from one home to the other"));
    ensure!(direct >= LEAST_TABLE_BYTES, "the job's table did not pass through the punched hole");

    for (home, other) in each_way {
        home.router.filter("forward", &other.face().is("daddr"), "blocked", "drop")?;
    }
    homes[1].router.filter("forward", &public.is("saddr"), "relayed", "accept")?;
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
