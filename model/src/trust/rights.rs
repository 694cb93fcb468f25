//! What a certificate allows.

use std::fmt;
use std::ops::BitOr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A set of rights. Reads and prints as a list such as `work,keep`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rights(pub(super) u8);

const NAMES: [(Rights, &str); 4] =
    [(Rights::WORK, "work"), (Rights::SUBMIT, "submit"), (Rights::KEEP, "keep"), (Rights::INVITE, "invite")];

impl Rights {
    pub const NONE: Self = Self(0);
    /// Run steps.
    pub const WORK: Self = Self(1);
    /// Start jobs.
    pub const SUBMIT: Self = Self(2);
    /// Seal a job's ledger, count as a copy, and check others' work.
    pub const KEEP: Self = Self(4);
    /// Issue tickets, and revoke those who came by them.
    pub const INVITE: Self = Self(8);
    pub const ALL: Self = Self(15);

    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().filter(move |(right, _)| self.contains(*right)).map(|(_, name)| name)
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.names().collect::<Vec<_>>().join(",");
        f.pad(if names.is_empty() { "none" } else { &names })
    }
}

impl fmt::Debug for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a right; the rights are work, submit, keep and invite")]
pub struct UnknownRight(String);

impl FromStr for Rights {
    type Err = UnknownRight;

    fn from_str(text: &str) -> Result<Self, UnknownRight> {
        text.split([',', ' ']).filter(|word| !word.is_empty()).try_fold(Self::NONE, |rights, word| {
            let mut known = NAMES.into_iter().chain([(Self::NONE, "none"), (Self::ALL, "all")]);
            let (right, _) =
                known.find(|(_, name)| name.eq_ignore_ascii_case(word)).ok_or_else(|| UnknownRight(word.into()))?;
            Ok(rights | right)
        })
    }
}
