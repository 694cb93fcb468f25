//! Hosts, links and firewalls. Each host is a network namespace, and each link a bridge.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::sandbox::{Lab, Process, execute};
use super::wait_until;

/// A /24 or /64 network.
pub struct Link {
    name: String,
    network: IpAddr,
}

#[derive(Clone)]
pub struct Host {
    pub name: String,
    /// On the link that the host was made on.
    pub address: IpAddr,
}

/// What became of some datagrams sent from one host to another.
pub struct Probe {
    pub loss: f64,
    pub least_delay: Option<Duration>,
}

fn ip(arguments: &str) -> Result<()> {
    execute(Command::new("ip").args(arguments.split_whitespace())).map(drop)
}

fn add_bridge(name: &str) -> Result<()> {
    ip(&format!("link add name {name} up type bridge mcast_snooping 0"))
}

impl Link {
    pub fn new(name: &str, network: impl Into<IpAddr>) -> Result<Self> {
        add_bridge(name)?;
        Ok(Self { name: name.to_owned(), network: network.into() })
    }

    /// A local network with so many hosts, named `host1` and up.
    pub fn with_hosts(count: u8) -> Result<(Self, Vec<Host>)> {
        let link = Self::new("lan", [10, 77, 0, 0])?;
        let hosts = (1..=count).map(|number| link.add_host(&format!("host{number}"), number)).collect::<Result<_>>()?;
        Ok((link, hosts))
    }

    pub fn add_host(&self, name: &str, number: u8) -> Result<Host> {
        ip(&format!("netns add {name}"))?;
        ip(&format!("-n {name} link set lo up"))?;
        let host = Host { name: name.to_owned(), address: self.plug(name, number)? };
        host.nft("add table inet lab")?;
        for hook in ["input", "forward"] {
            host.nft(&format!("add chain inet lab {hook} {{ type filter hook {hook} priority 0; }}"))?;
        }
        Ok(host)
    }

    /// Gives a host an interface, named after this link.
    pub fn plug(&self, host: &str, number: u8) -> Result<IpAddr> {
        let link = &self.name;
        let (address, suffix) = match self.network {
            IpAddr::V4(network) => (Ipv4Addr::from_bits(network.to_bits() + u32::from(number)).into(), "24"),
            IpAddr::V6(network) => (Ipv6Addr::from_bits(network.to_bits() + u128::from(number)).into(), "64 nodad"),
        };
        ip(&format!("link add name {link}-{host} up master {link} type veth peer name {link} netns {host}"))?;
        // Without IPv6 link-local addresses, no packet can slip past a rule that names IPv4 addresses.
        ip(&format!("-n {host} link set {link} addrgenmode none"))?;
        ip(&format!("-n {host} address add {address}/{suffix} dev {link}"))?;
        if self.network.is_ipv6() {
            // A router needs one to find its neighbours.
            ip(&format!("-n {host} address add fe80::{number}/{suffix} dev {link}"))?;
        }
        ip(&format!("-n {host} link set {link} up"))?;
        Ok(address)
    }

    /// Passes a host's packets, both ways, through a user-space delay line, since not every kernel has netem.
    pub fn delay(&self, lab: &Lab, host: &Host, delay: Duration) -> Result<[Process; 2]> {
        let (link, name) = (&self.name, &host.name);
        add_bridge(&format!("slow-{name}"))?;
        ip(&format!("link set {link}-{name} master slow-{name}"))?;
        for (tap, bridge) in [("near", &format!("slow-{name}")), ("far", link)] {
            ip(&format!("tuntap add {tap}-{name} mode tap"))?;
            ip(&format!("link set {tap}-{name} up master {bridge}"))?;
        }
        let (socket, log) = (lab.file(&format!("wire-{name}")), format!("wire-{name}"));
        let mut hub = Command::new("vde_switch");
        hub.args(["--hub", "--tap", &format!("near-{name}"), "--sock"]).arg(&socket);
        let hub = lab.spawn(&log, &mut hub).context("install vde-switch")?;
        wait_until("vde_switch to start", || Ok(socket.join("ctl").exists()))?;
        let ends = format!("{}:tap://far-{name}", socket.display());
        let mut filter = Command::new("wirefilter");
        filter.args(["-v", &ends, "-d", &delay.as_millis().to_string()]);
        Ok([lab.spawn(&log, &mut filter).context("install vde-wirefilter")?, hub])
    }
}

impl Host {
    /// A command that runs on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name]).arg(program);
        command
    }

    pub fn nft(&self, script: &str) -> Result<String> {
        execute(self.command("nft").arg(script))
    }

    /// Counts the packets that match, on the `input` or `forward` hook, then applies a verdict such as `drop`.
    pub fn filter(&self, hook: &str, matching: &str, counter: &str, verdict: &str) -> Result<()> {
        self.nft(&format!("add counter inet lab {counter}"))?;
        self.nft(&format!("add rule inet lab {hook} {matching} counter name {counter} {verdict}")).map(drop)
    }

    pub fn stop_filtering(&self) -> Result<()> {
        self.nft("flush table inet lab").map(drop)
    }

    /// The bytes that a counter has seen.
    pub fn counted(&self, counter: &str) -> Result<u64> {
        let listing = execute(self.command("nft").args(["--json", "list", "counter", "inet", "lab", counter]))?;
        let listing: serde_json::Value = serde_json::from_str(&listing)?;
        listing["nftables"][1]["counter"]["bytes"].as_u64().context("nft listed no byte count")
    }

    /// `destination` is an address, or `default`.
    pub fn route(&self, destination: impl Display, gateway: IpAddr) -> Result<()> {
        ip(&format!("-n {} route add {destination} via {gateway}", self.name))
    }

    /// What a filter says for packets from this host, given `saddr`, or to it, given `daddr`.
    pub fn is(&self, end: &str) -> String {
        format!("{} {end} {}", if self.address.is_ipv6() { "ip6" } else { "ip" }, self.address)
    }

    /// Sends datagrams to another host, to show that the network is as the scenario says.
    pub fn probe(&self, to: &Host, datagrams: u16) -> Result<Probe> {
        let (sender, receiver) = (self.socket(0)?, to.socket(0)?);
        let (target, start) = (receiver.local_addr()?, Instant::now());
        receiver.set_read_timeout(Some(Duration::from_secs(1)))?;
        let delays = thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..datagrams {
                    // A datagram that cannot even be sent counts as lost.
                    let _ = sender.send_to(&start.elapsed().as_secs_f64().to_be_bytes(), target);
                    thread::sleep(Duration::from_millis(2));
                }
            });
            let mut sent = [0; 8];
            let mut delays = Vec::new();
            while delays.len() < datagrams.into() && receiver.recv(&mut sent).is_ok() {
                delays.push(start.elapsed().saturating_sub(Duration::from_secs_f64(f64::from_be_bytes(sent))));
            }
            delays
        });
        Ok(Probe { loss: 1.0 - delays.len() as f64 / f64::from(datagrams), least_delay: delays.into_iter().min() })
    }

    /// A socket stays in the namespace of the thread that made it.
    pub fn socket(&self, port: u16) -> Result<UdpSocket> {
        let (namespace, address) = (File::open(format!("/run/netns/{}", self.name))?, self.address);
        let maker = thread::spawn(move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Ok(UdpSocket::bind((address, port))?)
        });
        maker.join().map_err(|_| anyhow!("cannot make a socket on {}", self.name))?
    }
}
