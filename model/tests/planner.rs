//! Into how many pieces the planner has free buckets cut.

use std::sync::Arc;

use brownian_model::{Demand, Description, Home, JobOptions, JobSpec, Made, Role, State};

/// The pieces for each of some free buckets, given the molecules of each, when no worker is idle.
fn pieces(workers: u32, molecules: &[u64]) -> Vec<u32> {
    let made = |role, molecules| Made {
        home: Home::Own,
        description: Arc::new(Description { role, molecules, ..Description::default() }),
    };
    let first = [made(Role::Shared, 1)].into_iter().chain(molecules.iter().map(|count| made(Role::Free, *count)));
    let state = State::new(&JobSpec { first: first.collect(), ..JobSpec::default() }).unwrap();
    let mut tasks = state.tasks(&Demand::new(workers, 0, &JobOptions::default()), |_| true);
    tasks.sort_by_key(|task| task.spend[0].index);
    tasks.iter().map(|task| task.plan.ways).collect()
}

#[test]
fn a_large_grid_cuts_a_bucket_by_its_share_until_every_worker_has_two() {
    let with_small = |count: usize| [vec![250], vec![5; count]].concat();
    assert_eq!(pieces(100, &with_small(150)), [vec![50], vec![2; 150]].concat());
    assert_eq!(pieces(100, &with_small(199)), [1; 200]);
    assert_eq!(pieces(4, &with_small(3)), [2; 4]);
}
