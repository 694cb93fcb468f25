//! Chains of certificates.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Rights, SecretKey, Signature};
use crate::PeerId;

const PURPOSE: &str = "brownian certificate 1";

/// Bounds the signatures that a stranger can make a node verify.
pub(super) const MAX_LINKS: usize = 16;

/// A grid's public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GridId(pub PeerId);

impl fmt::Display for GridId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why a credential is worth nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Distrust {
    #[error("it belongs to another grid")]
    OtherGrid,
    #[error("its certificate is not genuine")]
    Forged,
    #[error("its certificate grants more than its issuer may")]
    Overreach,
    #[error("its membership has expired")]
    Expired,
    #[error("its ticket ran out before its inviter confirmed it")]
    TicketExpired,
    #[error("it has been revoked")]
    Revoked,
    #[error("it is not a member")]
    Unknown,
}

/// What a valid credential amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub rights: Rights,
    /// It came by an open grid's public ticket, so nobody vouches for it.
    pub public: bool,
    /// When the membership ends.
    pub expires: Option<u64>,
    /// It rests on a ticket alone, and lapses at this time unless its inviter confirms it first.
    pub confirm_by: Option<u64>,
    /// `None` for the founder.
    pub invited_by: Option<PeerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    /// With the ticket that it came by.
    #[serde(rename = "m")]
    Member(Option<PeerId>),
    /// With the time until which it admits machines.
    #[serde(rename = "t")]
    Ticket(Option<u64>),
    #[serde(rename = "p")]
    PublicTicket(Option<u64>),
}

/// What one link of a chain says. The short names keep tickets short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Grant {
    #[serde(rename = "s")]
    pub subject: PeerId,
    #[serde(rename = "k")]
    pub role: Role,
    #[serde(rename = "r")]
    pub rights: Rights,
    #[serde(rename = "i")]
    pub issued: u64,
    #[serde(rename = "e")]
    pub expires: Option<u64>,
}

impl Grant {
    fn signed_bytes(&self, grid: GridId) -> Vec<u8> {
        let (role, ticket, deadline) = match self.role {
            Role::Member(ticket) => (u8::from(ticket.is_some()), ticket.map(|ticket| ticket.0), None),
            Role::Ticket(deadline) => (2, None, deadline),
            Role::PublicTicket(deadline) => (3, None, deadline),
        };
        let flags = [role, self.rights.0, self.expires.is_some().into(), deadline.is_some().into()];
        let keys = [grid.0.0, self.subject.0, ticket.unwrap_or_default()];
        let times = [self.issued, self.expires.unwrap_or(0), deadline.unwrap_or(0)].map(u64::to_le_bytes);
        [&flags, keys.as_flattened(), times.as_flattened()].concat()
    }

    pub fn is_member(&self) -> bool {
        matches!(self.role, Role::Member(_))
    }

    fn deadline(&self) -> Option<u64> {
        match self.role {
            Role::Member(_) => None,
            Role::Ticket(deadline) | Role::PublicTicket(deadline) => deadline,
        }
    }
}

/// Proof of membership: certificates from the grid's key down to one member's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    #[serde(rename = "g")]
    pub(super) grid: GridId,
    #[serde(rename = "l")]
    pub(super) links: Vec<(Grant, Signature)>,
}

impl Credential {
    /// Makes a grid of one. The grid's key is needed for nothing else.
    pub fn found(grid_key: SecretKey, founder: PeerId, now: u64) -> Self {
        let grant =
            Grant { subject: founder, role: Role::Member(None), rights: Rights::ALL, issued: now, expires: None };
        Self { grid: GridId(grid_key.id()), links: Vec::new() }.extended(&grid_key, grant)
    }

    pub fn grid(&self) -> GridId {
        self.grid
    }

    /// The member that this credential is for.
    pub fn subject(&self) -> PeerId {
        self.grants().next_back().map_or(self.grid.0, |grant| grant.subject)
    }

    /// The key of the ticket that the member came by.
    pub fn ticket(&self) -> Option<PeerId> {
        let mut grants = self.grants().rev();
        match (grants.next()?.role, grants.next()) {
            (_, Some(issuer)) if !issuer.is_member() => Some(issuer.subject),
            (Role::Member(ticket), _) => ticket,
            _ => None,
        }
    }

    /// The members who vouch for the subject, the founder first. Each of them may revoke it.
    pub fn sponsors(&self) -> impl DoubleEndedIterator<Item = PeerId> {
        let above = self.grants().take(self.links.len().saturating_sub(1));
        above.filter(|grant| grant.is_member()).map(|grant| grant.subject)
    }

    /// Checks everything but revocation, which takes a [`Roster`](super::Roster).
    pub fn verify(&self, grid: GridId, now: u64) -> Result<Standing, Distrust> {
        self.verify_signatures(grid)?;
        self.standing(now)
    }

    pub(super) fn verify_signatures(&self, grid: GridId) -> Result<(), Distrust> {
        if self.grid != grid {
            return Err(Distrust::OtherGrid);
        }
        if self.links.len() > MAX_LINKS || !self.grants().next_back().is_some_and(Grant::is_member) {
            return Err(Distrust::Forged);
        }
        let mut issuer: Option<&Grant> = None;
        for (index, (grant, signature)) in self.links.iter().enumerate() {
            let signer = issuer.map_or(grid.0, |issuer| issuer.subject);
            if !signature.verifies(&signer, PURPOSE, &grant.signed_bytes(grid)) {
                return Err(Distrust::Forged);
            }
            let may_issue = |issuer: &Grant| match issuer.role {
                Role::Member(_) => issuer.rights.contains(Rights::INVITE),
                // A ticket certifies one machine, which can certify nobody until it is confirmed.
                Role::Ticket(_) => index + 1 == self.links.len(),
                Role::PublicTicket(_) => index + 1 == self.links.len() && Rights::WORK.contains(grant.rights),
            };
            if issuer.is_some_and(|issuer| !may_issue(issuer) || !issuer.rights.contains(grant.rights)) {
                return Err(Distrust::Overreach);
            }
            issuer = Some(grant);
        }
        Ok(())
    }

    /// What the chain claims, whether or not that is genuine or still in force.
    pub fn claims(&self) -> Standing {
        Standing {
            rights: self.grants().next_back().map_or(Rights::NONE, |grant| grant.rights),
            public: self.grants().any(|grant| matches!(grant.role, Role::PublicTicket(_))),
            expires: self.grants().filter_map(|grant| grant.expires).min(),
            confirm_by: self.grants().filter_map(Grant::deadline).min(),
            invited_by: self.sponsors().next_back(),
        }
    }

    pub(super) fn standing(&self, now: u64) -> Result<Standing, Distrust> {
        match self.claims() {
            Standing { expires: Some(end), .. } if end <= now => Err(Distrust::Expired),
            Standing { confirm_by: Some(end), .. } if end <= now => Err(Distrust::TicketExpired),
            standing => Ok(standing),
        }
    }

    /// Whether the subject certified itself with a ticket.
    pub fn is_provisional(&self) -> bool {
        !self.grants().all(Grant::is_member)
    }

    /// The lasting credential that replaces this provisional one, if `inviter` issued its private ticket.
    pub(super) fn confirmed(&self, inviter: &SecretKey) -> Option<Self> {
        let [above @ .., (ticket, _), (member, _)] = &self.links[..] else { return None };
        if !matches!(ticket.role, Role::Ticket(_)) || above.last()?.0.subject != inviter.id() {
            return None;
        }
        let grant = Grant { subject: member.subject, role: Role::Member(Some(ticket.subject)), ..*ticket };
        Some(Self { grid: self.grid, links: above.to_vec() }.extended(inviter, grant))
    }

    /// Orders the credentials that one ticket gave one member, alike on every node. A confirmation wins.
    pub(super) fn precedence(&self) -> impl Ord + use<> {
        let signature = self.links.last().map(|(_, signature)| *signature);
        (!self.is_provisional(), self.grants().map(|grant| grant.issued).max(), signature)
    }

    pub(super) fn extended(&self, issuer: &SecretKey, grant: Grant) -> Self {
        let mut chain = self.clone();
        chain.links.push((grant, issuer.sign(PURPOSE, &grant.signed_bytes(self.grid))));
        chain
    }

    pub(super) fn grants(&self) -> impl DoubleEndedIterator<Item = &Grant> + ExactSizeIterator {
        self.links.iter().map(|(grant, _)| grant)
    }
}
