//! Which receipts apply to a state.

use std::sync::Arc;

use brownian_model::{
    BlobHash, BucketId, Description, Home, JobSpec, Made, Marks, Partner, Plan, Receipt, Rejection, Role, SolutionId,
    State, Step, StepKind,
};

fn made(home: Home, role: Role) -> Made {
    Made { home, description: Arc::new(Description { role, ..Description::default() }) }
}

fn first(index: u32) -> BucketId {
    BucketId { index, ..BucketId::default() }
}

/// A shared bucket and three free ones, then a placeholder with a shared and an inert bucket inside.
fn state() -> State {
    let own = [Role::Shared, Role::Free, Role::Free, Role::Free, Role::Placeholder].map(|role| made(Home::Own, role));
    let inside = [Role::Shared, Role::Inert].map(|role| made(Home::Inside(4), role));
    State::new(&JobSpec { first: own.into_iter().chain(inside).collect(), ..JobSpec::default() }).unwrap()
}

fn receipt(shared: (BucketId, u32), spent: &[BucketId], outputs: &[Role]) -> Receipt {
    let step = Step { shared: shared.0, version: shared.1, spent: spent.to_vec(), ..Step::default() };
    Receipt { step, made: outputs.iter().map(|&role| made(Home::Own, role)).collect(), ..Receipt::default() }
}

fn apply(state: &mut State, receipt: &Receipt) -> Result<Vec<BucketId>, Rejection> {
    let before = state.clone();
    let applied = state.apply(receipt.id(), receipt).inspect_err(|_| assert_eq!(*state, before))?;
    Ok(applied.made.iter().map(|meta| meta.id).collect())
}

#[test]
fn a_bucket_is_spent_once() {
    let mut state = state();
    apply(&mut state, &receipt((first(0), 0), &[first(1)], &[Role::Inert])).unwrap();
    let rival = receipt((first(0), 0), &[first(2), first(1)], &[]);
    assert_eq!(apply(&mut state, &rival), Err(Rejection::NotLive(first(1))));
    let twice = receipt((first(0), 0), &[first(2), first(2)], &[]);
    assert!(matches!(apply(&mut state, &twice), Err(Rejection::Malformed(_))));
}

#[test]
fn an_old_shared_bucket_may_be_read_but_not_changed() {
    let mut state = state();
    let written = apply(&mut state, &receipt((first(0), 0), &[first(1)], &[Role::Shared, Role::Free])).unwrap();
    assert_eq!(state.shared(SolutionId::ROOT).map(|shared| (shared.id, shared.version)), Some((written[0], 1)));

    let second_writer = receipt((first(0), 0), &[first(2)], &[Role::Shared]);
    assert_eq!(apply(&mut state, &second_writer), Err(Rejection::Stale));
    let newer_input = receipt((first(0), 0), &[written[1]], &[]);
    assert!(matches!(apply(&mut state, &newer_input), Err(Rejection::NewerInput(_))));
    let other_chain = receipt((first(3), 1), &[first(2)], &[]);
    assert_eq!(apply(&mut state, &other_chain), Err(Rejection::UnknownShared(first(3))));
    assert_eq!(apply(&mut state, &receipt((first(0), 0), &[first(2)], &[])), Ok(Vec::new()));
}

#[test]
fn a_fold_takes_the_whole_sub_solution() {
    let fold = |spent: &[u32]| {
        let mut fold = receipt((first(0), 0), &spent.iter().copied().map(first).collect::<Vec<_>>(), &[Role::Inert]);
        fold.step.plan = Plan { kind: StepKind::Fold, ..Plan::default() };
        fold
    };
    let mut state = state();
    for wrong in [&[4, 5][..], &[4, 5, 1], &[1]] {
        assert!(matches!(apply(&mut state, &fold(wrong)), Err(Rejection::Malformed(_))), "{wrong:?}");
    }
    apply(&mut state, &fold(&[4, 5, 6])).unwrap();
    assert_eq!(state.shared(SolutionId(Some(first(4)))), None);
}

#[test]
fn a_step_spends_only_plain_buckets_of_its_own_solution() {
    assert_eq!(apply(&mut state(), &receipt((first(0), 0), &[first(6)], &[])), Err(Rejection::NotLive(first(6))));
    for foreign in [0, 4] {
        let refused = apply(&mut state(), &receipt((first(0), 0), &[first(foreign)], &[]));
        assert!(matches!(refused, Err(Rejection::Malformed(_))), "{foreign}");
    }
}

#[test]
fn an_injection_applies_once() {
    let mut state = state();
    let injection = Receipt::injection(1, 7, vec![made(Home::Own, Role::Free)]);
    assert_eq!(apply(&mut state, &injection).map(|made| made.len()), Ok(1));
    assert_eq!(apply(&mut state, &injection), Err(Rejection::Repeated));
}

#[test]
fn a_state_survives_its_encoding() {
    let state = state();
    assert_eq!(cbor4ii::serde::from_slice::<State>(&brownian_model::canonical_bytes(&state)).unwrap(), state);
}

#[test]
fn a_partner_may_be_read_for_as_long_as_one_like_it_lives() {
    let marked = |spent, contents: &[u8], lineage| {
        let marks = Some(Marks { lineage, ..Marks::default() });
        let description = Description { hash: BlobHash::of(contents), role: Role::Inert, marks, ..<_>::default() };
        let made = vec![Made { home: Home::Own, description: Arc::new(description) }];
        Receipt { made, ..receipt((first(0), 0), &[spent], &[]) }
    };
    let mut state = state();
    let bucket = apply(&mut state, &marked(first(1), b"whole", 7)).unwrap()[0];
    let partner = Partner::of(state.get(bucket).unwrap()).unwrap();
    let reading = |spent, read: &[Partner]| {
        let mut reading = receipt((first(0), 0), &[spent], &[]);
        reading.step.plan = Plan { kind: StepKind::Meet, read: read.to_vec(), ..Plan::default() };
        reading
    };
    assert_eq!(state.check(&reading(bucket, &[partner])), Err(Rejection::NotLive(bucket)));
    assert!(matches!(state.check(&reading(first(2), &[partner; 2])), Err(Rejection::Malformed(_))));
    let writing = Receipt { made: vec![made(Home::Own, Role::Shared)], ..reading(first(2), &[partner]) };
    assert!(matches!(state.check(&writing), Err(Rejection::Malformed(_))));
    for (contents, lineage, applies) in [(b"whole", 7, true), (b"shorn", 7, false), (b"whole", 8, false)] {
        let mut state = state.clone();
        apply(&mut state, &marked(bucket, contents, lineage)).unwrap();
        assert_eq!(state.check(&reading(first(2), &[partner])).is_ok(), applies);
    }
}
