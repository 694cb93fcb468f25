//! Pins what steps compute and count to the engine's version.
//!
//! Members check each other by taking steps again. If two builds of one version differ in a cost, in the order of
//! reactions or in a byte, each takes the other for a liar. So when this test fails, raise `engine::VERSION`, and only
//! then put the figures that it prints in `pinned.txt`.

use brownian_engine::VERSION;
use model::BlobHash;

use crate::interleaving::{Grid, draft, run};

/// Between them they reach every cost in the engine's table, a kernel's fuel, and each kind of index and step.
const PROGRAMS: [(&str, &str); 10] = [
    ("sieve", "< (replace x, y by y if x mod y == 0), 2..1500 >"),
    ("count", "< (replace k:a, k:b by k:a + b), for i in 1..9000 yield str(hash(i) mod 300):1 >"),
    (
        "search",
        "< (replace F:n by F:n - 1, F:n - 2 if n > 1), (replace F:n by n if n < 2), (replace a::Int, b::Int by a + b), F:22 >",
    ),
    (
        "paths",
        "< (replace E:u:v:w, D:u:a, D:v:b by E:u:v:w, D:u:a, D:v:a + w if a + w < b),
           for v in 0..499 yield D:v:v * 999, for i in 1..2000 yield E:hash(i) mod 500:hash(-i) mod 500:i mod 9 >",
    ),
    ("sort", "< (replace i:x, j:y by i:y, j:x if i < j && x > y), for i in 1..150 yield i:random(i) >"),
    (
        "ranges",
        "< (replace P:x:y, P:u:v by P:x:y if abs(x - u) < 9 && abs(y - v) < 9),
           for i in 1..3000 yield P:hash(i) mod 2000:hash(-i) mod 2000 >",
    ),
    (
        "lists",
        r#"let upto(n, made) = if n == 0 then made else upto(n - 1, made @ [n * n]) in
           < (replace T:n by let [x, ...more] = upto(n, []) in
               sum(more):contains(more, x):words(lower(join(sort(more), " X"))):[...slice(more, 2), try(1 / (n mod 2))]),
             for n in 1..90 yield T:n >"#,
    ),
    (
        "maps",
        "let tally(m, i) = if i == 0 then m else tally(put(m, i mod 7, get(m, i mod 7, 0.5) + sin(i)), i - 1) in
         < (replace T:n by for k:v in tally({}, n) yield k:round(v)), for n in 1..40 yield T:n >",
    ),
    (
        "phases",
        "let add = replace C:k:a, C:k:b by C:k:a + b in
         < (replace R:i:<add, ?w> by R:i + 1:< add, for C:k:a in w yield (C:k / 2:a, C:k + 1:1) > if i < 5),
           R:0:< add, for i in 1..600 yield C:i mod 200:i > >",
    ),
    (
        "kernel",
        r#"extern chain(n::Int)::Int from "chain.wasm" in
           < (replace T:n by chain(n)), (replace a::Int, b::Int by max(a, b)), for n in 1..300 yield T:n >"#,
    ),
];

#[test]
fn receipts_and_work_counts_change_only_with_the_version() {
    let mut found = format!("version {VERSION}\n");
    for (name, source) in PROGRAMS {
        let alone = draft(source).run(&Default::default(), 1, |_| true).unwrap().tally.work;
        let spread =
            run(source, Grid { seed: 1, workers: 3, bucket_molecules: None, grain: 50_000, step_work: 100_000 });
        let receipts: Vec<_> = spread.history.iter().map(|(receipt, _)| receipt.id()).collect();
        let digest = BlobHash::of(&model::canonical_bytes(&receipts));
        let digest: String = digest.0[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        found += &format!(
            "{name}: work {alone} alone, {} in {} steps with receipts {digest}\n",
            spread.work(),
            receipts.len()
        );
    }
    assert!(found.lines().eq(include_str!("pinned.txt").lines()), "raise `engine::VERSION`, then pin:\n{found}");
}
