//! Two campuses whose machines have public addresses behind firewalls, and one public node that is not told that it is.

use anyhow::{Result, ensure};

use super::job::Job;
use super::nat::Home;
use super::network::Link;
use super::node::{Node, PORT, meet};
use super::sandbox::Lab;
use super::wait_until;

/// `doctor` has the node test its addresses again, so asking it over and over soon shows any change.
fn doctor_says(node: &Node, words: &str) -> Result<bool> {
    Ok(String::from_utf8_lossy(&node.command(&["doctor"]).output()?.stdout).contains(words))
}

pub fn run(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 3.0)?;
    let internet = Link::new("wan", [198, 51, 100, 0])?;
    let public = internet.add_host("public", 1)?;
    let campuses =
        [Home::routed(&internet, 1, [203, 0, 113, 0].into())?, Home::routed(&internet, 2, [192, 0, 2, 0].into())?];
    let mut hosts = Vec::new();
    for (campus, other) in [(&campuses[0], &campuses[1]), (&campuses[1], &campuses[0])] {
        for host in [campus.machine.clone(), campus.add_neighbour()?] {
            public.route(host.address, campus.router.address)?;
            // No hole can be punched, so only a relay joins the campuses.
            other.router.filter("forward", &host.is("daddr"), "blocked", "drop")?;
            hosts.push(host);
        }
    }
    ensure!(public.probe(&hosts[0], 5)?.loss == 1.0, "a campus machine can be reached from outside");
    ensure!(hosts[1].probe(&hosts[0], 5)?.loss == 0.0, "a campus machine cannot be reached by its neighbour");

    // Each campus is on its own at first, so its machines have only each other to ask.
    public.filter("input", "iifname wan ct state new", "closed", "drop")?;
    let founder = Node::new(lab, &public, 0).with(&["--no-mdns"]).found()?;
    let ticket = founder.ask(&["invite", "--submit"])?;
    let mut nodes = Vec::new();
    for (index, host) in hosts.iter().enumerate() {
        let neighbour = format!("/ip4/{}/tcp/{PORT}", hosts[index ^ 1].address);
        nodes.push(Node::new(lab, host, index / 2).with(&["--no-mdns", "--bootstrap", &neighbour]).join(&ticket)?);
    }
    nodes.chunks(2).try_for_each(meet)?;
    std::thread::sleep(std::time::Duration::from_secs(6));
    lab.say("the neighbours on each campus have met");

    public.stop_filtering()?;
    wait_until("the public node to find that it is", || doctor_says(&founder, "is public at"))?;
    for node in &nodes {
        ensure!(!doctor_says(node, "is public at")?, "{} takes itself for public", node.name);
        let circuit = format!("through the relay at /ip4/{}/", public.address);
        wait_until(&format!("{} to have a relay", node.name), || doctor_says(node, &circuit))?;
    }
    nodes.push(founder);
    meet(&nodes)?;
    let relayed = nodes[0].list("peers")?.iter().filter(|peer| peer["route"] == "relayed").count();
    ensure!(relayed == 2, "{relayed} of a node's peers are relayed, and not the other campus's two");
    lab.say("the campuses have met through the public node");
    job.run(lab, &nodes[0])?;

    public.filter("input", "iifname wan ct state new", "closed", "reject")?;
    wait_until("the public address to be withdrawn", || Ok(!doctor_says(&nodes[4], "is public at")?))?;
    lab.say("behind a new firewall, the public node no longer takes itself for public");
    Ok(())
}
