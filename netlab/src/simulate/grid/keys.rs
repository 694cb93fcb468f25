//! Identities without cryptography. A peer's id spells out its number and its rights.

use model::PeerId;
use model::trust::{Rights, Signature};
use protocol::{Clearance, Trust};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Submitter,
    /// The default invitation: it works and keeps.
    Keeper,
    Worker,
    /// It came by an open grid's public ticket.
    Stranger,
}

pub fn identity(rng: &mut fastrand::Rng, index: usize, class: Class) -> PeerId {
    let mut id = [0; 32];
    rng.fill(&mut id);
    id[27..31].copy_from_slice(&(index as u32).to_le_bytes());
    id[31] = class as u8;
    PeerId(id)
}

pub fn index_of(peer: &PeerId) -> usize {
    u32::from_le_bytes([peer.0[27], peer.0[28], peer.0[29], peer.0[30]]) as usize
}

pub struct Keys(pub PeerId);

impl Trust for Keys {
    fn sign(&self, _purpose: &str, _message: &[u8]) -> Signature {
        let mut signature = [0; 64];
        signature[..32].copy_from_slice(&self.0.0);
        Signature(signature)
    }

    fn verifies(&self, signature: &Signature, signer: &PeerId, _purpose: &str, _message: &[u8]) -> bool {
        signature.0[..32] == signer.0
    }

    fn clearance(&self, peer: &PeerId) -> Clearance {
        let is = |class: Class| peer.0[31] == class as u8;
        let rights = match () {
            () if is(Class::Submitter) => Rights::ALL,
            () if is(Class::Keeper) => Rights::WORK | Rights::KEEP,
            () if is(Class::Worker) || is(Class::Stranger) => Rights::WORK,
            () => return Clearance::default(),
        };
        Clearance { rights, trusted: !is(Class::Stranger), site: u64::from(peer.0[26]) + 1 }
    }

    /// A simulated grid has no chains of invitation.
    fn may_revoke(&self, _: &PeerId, _: &PeerId) -> bool {
        false
    }
}
