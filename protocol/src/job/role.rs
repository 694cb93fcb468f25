//! A member either keeps a job's ledger or follows the member that does, never both.

use std::sync::Arc;

use super::follow::Follower;
use super::keep::Keeper;
use crate::Entry;

#[derive(Debug)]
pub enum Role {
    Keeper(Box<Keeper>),
    Follower(Box<Follower>),
}

impl Role {
    pub fn is_keeper(&self) -> bool {
        matches!(self, Self::Keeper(_))
    }

    pub fn keeper(&self) -> Option<&Keeper> {
        if let Self::Keeper(keeper) = self { Some(keeper) } else { None }
    }

    pub fn keeper_mut(&mut self) -> Option<&mut Keeper> {
        if let Self::Keeper(keeper) = self { Some(keeper) } else { None }
    }

    pub fn follower(&self) -> Option<&Follower> {
        if let Self::Follower(follower) = self { Some(follower) } else { None }
    }

    pub fn follower_mut(&mut self) -> Option<&mut Follower> {
        if let Self::Follower(follower) = self { Some(follower) } else { None }
    }

    /// Passes an event to the follower. A keeper has nobody to sync with, so it ignores the event.
    pub fn if_following(&mut self, event: impl FnOnce(&mut Follower)) {
        if let Self::Follower(follower) = self {
            event(follower);
        }
    }

    /// The entries that are on their way to the keeper.
    pub fn posted(&self) -> &[Arc<Entry>] {
        self.follower().map_or(&[], Follower::posted)
    }
}
