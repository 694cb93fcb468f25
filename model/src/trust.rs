//! Who belongs to a grid, and what each member may do.
//!
//! A grid is a key pair whose secret signs its founder's certificate and is then discarded. Every other member holds
//! a [`Credential`]: a chain of certificates that leads back to that key. A [`Ticket`] carries a throw-away key with
//! which a machine certifies itself, until the ticket's deadline; the inviter then confirms it for good. A [`Roster`]
//! is what one member knows of the others, revocations included. Times are seconds since the Unix epoch.

mod credential;
mod key;
mod rights;
mod roster;
#[cfg(test)]
mod tests;
mod ticket;

pub use credential::{Credential, Distrust, GridId, Standing};
pub use key::{SecretKey, Signature};
pub use rights::{Rights, UnknownRight};
pub use roster::{Entries, Revocation, Roster};
pub use ticket::{Invitation, Ticket, TicketError};
