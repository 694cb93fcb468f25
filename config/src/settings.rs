//! The settings of a node.

use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use multiaddr::{Multiaddr, Protocol};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::{Dirs, Error, Hours, private};

const MAX_THREADS: usize = 1024;
const MAX_NAME_CHARACTERS: usize = 64;
/// Below this, heartbeats and receipts would not get through.
const MIN_BANDWIDTH: ByteSize = ByteSize::kb(32);
/// Below this, the node itself would leave too little for a step.
pub const MIN_MEMORY: ByteSize = ByteSize::mb(256);

/// Each field is a key of the settings file, with `-` for `_`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// What other members see beside this node's id.
    pub name: String,
    /// Worker threads. With none, the node only holds, keeps and relays.
    pub threads: usize,
    /// Work whether or not the machine is idle.
    pub always: bool,
    /// How long keyboard and mouse must rest for the machine to be idle.
    #[serde(deserialize_with = "duration")]
    pub idle_after: Duration,
    /// Work on battery too.
    pub on_battery: bool,
    /// Run other members' native commands, in a sandbox.
    pub native: bool,
    /// When to work on other members' jobs.
    pub hours: Option<Hours>,
    /// Run worker threads at the lowest CPU and disk priority.
    pub low_priority: bool,
    /// Serve the dashboard on this port from the start, and not on any port once it is asked for.
    pub dashboard_port: Option<u16>,
    /// With none, the node listens on every interface, over TCP and QUIC, on a port that it keeps across restarts.
    #[serde(deserialize_with = "addresses")]
    pub listen: Vec<Multiaddr>,
    /// Members to dial, beside those in the ticket and those met before.
    #[serde(deserialize_with = "addresses")]
    pub bootstrap: Vec<Multiaddr>,
    /// Addresses at which the internet reaches this node. They go first in its tickets.
    #[serde(deserialize_with = "addresses")]
    pub external: Vec<Multiaddr>,
    /// Bootstrap peers of another Kademlia network, through which members find each other.
    #[serde(deserialize_with = "addresses")]
    pub rendezvous: Vec<Multiaddr>,
    /// The protocol id of that network.
    pub rendezvous_protocol: String,
    /// Look for members on the local network.
    pub mdns: bool,
    /// Ask the router to forward the node's ports.
    pub upnp: bool,
    /// Try to replace relayed connections with direct ones.
    pub hole_punching: bool,
    /// Carry traffic between members that cannot reach each other.
    pub relay: bool,
    /// The most that is relayed each second.
    pub relay_bandwidth: ByteSize,
    /// The most that is sent to and received from one holder of a public ticket each second.
    pub volunteer_bandwidth: ByteSize,
    /// The most that is sent and received each second, in all.
    pub bandwidth: Option<ByteSize>,
    /// The most that the node may use.
    pub memory: Option<ByteSize>,
    /// The most that jobs' data may take.
    pub disk: Option<ByteSize>,
    /// The most members to be connected to at once.
    pub max_peers: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: String::new(),
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            always: false,
            idle_after: Duration::from_secs(180),
            on_battery: false,
            native: false,
            hours: None,
            low_priority: true,
            dashboard_port: None,
            listen: Vec::new(),
            bootstrap: Vec::new(),
            external: Vec::new(),
            rendezvous: Vec::new(),
            rendezvous_protocol: "/ipfs/kad/1.0.0".into(),
            mdns: true,
            upnp: false,
            hole_punching: true,
            relay: true,
            relay_bandwidth: ByteSize::mb(10),
            volunteer_bandwidth: ByteSize::mb(25),
            bandwidth: None,
            memory: None,
            disk: None,
            max_peers: 256,
        }
    }
}

impl Settings {
    /// The defaults, overlaid with the settings file if there is one.
    pub fn load(dirs: &Dirs) -> Result<Self, Error> {
        let path = &dirs.settings_file;
        Self::parse(&read_text(path)?).map_err(|problem| Error::Invalid { path: path.clone(), problem })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let settings: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        settings.validate().map(|()| settings)
    }

    /// For a node of a throw-away grid: loopback only, always working.
    pub fn loopback(threads: usize) -> Self {
        let listen = vec![Multiaddr::from(std::net::Ipv4Addr::LOCALHOST).with(Protocol::Tcp(0))];
        Self { threads, always: true, native: true, low_priority: false, listen, mdns: false, ..Self::default() }
    }

    /// Checks what the types do not.
    pub fn validate(&self) -> Result<(), String> {
        let anonymous = |address: &&Multiaddr| !matches!(address.iter().last(), Some(Protocol::P2p(_)));
        if self.threads > MAX_THREADS {
            Err(format!("threads is {}, but at most {MAX_THREADS} are supported", self.threads))
        } else if self.name.chars().count() > MAX_NAME_CHARACTERS || self.name.contains(char::is_control) {
            Err(format!("name must be one line of at most {MAX_NAME_CHARACTERS} characters"))
        } else if !self.rendezvous_protocol.starts_with('/') {
            Err("rendezvous-protocol must start with `/`, as in \"/ipfs/kad/1.0.0\"".into())
        } else if self.max_peers == 0 {
            Err("max-peers must be at least 1".into())
        } else if self
            .bandwidth
            .into_iter()
            .chain([self.relay_bandwidth, self.volunteer_bandwidth])
            .any(|rate| rate < MIN_BANDWIDTH)
        {
            Err("a bandwidth is in bytes a second, such as \"2 MB\", and must be at least 32 kB".into())
        } else if self.external.iter().any(|address| matches!(address.iter().next(), Some(Protocol::Dnsaddr(_)))) {
            Err("an external address needs a host and a port, since relays cannot be dialled by /dnsaddr/".into())
        } else if self.memory.is_some_and(|cap| cap < MIN_MEMORY) {
            Err("memory is a size such as \"4 GB\", and must be at least 256 MB".into())
        } else if let Some(address) = self.rendezvous.iter().find(anonymous) {
            Err(format!("the rendezvous address {address} must end in /p2p/ and that peer's id"))
        } else {
            Ok(())
        }
    }
}

/// A file that is missing is empty.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    String::from_utf8(private::read(path)?.unwrap_or_default()).map_err(|_| Error::Invalid {
        path: path.to_owned(),
        problem: "this file is not UTF-8 text; save it as UTF-8".into(),
    })
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let time = String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(&text).ok());
    time.ok_or_else(|| D::Error::custom("expected a time with a unit, such as \"5m\" or \"90s\""))
}

/// Reads a multiaddress that a node can use: a host with a TCP or QUIC port, or a `dnsaddr` name.
pub fn parse_address(text: &str) -> Result<Multiaddr, Error> {
    use Protocol::{Dns, Dns4, Dns6, Dnsaddr, Ip4, Ip6, QuicV1, Tcp, Udp};
    let usable = |address: &Multiaddr| match &address.iter().collect::<Vec<_>>()[..] {
        [Dnsaddr(_), ..] => true,
        [Ip4(_) | Ip6(_) | Dns(_) | Dns4(_) | Dns6(_), port @ ..] => {
            matches!(port, [Tcp(_), ..] | [Udp(_), QuicV1, ..])
        }
        _ => false,
    };
    text.trim().trim_end_matches('/').parse().ok().filter(usable).ok_or_else(|| Error::Address(text.into()))
}

fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Multiaddr>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an address in quotes, or a list of them")]
    enum Written {
        One(String),
        Many(Vec<String>),
    }
    let texts = match Written::deserialize(deserializer)? {
        Written::One(text) => vec![text],
        Written::Many(texts) => texts,
    };
    texts.iter().map(|text| parse_address(text).map_err(D::Error::custom)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_overlays_the_defaults() {
        let text = "\u{feff}threads = 3\r\ndisk = \"2 GB\"\r\nbootstrap = \"/dns/example.org/tcp/1\"\r\n";
        let bootstrap = vec!["/dns/example.org/tcp/1".parse().unwrap()];
        let expected = Settings { threads: 3, disk: Some(ByteSize::gb(2)), bootstrap, ..Settings::default() };
        assert_eq!(Settings::parse(text), Ok(expected));
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            ("thread = 3", "unknown field `thread`"),
            ("threads = -1", "line 1"),
            ("threads = 5000", "at most 1024"),
            ("listen = [\"10.0.0.1:80\"]", "`10.0.0.1:80` is not an address"),
            ("listen = \"/ip4/10.0.0.1\"", "is not an address"),
            ("external = \"/dnsaddr/example.org\"", "a host and a port"),
            ("bandwidth = 10", "bytes a second"),
            ("rendezvous = \"/ip4/10.0.0.1/tcp/1\"", "/p2p/"),
        ] {
            let problem = Settings::parse(text).unwrap_err();
            assert!(problem.contains(cause), "{text}: {problem}");
        }
    }

    #[test]
    fn a_missing_file_means_the_defaults() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(Settings::load(&Dirs::within(dir.path().join("absent"))).unwrap(), Settings::default());
    }
}
