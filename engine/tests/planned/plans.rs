//! Each kind of rule spreads in the way that it should.

use model::StepKind;

use crate::interleaving::{Grid, draft, printed, run};

const GRID: Grid = Grid { seed: 1, workers: 8, bucket_molecules: None, grain: 200_000, step_work: 1_000_000 };

fn spread_of(rule: &str) -> String {
    let draft = draft(&format!("let rule = {rule} in < rule >"));
    brownian_engine::explain_spread(draft.job().program()).remove(0).text
}

#[test]
fn check_names_each_plan() {
    let plans = [
        ("replace Task:i by i * i", "spreads freely"),
        ("replace w:a, w:b by w:a + b", "spreads by the key `w`"),
        ("replace T:x:y:a, T:x:y:b by T:x:y:a + b", "spreads by the key `x`, `y`"),
        ("replace A:x, B:y by x if x == y", "spreads by the key `x`"),
        ("replace x, y by x + y", "spreads as a reduction"),
        ("replace L:a:b, L:b:c by L:a:c", "spreads: each bucket shrinks alone"),
        ("replace i:x, j:y by i:y, j:x if i < j && x > y", "spreads in rounds"),
        ("replace P:c, Best:b by Best:b if c > b", "spreads freely: its molecules never need to meet, while at most 8"),
        ("replace x, y, z by x if x + y == z", "does not spread"),
        ("replace-one A, B by C", "fires once"),
    ];
    for (rule, start) in plans {
        assert!(spread_of(rule).starts_with(start), "{rule}: {}", spread_of(rule));
    }
}

#[test]
fn a_keyed_solution_never_lies_in_one_step() {
    let source = "let add = replace k:a, k:b by k:a + b in < add, for i in 1..8000 yield i % 4000:1 >";
    let run = run(source, Grid { bucket_molecules: Some(500), ..GRID });
    assert_eq!(printed(&run.molecules), (0..4000).map(|key| format!("{key}:2")).collect::<Vec<_>>());
    assert!(run.largest_step() <= 1000, "{}", run.largest_step());
}

#[test]
fn the_buckets_of_a_search_by_range_are_fused_and_do_not_all_meet_in_pairs() {
    let source = "< (replace P:x:y:a, P:u:v:b by P:x:y:a, P:u:v:a if a < b && abs(x - u) < 300 && abs(y - v) < 300),
                    for i in 1..40000 yield P:hash(i) mod 100000:hash(-i) mod 100000:i >";
    let run = run(source, Grid { workers: 4, grain: 100_000_000, step_work: u64::MAX, ..GRID });
    // The job starts as eight buckets, which would take 28 meetings in pairs.
    let later_steps = run.history.len() - 8;
    assert!(later_steps < 14, "{later_steps}");
}

#[test]
fn a_fine_partition_is_reached_a_few_bits_at_a_time() {
    let source = "let add = replace k:a, k:b by k:a + b in < add, for i in 1..8000 yield i % 4000:1 >";
    let run = run(source, Grid { bucket_molecules: Some(64), ..GRID });
    assert_eq!(printed(&run.molecules), (0..4000).map(|key| format!("{key}:2")).collect::<Vec<_>>());
    assert!(run.history.iter().any(|(receipt, _)| receipt.step.plan.key_bits > 4));
    assert!(run.history.iter().all(|(receipt, _)| receipt.made.len() <= 16));
}

#[test]
fn a_sieve_reads_its_partners_at_little_extra_work() {
    let source = "let sieve = replace x, y by y if x mod y == 0 in < sieve, 2..100000 >";
    let whole = draft(source).run(&Default::default(), 1, |_| true).unwrap();
    let run = run(source, GRID);
    assert_eq!(printed(&run.molecules), printed(&whole.contents.molecules));
    let reading = run.history.iter().filter(|(receipt, _)| !receipt.step.plan.read.is_empty()).count();
    assert!(reading > 8 && 10 * reading > 9 * run.steps(StepKind::Meet), "{reading}");
    assert!(run.work() < 3 * whole.tally.work, "{} against {}", run.work(), whole.tally.work);
}

#[test]
fn a_search_reads_its_bound_without_capturing_it() {
    let source = "let branch = replace Node:d:x, Best:b by Best:b, Node:d + 1:2 * x, Node:d + 1:2 * x + 1 if d < 12 in
                  let leaf = replace Node:12:x, Best:b by Best:max(b, hash(x) % 1000) in < branch, leaf, Node:0:1, Best:0 >";
    let run = run(source, Grid { step_work: 5000, ..GRID });
    assert_eq!(printed(&run.molecules), ["Best:999"]);
    let writes = run.history.iter().filter(|(receipt, _)| receipt.writes_shared()).count();
    assert!(writes > 0 && 2 * writes < run.history.len(), "{writes} of {}", run.history.len());
    assert!(run.history.iter().all(|(_, spent)| spent.len() == 1));
}

#[test]
fn a_phase_hands_its_buckets_on_by_name() {
    let source = "let up = replace A:x by B:x in let down = replace B:x by C:x in
                  < (replace-one <down, ?w> by w), (replace-one <up, ?w> by <down, w>), < up, for i in 1..3200 yield A:i > >";
    let run = run(source, GRID);
    assert_eq!(printed(&run.molecules), (1..=3200).map(|i| format!("C:{i}")).collect::<Vec<_>>());
    assert_eq!((run.steps(StepKind::HandOn), run.steps(StepKind::Fold)), (2, 0));
    assert!(run.largest_step() <= 200, "{}", run.largest_step());
}

#[test]
fn a_step_that_is_cut_short_leaves_one_free_bucket_and_the_cost_of_a_task() {
    let source = "let spin(n) = if n == 0 then 1 else spin(n - 1) in let work = replace Block:b by Done:spin(5000) in
                  let add = replace Done:a, Done:b by Done:a + b in < work, add, for b in 1..200 yield Block:b >";
    let task = draft(source).run(&Default::default(), 1, |_| true).unwrap().tally.work / 200;
    let run = run(source, Grid { workers: 1, step_work: 6 * task, ..GRID });
    assert_eq!(printed(&run.molecules), ["Done:200"]);
    for (receipt, _) in run.history.iter().filter(|(receipt, _)| receipt.tally.work > 2 * task) {
        let free: Vec<_> = receipt.made.iter().filter(|made| made.description.role == model::Role::Free).collect();
        assert!(
            free.len() <= 1 && free.iter().all(|made| made.description.cost.abs_diff(task) < task / 4),
            "{receipt:?}"
        );
    }
}

#[test]
fn a_long_sweep_keeps_its_state_small() {
    let source = "let work = replace Task:i by Done:i in < work, for i in 1..2000 yield Task:i >";
    let run = run(source, Grid { bucket_molecules: Some(1), ..GRID });
    let (spent, made) =
        run.history.iter().fold((0, 0), |sum, (receipt, spent)| (sum.0 + spent.len(), sum.1 + receipt.made.len()));
    assert_eq!(run.molecules.len(), 2001);
    assert!(2000 + made - spent < 100);
}
