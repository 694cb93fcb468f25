//! The data directory: its lock, the node's key, and what it remembers of its grid.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use config::{Multiaddr, private};
use model::PeerId;
use model::trust::{Credential, Entries, GridId, Roster, SecretKey, Ticket, TicketError};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use storage::{Durability, format};
use tracing::{info, warn};

use super::network::{AddressBook, Gate};
use super::{Error, unix_time};
use crate::control::Given;

/// Holds all that belongs to the current grid, so that joining another sets it aside in one move.
const GRID: &str = "grid";
const LEFT: &str = "left";
/// Says whose files these are, even when the roster is lost.
const GRID_ID: &str = "id";
const ROSTER: &str = "roster";
const BOOK: &str = "peers";
const CHOICES: &str = "choices";
const GIVEN: &str = "given";

/// What the machine's owner has told the node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Choices {
    pub paused: bool,
    pub refused: BTreeSet<PeerId>,
}

pub struct Home {
    dir: PathBuf,
    pub key: SecretKey,
    pub durability: Durability,
    pub choices: Mutex<Choices>,
    /// Held from taking a snapshot until it is written, so an older one never replaces a newer.
    saving: Mutex<()>,
    /// The system lets go of it however the process ends.
    _lock: File,
}

impl Home {
    /// Takes the directory, and founds, joins or returns to a grid.
    pub fn open(
        dir: &Path,
        join: Option<&Ticket>,
        durability: Durability,
    ) -> Result<(Arc<Self>, (Roster, AddressBook)), Error> {
        private::create_dir(dir)?;
        let path = dir.join("lock");
        let failed = |cause| config::Error::File { path: path.clone(), cause };
        let lock = File::create(&path).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::AlreadyRunning(dir.to_owned()),
            TryLockError::Error(cause) => failed(cause).into(),
        })?;
        let key =
            if durability == Durability::None { private::random_key()? } else { private::key(&dir.join("node.key"))? };
        let choices = Mutex::new(load_or_default(&dir.join(CHOICES))?);
        let home = Self {
            dir: dir.to_owned(),
            key: SecretKey::from_bytes(key),
            durability,
            choices,
            saving: ().into(),
            _lock: lock,
        };
        let membership = home.enter_grid(join)?;
        Ok((Arc::new(home), membership))
    }

    pub fn grid_dir(&self) -> PathBuf {
        self.dir.join(GRID)
    }

    fn enter_grid(&self, join: Option<&Ticket>) -> Result<(Roster, AddressBook), Error> {
        let (me, now) = (self.key.id(), unix_time());
        let mut roster = match self.load_roster() {
            Err(Error::Membership(damage)) if join.is_some() => {
                warn!("{damage}; the ticket replaces it");
                None
            }
            loaded => loaded?,
        };
        let is_member = |roster: &Roster, grid| roster.grid() == grid && roster.standing(&me, now).is_ok();
        let redeem = |ticket: &Ticket| ticket.credential_of_sponsor(me, now).map_or_else(|| ticket.redeem(me, now), Ok);
        let credential = match join.map(|ticket| (ticket.grid(), redeem(ticket))) {
            // A service passes the same ticket at every start.
            Some((grid, Err(TicketError::Expired))) if roster.as_ref().is_some_and(|known| is_member(known, grid)) => {
                None
            }
            Some((_, redeemed)) => Some(redeemed?),
            None if roster.is_some() => None,
            None => Some(Credential::found(SecretKey::from_bytes(private::random_key()?), me, now)),
        };
        let labelled = || format::load(&self.grid_dir().join(GRID_ID)).ok().flatten();
        if let (Some(old), Some(new)) =
            (roster.as_ref().map(Roster::grid).or_else(labelled), credential.as_ref().map(Credential::grid))
            && old != new
        {
            self.switch(old, new)?;
            roster = self.load_roster()?;
        }
        private::create_dir(&self.grid_dir())?;
        private::restrict(&self.grid_dir())?;
        let mut book: AddressBook = load_or_default(&self.grid_dir().join(BOOK))?;
        if let Some(ticket) = join {
            book.ticket = ticket.addresses.iter().filter_map(|bytes| Multiaddr::try_from(bytes.clone()).ok()).collect();
            self.save_book(&book)?;
        }
        if let Some(credential) = credential {
            let roster = roster.get_or_insert_with(|| Roster::new(credential.grid()));
            roster.merge(Entries { credentials: vec![credential], revocations: Vec::new() });
            format::save(&self.grid_dir().join(GRID_ID), &roster.grid(), self.durability)?;
            self.write_roster(roster.grid(), roster.entries())?;
        }
        Ok((roster.ok_or(Error::NoCredential)?, book))
    }

    /// The old grid's jobs must not reach the new one, and its results and certificate must not be lost.
    fn switch(&self, old: GridId, new: GridId) -> Result<(), Error> {
        let left = self.dir.join(LEFT);
        let (aside, earlier) = (left.join(old.to_string()), left.join(new.to_string()));
        private::create_dir(&left)?;
        private::rename(&self.grid_dir(), &aside)?;
        info!("left grid {old:.12}; its files are in {}, and one of its tickets brings them back", aside.display());
        if earlier.exists() {
            private::rename(&earlier, &self.grid_dir())?;
        }
        Ok(())
    }

    fn load_roster(&self) -> Result<Option<Roster>, Error> {
        let saved = format::load(&self.grid_dir().join(ROSTER)).map_err(|error| match error {
            storage::Error::Unreadable(_) => Error::Membership(error),
            _ => error.into(),
        })?;
        Ok(saved.map(|(grid, entries)| {
            let mut roster = Roster::new(grid);
            roster.merge(entries);
            roster
        }))
    }

    fn write_roster(&self, grid: GridId, entries: Entries) -> Result<(), storage::Error> {
        format::save(&self.grid_dir().join(ROSTER), &(grid, entries), self.durability)
    }

    pub fn save_roster(&self, gate: &Mutex<Gate>) -> Result<(), storage::Error> {
        let (_turn, gate) = (self.saving.lock(), gate.lock());
        let (grid, entries) = (gate.roster.grid(), gate.roster.entries());
        drop(gate);
        self.write_roster(grid, entries)
    }

    pub fn save_book(&self, book: &AddressBook) -> Result<(), storage::Error> {
        format::save(&self.grid_dir().join(BOOK), book, self.durability)
    }

    pub fn load_given(&self) -> Result<Given, storage::Error> {
        load_or_default(&self.dir.join(GIVEN))
    }

    pub fn save_given(&self, given: &Given) -> Result<(), storage::Error> {
        format::save(&self.dir.join(GIVEN), given, self.durability)
    }

    pub fn save_choices(&self) -> Result<(), storage::Error> {
        let (_turn, choices) = (self.saving.lock(), self.choices.lock().clone());
        format::save(&self.dir.join(CHOICES), &choices, self.durability)
    }
}

/// For files whose loss is no reason not to start.
fn load_or_default<T: DeserializeOwned + Default>(path: &Path) -> Result<T, storage::Error> {
    match format::load(path) {
        Err(damage @ storage::Error::Unreadable(_)) => {
            warn!("{damage}; starting without it");
            Ok(T::default())
        }
        loaded => Ok(loaded?.unwrap_or_default()),
    }
}
