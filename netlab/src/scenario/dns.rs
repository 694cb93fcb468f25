//! Nodes that start before their machine has a working DNS server, and know their grid only by a name.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::job::Job;
use super::network::Link;
use super::node::{Node, PORT, meet};
use super::sandbox::{Lab, execute};

const HEADER_BYTES: usize = 12;

/// Answers every question with one IPv4 address.
fn serve(socket: &UdpSocket, address: Ipv4Addr) -> std::io::Result<()> {
    let mut query = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut query)?;
        let Some((header, rest)) = query[..length].split_at_checked(HEADER_BYTES) else { continue };
        // The question is a name that ends in a zero, a type and a class.
        let Some(question) = rest.iter().position(|byte| *byte == 0).and_then(|end| rest.get(..end + 5)) else {
            continue;
        };
        let one_answer = [0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0];
        let record_for_that_name = [0xc0, HEADER_BYTES as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4];
        let reply = [&header[..2], &one_answer, question, &record_for_that_name, &address.octets()].concat();
        socket.send_to(&reply, client)?;
    }
}

pub fn run(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 1.0)?;
    let (_, hosts) = Link::with_hosts(3)?;
    let IpAddr::V4(address) = hosts[0].address else { bail!("the link is not IPv4") };
    let socket = hosts[0].socket(53)?;
    std::thread::spawn(move || serve(&socket, address));
    let settings = lab.file("resolv.conf");
    fs::write(&settings, "")?;
    execute(Command::new("mount").arg("--bind").arg(&settings).arg("/etc/resolv.conf"))?;

    let mut nodes = vec![Node::new(lab, &hosts[0], 0).with(&["--no-mdns"]).found()?];
    let ticket = nodes[0].ask(&["invite", "--no-addresses"])?;
    let by_name = format!("/dns4/grid.example.org/tcp/{PORT}");
    // One node starts with no DNS server at all, and one with that of a network which it has left.
    for (host, text) in hosts[1..].iter().zip([String::new(), format!("nameserver {}\n", hosts[1].address)]) {
        fs::write(&settings, text)?;
        nodes.push(Node::new(lab, host, 1).with(&["--no-mdns", "--bootstrap", &by_name]).join(&ticket)?);
    }
    std::thread::sleep(std::time::Duration::from_secs(2));
    ensure!(nodes[0].sees(0)?, "a node found the grid without DNS");
    lab.say("nobody meets while DNS does not work");

    fs::write(&settings, format!("nameserver {address}\n"))?;
    meet(&nodes)?;
    lab.say("both nodes have found the grid by its name, without a restart");
    job.run(lab, &nodes[0]).map(drop)
}
