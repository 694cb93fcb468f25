//! What a member tells privately invited members about itself.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Working,
    /// It would work, if a job needed it.
    Idle,
    /// Its owner or their programs are using it.
    InUse,
    Paused,
    OnBattery,
    OffHours,
    /// It has no worker threads, or no right to work.
    NotLending,
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Working => "working",
            Self::Idle => "idle",
            Self::InUse => "in use",
            Self::Paused => "paused",
            Self::OnBattery => "on battery",
            Self::OffHours => "off hours",
            Self::NotLending => "not lending",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub cores: u32,
    /// Bytes.
    pub memory: u64,
    /// The system and the processor, as in `linux-x86_64`.
    pub platform: String,
    /// Of brownian.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub activity: Activity,
    pub machine: Machine,
}
