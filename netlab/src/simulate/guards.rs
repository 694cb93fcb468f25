//! Tries the guards of [`State`] that honest members seldom or never come up against.
//!
//! The protocol stops most bad receipts before a state sees them, so a guard could be lost and no seed would notice.
//! This module goes through a job's history again, and offers the state the receipts that a faulty member could send.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use model::{JobSpec, Receipt, ReceiptId, Rejection, State};

use super::census::Census;

/// The census's name for a reason.
pub fn reason(rejection: Rejection) -> &'static str {
    match rejection {
        Rejection::NotLive(_) => "receipts rejected: an input is not live",
        Rejection::UnknownShared(_) => "receipts rejected: the shared bucket is unknown",
        Rejection::Stale => "receipts rejected: the shared bucket has been replaced",
        Rejection::NewerInput(_) => "receipts rejected: an input is newer than the step",
        Rejection::Repeated => "receipts rejected: an injection is repeated",
        Rejection::Malformed(_) => "receipts rejected: malformed",
    }
}

pub fn check(spec: &JobSpec, history: &[(ReceiptId, &Receipt)], census: &mut Census) -> Result<()> {
    let mut state = State::new(spec)?;
    let mut shared_buckets = BTreeMap::new();
    let mut must_reject = |state: &State, receipt: &Receipt, what: &str| {
        let rejection = state.check(receipt).err().with_context(|| format!("the state accepts {what}"))?;
        census.count(reason(rejection));
        anyhow::Ok(())
    };
    for &(id, receipt) in history {
        let step = &receipt.step;
        if let Some(shared) = state.shared(step.solution) {
            shared_buckets.insert((step.solution, shared.version), shared.id);
        }
        let inputs = step.spent.iter().filter_map(|&bucket| state.get(bucket));
        let newest = inputs.filter(|meta| meta.solution == step.solution).map(|meta| meta.version).max();
        if let Some(version) = newest.and_then(|version| version.checked_sub(1))
            && let Some(&shared) = shared_buckets.get(&(step.solution, version))
        {
            let mut backdated = receipt.clone();
            (backdated.step.version, backdated.step.shared) = (version, shared);
            must_reject(&state, &backdated, "a step under rules that are older than its input")?;
        }
        if let Some(&first) = step.spent.first() {
            let mut doubled = receipt.clone();
            doubled.step.spent.push(first);
            must_reject(&state, &doubled, "a step that spends one bucket twice")?;
        }
        ensure!(state.apply(id, receipt).is_ok(), "the history has a receipt that does not apply");
        must_reject(&state, receipt, "one receipt twice")?;
    }
    Ok(())
}
