//! What one member knows of the grid's members and revocations. Rosters only grow, so merging them converges.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Credential, Distrust, GridId, Rights, SecretKey, Signature, Standing};
use crate::PeerId;

const PURPOSE: &str = "brownian revocation 1";

/// Anyone can mint members of an open grid, so only this many of them are remembered.
const MAX_PUBLIC_MEMBERS: usize = 4096;

/// The inviter and the ticket that a credential came from.
type Source = (Option<PeerId>, Option<PeerId>);

/// Ends a member or a ticket. It counts against those chains in which its signer stands above its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    pub subject: PeerId,
    pub by: PeerId,
    signature: Signature,
}

impl Revocation {
    pub fn new(grid: GridId, subject: PeerId, by: &SecretKey) -> Self {
        Self { subject, by: by.id(), signature: by.sign(PURPOSE, [grid.0.0, subject.0].as_flattened()) }
    }

    fn is_genuine(&self, grid: GridId) -> bool {
        self.signature.verifies(&self.by, PURPOSE, [grid.0.0, self.subject.0].as_flattened())
    }
}

/// Part of a roster, as it is sent and stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entries {
    pub credentials: Vec<Credential>,
    pub revocations: Vec<Revocation>,
}

impl Entries {
    pub fn is_empty(&self) -> bool {
        self.credentials.is_empty() && self.revocations.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct Roster {
    grid: GridId,
    /// By member and then by source, so that no later ticket takes away what an earlier one granted.
    credentials: BTreeMap<PeerId, BTreeMap<Source, Credential>>,
    /// By subject and signer.
    revocations: BTreeMap<(PeerId, PeerId), Revocation>,
    public_members: usize,
}

impl Roster {
    pub fn new(grid: GridId) -> Self {
        Self { grid, credentials: BTreeMap::new(), revocations: BTreeMap::new(), public_members: 0 }
    }

    pub fn grid(&self) -> GridId {
        self.grid
    }

    /// Judges `peer`, which has proved that it holds its key and shows `credential`.
    pub fn judge(&self, peer: &PeerId, credential: &Credential, now: u64) -> Result<Standing, Distrust> {
        credential.verify_signatures(self.grid)?;
        if credential.subject() != *peer {
            return Err(Distrust::Forged);
        }
        self.standing_with(credential, now)
    }

    /// As [`Self::judge`], for a credential that has passed it before. The roster may hold a later one.
    pub fn standing_with(&self, credential: &Credential, now: u64) -> Result<Standing, Distrust> {
        let shown = self.in_force(credential, now);
        match self.standing(&credential.subject(), now) {
            Ok(known) if shown.is_ok_and(|shown| !known.rights.contains(shown.rights)) => shown,
            Ok(known) => Ok(known),
            Err(_) => shown,
        }
    }

    pub fn standing(&self, peer: &PeerId, now: u64) -> Result<Standing, Distrust> {
        self.in_force(self.credential(peer, now).ok_or(Distrust::Unknown)?, now)
    }

    /// The credential that does most for `peer`, in force or not.
    pub fn credential(&self, peer: &PeerId, now: u64) -> Option<&Credential> {
        self.credentials.get(peer)?.values().max_by_key(|credential| {
            let worth = self.in_force(credential, now).ok().map(|standing| (!standing.public, standing.rights));
            (worth, !credential.is_provisional(), credential.claims().expires.unwrap_or(u64::MAX))
        })
    }

    pub fn members(&self) -> impl Iterator<Item = PeerId> {
        self.credentials.keys().copied()
    }

    fn in_force(&self, credential: &Credential, now: u64) -> Result<Standing, Distrust> {
        let revoked = credential.grants().enumerate().any(|(index, grant)| {
            let mut above = credential.grants().take(index).filter(|above| above.is_member());
            above.any(|above| self.revocations.contains_key(&(grant.subject, above.subject)))
        });
        if revoked { Err(Distrust::Revoked) } else { credential.standing(now) }
    }

    /// Adds what is genuine and new, and returns it.
    pub fn merge(&mut self, mut entries: Entries) -> Entries {
        entries.credentials.retain(|credential| self.add(credential));
        entries.revocations.retain(|revocation| {
            let key = (revocation.subject, revocation.by);
            let mut signer = self.credentials.get(&revocation.by).into_iter().flat_map(BTreeMap::values);
            !self.revocations.contains_key(&key)
                && signer.any(|credential| credential.claims().rights.contains(Rights::INVITE))
                && revocation.is_genuine(self.grid)
                && self.revocations.insert(key, *revocation).is_none()
        });
        entries
    }

    fn add(&mut self, credential: &Credential) -> bool {
        let (subject, claims) = (credential.subject(), credential.claims());
        let source = (claims.invited_by, credential.ticket());
        let known = self.credentials.get(&subject).and_then(|by_source| by_source.get(&source));

        let new_public = claims.public && known.is_none();
        if known.is_some_and(|known| known.precedence() >= credential.precedence())
            || (new_public && self.public_members >= MAX_PUBLIC_MEMBERS)
            || credential.verify_signatures(self.grid).is_err()
        {
            return false;
        }
        self.public_members += usize::from(new_public);
        self.credentials.entry(subject).or_default().insert(source, credential.clone());
        true
    }

    /// Confirms the members that came by `inviter`'s private tickets while those are good, and returns the news.
    pub fn confirm(&mut self, inviter: &SecretKey, now: u64) -> Entries {
        let waiting = self.all().filter(|credential| self.in_force(credential, now).is_ok());
        let credentials = waiting.filter_map(|credential| credential.confirmed(inviter)).collect();
        self.merge(Entries { credentials, revocations: Vec::new() })
    }

    /// Everything, for the disk.
    pub fn entries(&self) -> Entries {
        Entries {
            credentials: self.all().cloned().collect(),
            revocations: self.revocations.values().copied().collect(),
        }
    }

    /// What members pass on to each other: all but the holders of public tickets.
    pub fn shared(&self) -> Entries {
        Entries {
            credentials: self.all().filter(|credential| !credential.claims().public).cloned().collect(),
            revocations: self.revocations.values().copied().collect(),
        }
    }

    /// What a holder of a public ticket is told: the privately invited members, and the revocations that concern them.
    /// None of that grows with the number of such holders.
    pub fn shared_with_volunteers(&self) -> Entries {
        let mut entries = self.shared();
        let named: BTreeSet<_> =
            entries.credentials.iter().flat_map(Credential::grants).map(|grant| grant.subject).collect();
        entries.revocations.retain(|revocation| named.contains(&revocation.subject));
        entries
    }

    /// Drops all that is known of holders of public tickets, other than `me`.
    pub fn forget_volunteers(&mut self, me: PeerId) {
        self.credentials.retain(|peer, by_source| *peer == me || by_source.values().any(|it| !it.claims().public));
        self.public_members = self.all().filter(|credential| credential.claims().public).count();
        let named: BTreeSet<_> = self.all().flat_map(Credential::grants).map(|grant| grant.subject).collect();
        self.revocations.retain(|(subject, _), _| named.contains(subject));
    }

    /// Equal for two rosters exactly when they would share the same entries.
    pub fn digest(&self) -> [u8; 32] {
        let private = self.all().filter(|credential| !credential.claims().public);
        let certificates = private.filter_map(|credential| credential.links.last()).map(|(_, signature)| signature);
        let mut hasher = blake3::Hasher::new();
        for signature in certificates.chain(self.revocations.values().map(|revocation| &revocation.signature)) {
            hasher.update(&signature.0);
        }
        hasher.finalize().into()
    }

    fn all(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.values().flat_map(BTreeMap::values)
    }
}
