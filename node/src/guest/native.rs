//! Whether this machine takes other members' native commands: its owner must consent, and a sandbox must work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use protocol::Native;
use tracing::warn;

use crate::control::{Finding, Severity};

/// An owner who removes the obstacle need not restart the node.
const RETRY_PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Readiness {
    has_failed: Arc<AtomicBool>,
    tried: Option<Instant>,
}

impl Readiness {
    /// The trial of a sandbox runs on a thread of its own, since it waits for the processor as any command does. Until
    /// it has failed, a step that meets the same obstacle gives itself up.
    pub fn of(&mut self, has_consent: bool) -> Native {
        let has_failed = self.has_failed.load(Relaxed);
        if has_consent && self.tried.is_none_or(|tried| has_failed && tried.elapsed() >= RETRY_PERIOD) {
            self.tried = Some(Instant::now());
            let has_failed = self.has_failed.clone();
            _ = std::thread::Builder::new().name("sandbox trial".into()).spawn(move || {
                let problem = sandbox::check().err();
                if let (false, Some(problem)) = (has_failed.swap(problem.is_some(), Relaxed), problem) {
                    warn!("taking no native commands: {problem}");
                }
            });
        }
        match (has_consent, has_failed) {
            (false, _) => Native::NoConsent,
            (true, true) => Native::NoSandbox,
            (true, false) => Native::Allowed,
        }
    }
}

/// Tries a sandbox now, for `doctor`.
pub fn finding(has_consent: bool) -> Finding {
    let (severity, text, advice) = match sandbox::check() {
        Ok(()) if has_consent => (Severity::Fine, "Other members' native commands run here, in a sandbox.", None),
        Ok(()) => (
            Severity::Fine,
            "Native commands can run here, but only this node's own.",
            Some("`brownian config set native true` takes other members' too.".into()),
        ),
        Err(why) => {
            let severity = if has_consent { Severity::Problem } else { Severity::Warning };
            (severity, "No sandbox can be made here, so this node takes no native commands.", Some(why + "."))
        }
    };
    Finding { severity, text: text.into(), advice }
}
