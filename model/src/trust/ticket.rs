//! Invitations, and the one line of text that carries them.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_NOPAD;
use serde_bytes::{ByteArray, ByteBuf};

use super::credential::{Grant, MAX_LINKS, Role};
use super::{Credential, Distrust, GridId, Rights, SecretKey};
use crate::PeerId;

const PREFIX: &str = "brownian";
const VERSION: char = '1';
const CHECKSUM_BYTES: usize = 4;
const MAX_CHARACTERS: usize = 64 * 1024;

/// The terms on which a ticket admits machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invitation {
    pub rights: Rights,
    /// For anyone to use: its holders may only work, and their work is checked.
    pub public: bool,
    /// The ticket admits nobody new after this time.
    pub admits_until: Option<u64>,
    /// Those whom it admitted stop being members at this time.
    pub membership_ends: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TicketError {
    #[error("this is not a ticket: a ticket is the one line, starting with `{PREFIX}`, that `brownian invite` prints")]
    NotATicket,
    #[error("this ticket was made by another version of brownian")]
    Version,
    #[error("this ticket is cut short or mistyped; copy the whole line again")]
    Damaged,
    #[error("this ticket has expired; ask for a new one")]
    Expired,
    #[error("this ticket is not valid: {0}")]
    Invalid(Distrust),
    #[error("this node lacks the right to {0}, so it cannot issue that ticket")]
    Lacks(Rights),
    #[error("a public ticket gives only the right to work")]
    PublicRights,
    #[error("this node cannot invite until it has met the member who invited it")]
    Unconfirmed,
    #[error("this node is too many invitations away from the grid's founder to invite others")]
    TooDeep,
}

/// Lets machines join a grid. It holds a key of its own, never the grid's or a member's.
#[derive(Clone, Debug)]
pub struct Ticket {
    chain: Credential,
    key: SecretKey,
    /// Where to find the grid: multiaddresses in their binary form.
    pub addresses: Vec<Vec<u8>>,
}

impl Ticket {
    /// `key` is a fresh key for the ticket alone.
    pub fn issue(
        inviter: &SecretKey,
        credential: &Credential,
        key: SecretKey,
        terms: Invitation,
        now: u64,
    ) -> Result<Self, TicketError> {
        let own = credential.standing(now).map_err(TicketError::Invalid)?;
        let lacking = (terms.rights | Rights::INVITE).without(own.rights);
        if lacking != Rights::NONE {
            return Err(TicketError::Lacks(lacking));
        } else if terms.public && !Rights::WORK.contains(terms.rights) {
            return Err(TicketError::PublicRights);
        } else if credential.is_provisional() {
            return Err(TicketError::Unconfirmed);
        } else if credential.links.len() + 2 > MAX_LINKS {
            return Err(TicketError::TooDeep);
        }
        let role = if terms.public { Role::PublicTicket(terms.admits_until) } else { Role::Ticket(terms.admits_until) };
        let grant =
            Grant { subject: key.id(), role, rights: terms.rights, issued: now, expires: terms.membership_ends };
        Ok(Self { chain: credential.extended(inviter, grant), key, addresses: Vec::new() })
    }

    pub fn grid(&self) -> GridId {
        self.chain.grid
    }

    /// The public half of the ticket's key, by which it is revoked.
    pub fn id(&self) -> PeerId {
        self.key.id()
    }

    /// The member who issued it and those above, any of whom may revoke it.
    pub fn sponsors(&self) -> impl Iterator<Item = PeerId> {
        self.chain.sponsors()
    }

    /// The lasting credential of one of the ticket's sponsors, which is part of the ticket. It holds even if the ticket
    /// has expired, so a sponsor that has lost all but its key can return.
    pub fn credential_of_sponsor(&self, sponsor: PeerId, now: u64) -> Option<Credential> {
        let last = self.chain.grants().position(|grant| grant.is_member() && grant.subject == sponsor)?;
        let credential = Credential { grid: self.grid(), links: self.chain.links[..=last].to_vec() };
        credential.verify(self.grid(), now).is_ok().then_some(credential)
    }

    /// Certifies `member`, provisionally.
    pub fn redeem(&self, member: PeerId, now: u64) -> Result<Credential, TicketError> {
        let ticket = self.chain.grants().next_back().ok_or(TicketError::Damaged)?;
        let grant = Grant { subject: member, role: Role::Member(Some(ticket.subject)), ..*ticket };
        let credential = self.chain.extended(&self.key, grant);
        match credential.verify(self.grid(), now) {
            Ok(_) => Ok(credential),
            Err(Distrust::Expired | Distrust::TicketExpired) => Err(TicketError::Expired),
            Err(other) => Err(TicketError::Invalid(other)),
        }
    }
}

type Encoded = (Credential, ByteArray<32>, Vec<ByteBuf>);

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses = self.addresses.iter().cloned().map(ByteBuf::from).collect();
        let encoded: Encoded = (self.chain.clone(), self.key.to_bytes().into(), addresses);
        f.write_str(&armour(cbor4ii::serde::to_vec(Vec::new(), &encoded).map_err(|_| fmt::Error)?))
    }
}

pub(super) fn armour(mut bytes: Vec<u8>) -> String {
    bytes.extend_from_slice(&blake3::hash(&bytes).as_bytes()[..CHECKSUM_BYTES]);
    format!("{PREFIX}{VERSION}{}", BASE32_NOPAD.encode(&bytes).to_ascii_lowercase())
}

impl FromStr for Ticket {
    type Err = TicketError;

    /// Mail and chat programs wrap, quote and capitalise what is pasted, so only letters and digits count.
    fn from_str(text: &str) -> Result<Self, TicketError> {
        let text: String = text.chars().filter(char::is_ascii_alphanumeric).take(MAX_CHARACTERS).collect();
        let text = text.to_ascii_lowercase();
        let versioned = text.strip_prefix(PREFIX).ok_or(TicketError::NotATicket)?;
        let body = match versioned.strip_prefix(VERSION) {
            Some(body) => body.to_ascii_uppercase(),
            None if versioned.starts_with(|c: char| c.is_ascii_digit()) => return Err(TicketError::Version),
            None => return Err(TicketError::NotATicket),
        };
        let bytes = BASE32_NOPAD.decode(body.as_bytes()).map_err(|_| TicketError::Damaged)?;
        let (bytes, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or(TicketError::Damaged)?;
        if !blake3::hash(bytes).as_bytes().starts_with(checksum) {
            return Err(TicketError::Damaged);
        }
        let (chain, key, addresses): Encoded = cbor4ii::serde::from_slice(bytes).map_err(|_| TicketError::Damaged)?;
        let addresses = addresses.into_iter().map(ByteBuf::into_vec).collect();
        Ok(Self { chain, key: SecretKey::from_bytes(key.into_array()), addresses })
    }
}
