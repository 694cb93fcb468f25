//! The keys of the settings file, as people are told of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Number,
    Switch,
    Size,
    /// A size each second.
    Rate,
    Addresses,
}

#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    /// What holds while the key is not set, in words.
    pub default: &'static str,
    pub about: &'static str,
}

const fn key(name: &'static str, kind: Kind, default: &'static str, about: &'static str) -> Key {
    Key { name, kind, default, about }
}

/// Those that a running node follows.
pub(crate) const LIVE: &[Key] = &[
    key("threads", Kind::Number, "one a core", "the most cores to work on"),
    key("memory", Kind::Size, "half of the machine's", "the most to use, such as 4 GB"),
    key("disk", Kind::Size, "20 GB", "the most disk space for jobs' data"),
    key("bandwidth", Kind::Rate, "no cap", "the most to send and receive each second, such as 2 MB"),
    key("hours", Kind::Text, "any time", "when to work, such as Mon-Fri 18-8, Sat-Sun"),
    key("idle-after", Kind::Text, "3m", "how long keyboard and mouse must rest; 0s ignores them"),
    key("on-battery", Kind::Switch, "false", "work on battery too"),
    key("always", Kind::Switch, "false", "work whether or not the machine is idle"),
    key("native", Kind::Switch, "false", "run other members' native programs and scripts, in a sandbox"),
];

pub(crate) const AT_START: &[Key] = &[
    key("name", Kind::Text, "none", "what other members see beside this node's id"),
    key("low-priority", Kind::Switch, "true", "work at the lowest CPU and disk priority"),
    key("dashboard-port", Kind::Number, "none", "serve the dashboard and metrics on this loopback port"),
    key("listen", Kind::Addresses, "every interface", "where to listen for members"),
    key("bootstrap", Kind::Addresses, "none", "members to dial"),
    key("external", Kind::Addresses, "none", "where the internet reaches this node"),
    key("mdns", Kind::Switch, "true", "look for members on the local network"),
    key("upnp", Kind::Switch, "false", "ask the router to forward ports"),
    key("hole-punching", Kind::Switch, "true", "try to make relayed connections direct"),
    key("relay", Kind::Switch, "true", "carry traffic between other members"),
    key("relay-bandwidth", Kind::Rate, "10 MB", "the most to relay each second"),
    key("volunteer-bandwidth", Kind::Rate, "25 MB", "the most to exchange each second with a public volunteer"),
    key("max-peers", Kind::Number, "256", "the most members to be connected to"),
    key("rendezvous", Kind::Addresses, "none", "bootstrap peers of another Kademlia network"),
    key("rendezvous-protocol", Kind::Text, "/ipfs/kad/1.0.0", "that network's protocol id"),
];

impl Key {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        LIVE.iter().chain(AT_START)
    }

    pub fn find(typed: &str) -> Result<&'static Self, String> {
        let name = typed.trim().to_lowercase().replace('_', "-");
        let name = if name == "cores" { "threads" } else { &name };
        Self::all().find(|key| key.name == name).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(|key| key.name).collect();
            format!("there is no setting `{typed}`; there are {}", names.join(", "))
        })
    }

    /// Whether a change applies without a restart.
    pub fn is_live(&self) -> bool {
        LIVE.iter().any(|key| key.name == self.name)
    }
}
