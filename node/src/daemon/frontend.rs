//! What a client may ask of the program around the daemon.

use crate::control::{Finding, Links};

/// Its methods are called on the client's thread, and may block.
pub trait Frontend: Send + Sync {
    /// See [`Client::reload`](crate::control::Client::reload).
    fn reload(&self, changed: &[String]) -> Result<Vec<(String, String)>, String>;

    /// What `doctor` says about the machine, after what it says about the network.
    fn findings(&self) -> Vec<Finding>;

    /// See [`Client::dashboard`](crate::control::Client::dashboard).
    fn dashboard(&self) -> Result<Links, String>;
}
