//! Checks a job's last state against the naive reference reducer. It uses nothing of the ledger's or the planner's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use anyhow::{Context, Result, anyhow, bail, ensure};
use engine::{Batch, Input};
use language::value::Value;
use model::{BlobHash, BucketId, Home, JobSpec, Receipt, ReceiptId, Role, StepKind};
use protocol::JobState;
use reference::{Reducer, Replay};

use super::census::Census;
use super::journal::{Announced, Journal};
use super::programs::Workload;

/// Each injection that the user tried, by its bucket, and whether it was acknowledged.
pub type Injected = BTreeMap<BlobHash, bool>;

pub fn check(
    journal: &Journal,
    workload: &Workload,
    spec: &JobSpec,
    ending: &Announced,
    injected: &Injected,
    census: &mut Census,
) -> Result<()> {
    let entries = journal.entries_to(ending.position).context("no member ever had the chain that leads to the end")?;
    let history: Vec<_> =
        entries.iter().filter_map(|entry| entry.receipt()).map(|(id, receipt)| (id, &**receipt)).collect();
    let order = serial_order(spec, &history, ending)?;
    super::guards::check(spec, &history, census)?;

    let worker = workload.worker.borrow();
    let program = worker.job().program();
    let reducer = Reducer::new(program);
    workload.given.iter().for_each(|(index, value)| reducer.set_constant(*index, value.clone()));
    let mut replay = Replay::new(&reducer, reducer.first_solution()?);
    let mut applied = BTreeSet::new();
    let mut set_aside = 0;
    for (id, receipt) in order.into_iter().map(|place| history[place]) {
        census.count(kind_of(receipt));
        if let StepKind::Inject { .. } = receipt.step.plan.kind {
            for hash in receipt.made.iter().map(|made| made.description.hash) {
                ensure!(
                    injected.contains_key(&hash) && applied.insert(hash),
                    "an injection was invented, or applied twice"
                );
                replay.add(
                    &Batch::decode(&journal.blobs[&hash], program, worker.job().files())?.iter().collect::<Vec<_>>(),
                );
            }
            continue;
        }
        let log = journal.logs.get(&id).context("the history has a step that nobody took")?;
        let carried = receipt.step.plan.carried.iter().map(|&bucket| made_by(journal, spec, &history, bucket));
        for reaction in worker.log_with_carried(log.clone(), &carried.collect::<Result<Vec<_>>>()?)? {
            let legal = replay.apply(reaction.rule, &reaction.consumed, &reaction.produced);
            legal.with_context(|| format!("step {id:?} has a reaction that could not have happened"))?;
            census.count("reactions checked");
        }
        set_aside += receipt.tally.failures;
    }

    let input = |meta: &model::Meta| Some(Input { meta: meta.clone(), bytes: journal.blobs.get(&meta.hash)?.clone() });
    let inputs: Vec<_> =
        ending.buckets.iter().map(input).collect::<Option<_>>().context("a bucket of the result was never made")?;
    let result: Vec<_> = worker.read(&inputs)?.molecules.sorted().collect();
    // The log does not name the molecules that were set aside.
    ensure!(
        set_aside > 0 || replay.has_reached(&result),
        "molecules were lost or invented: {result:?}, not {:?}",
        replay.molecules()
    );
    match ending.state {
        JobState::Done => {
            ensure!(reducer.is_inert(&result), "termination was announced early, at {result:?}");
            let missing = injected.iter().any(|(hash, &acknowledged)| acknowledged && !applied.contains(hash));
            ensure!(!missing, "an injection that was acknowledged is not in the result");
            let printed: Vec<_> =
                result.iter().filter(|molecule| !matches!(molecule, Value::Rule(_))).map(Value::to_string).collect();
            ensure!(
                workload.expected.as_ref().is_none_or(|expected| *expected == printed),
                "the result is {printed:?}"
            );
        }
        JobState::Failed => ensure!(reducer.can_fail(&result), "the job failed although no reaction can"),
        _ => {}
    }
    ensure!(history.iter().all(|(id, _)| !journal.forged.contains(id)), "a forged receipt was never caught");
    Ok(())
}

fn kind_of(receipt: &Receipt) -> &'static str {
    match receipt.step.plan.kind {
        StepKind::React if receipt.writes_shared() => "plan: change the shared bucket",
        StepKind::React if receipt.step.plan.key_bits > 0 => "plan: partition by key",
        StepKind::React if receipt.step.spent.len() > 1 => "plan: fuse",
        StepKind::React => "plan: react alone",
        StepKind::Meet
            if receipt.made.iter().any(|made| made.description.harms) && !receipt.step.plan.read.is_empty() =>
        {
            "plan: undo a reading"
        }
        StepKind::Meet if !receipt.step.plan.read.is_empty() => "plan: read partners",
        StepKind::Meet => "plan: meet in pairs",
        StepKind::Split => "plan: split",
        StepKind::Fold => "plan: fold",
        StepKind::HandOn => "plan: hand on",
        StepKind::Inject { .. } => "injections applied",
    }
}

fn made_by(journal: &Journal, spec: &JobSpec, history: &[(ReceiptId, &Receipt)], bucket: BucketId) -> Result<Input> {
    let outputs = history.iter().find(|(id, _)| *id == bucket.step).map_or(&spec.first, |(_, receipt)| &receipt.made);
    let description =
        outputs.get(bucket.index as usize).context("a carried bucket was never made")?.description.clone();
    let bytes = journal.blobs.get(&description.hash).context("a carried bucket was never made")?.clone();
    Ok(Input { meta: model::Meta { id: bucket, solution: Default::default(), version: 0, description }, bytes })
}

/// An order of the steps in which each comes after whatever made its inputs, and before whatever spent what it read.
fn serial_order(spec: &JobSpec, history: &[(ReceiptId, &Receipt)], ending: &Announced) -> Result<Vec<usize>> {
    let outputs = |step, count: usize| (0..count as u32).map(move |index| BucketId { step, index });
    // For each live bucket, the step that made or last moved it.
    let mut live: BTreeMap<_, _> =
        outputs(ReceiptId::default(), spec.first.len()).map(|bucket| (bucket, None)).collect();
    let (mut makers, mut spenders, mut edges) = (live.clone(), BTreeMap::new(), Vec::new());
    // Every bucket that a step made, by its bytes and lineage, and the live one that each reading step relied on.
    let (mut alike, mut reads) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (place, &(id, receipt)) in history.iter().enumerate() {
        let step = &receipt.step;
        reads.push((place, step.shared));
        for partner in &step.plan.read {
            let mut buckets = alike.get(&(partner.hash, partner.lineage)).into_iter().flatten();
            let bucket = buckets.find(|bucket| live.contains_key(bucket)).context("a partner was read too late")?;
            reads.push((place, *bucket));
        }
        for (bucket, made) in outputs(id, receipt.made.len()).zip(&receipt.made) {
            let name = made.description.marks.as_ref().map(|marks| (made.description.hash, marks.lineage));
            name.into_iter().for_each(|name| alike.entry(name).or_default().push(bucket));
        }
        let rewrites = receipt.made.iter().any(|made| made.home == Home::Own && made.description.role == Role::Shared);
        for &bucket in step.spent.iter().chain(&step.plan.carried).chain(rewrites.then_some(&step.shared)) {
            let maker =
                live.remove(&bucket).ok_or_else(|| anyhow!("bucket {bucket:?} was consumed twice, or never made"))?;
            edges.extend(maker.map(|maker| (maker, place)));
            spenders.insert(bucket, place);
        }
        let moved = step.plan.carried.iter().copied().filter(|_| receipt.carried_to.is_some());
        for bucket in outputs(id, receipt.made.len()).chain(moved) {
            live.insert(bucket, Some(place));
            makers.insert(bucket, Some(place));
        }
    }
    ensure!(live.into_keys().eq(ending.ids()), "the result's buckets are not those that its history leaves");
    for (place, bucket) in reads.into_iter().filter(|&(place, _)| !history[place].1.step.spent.is_empty()) {
        let maker = makers.get(&bucket).context("a step read a bucket that was never made")?;
        edges.extend(maker.map(|maker| (maker, place)));
        edges.extend(spenders.get(&bucket).filter(|&&spender| spender != place).map(|&spender| (place, spender)));
    }

    let (mut waits, mut followers) = (vec![0; history.len()], vec![Vec::new(); history.len()]);
    for (earlier, later) in edges {
        waits[later] += 1;
        followers[earlier].push(later);
    }
    let mut ready: BinaryHeap<_> = (0..history.len()).filter(|&place| waits[place] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(place)) = ready.pop() {
        order.push(place);
        for &later in &followers[place] {
            waits[later] -= 1;
            ready.extend((waits[later] == 0).then_some(Reverse(later)));
        }
    }
    if order.len() < history.len() {
        bail!("the steps have no serial order: some read a bucket that their own inputs had outlived");
    }
    Ok(order)
}
