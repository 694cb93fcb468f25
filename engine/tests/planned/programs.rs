//! Whatever the buckets and the interleaving, the result is one that a single machine could have reached.

use std::path::Path;

use crate::interleaving::{Grid, printed, run};

fn seeds() -> u64 {
    std::env::var("SEEDS").map_or(8, |seeds| seeds.parse().expect("SEEDS is a number"))
}

#[test]
fn the_cases_give_their_results() {
    let mut checked = 0;
    for folder in ["classic", "language", "jobs"] {
        for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases").join(folder).read_dir().unwrap() {
            let path = entry.unwrap().path();
            let source = std::fs::read_to_string(&path).unwrap();
            let needs_arguments = source.contains("--input") || (folder != "jobs" && source.contains("// args:"));
            if path.extension().is_none_or(|extension| extension != "hocl") || needs_arguments {
                continue;
            }
            let expected: Vec<_> = source.lines().filter_map(|line| line.strip_prefix("//> ")).collect();
            for grid in (0..seeds()).map(Grid::random) {
                assert_eq!(printed(&run(&source, grid).molecules), expected, "{path:?} with {grid:?}");
            }
            checked += 1;
        }
    }
    assert!(checked > 30);
}

#[test]
fn awkward_plans_give_what_one_reactor_gives() {
    let programs = [
        // Two rules want the same molecules under different keys.
        "let rows = replace A:r:c, A:r:d by A:r:min(c, d) in let cols = replace A:r:c, A:s:c by A:min(r, s):c in
         let count = replace-one <?w> by length(w) > 2 in < count, < rows, cols, for i in 1..40 yield A:i % 7:i % 5 > >",
        // A key that only the condition states, across number types.
        "let meet = replace A:x, B:y by Met:x if x == y in < meet, for i in 1..30 yield (A:i, B:float(2 * i)) >",
        // One molecule can be either reactant, under different fields.
        "let chain = replace L:a:b, L:b:c by L:a:c in < chain, for i in 1..40 yield L:i:i + 1 >",
        // A key with a consulted molecule outside it.
        "let add = replace k:a, k:b, Cap:_:c by k:min(a + b, c), Cap:0:c in < add, Cap:0:9, for i in 1..40 yield i % 6:1 >",
        // A consulted molecule that changes.
        "let take = replace Bid:x, Best:b by if x > b then Best:x else Best:b in < take, Best:0, for i in 1..50 yield Bid:hash(i) % 999 >",
        // More consulted molecules than the shared bucket takes.
        "let drop = replace N:x, P:p by P:p if x % p == 0 in < drop, for p in 2..14 yield P:p, for x in 2..60 yield N:x >",
        // Partners that are read, where either side may lose, equal molecules remove each other, or products appear.
        "let sieve = replace x, y by y if x mod y == 0 in < sieve, for i in 1..120 yield 2 + hash(i) % 90 >",
        "let front = replace P:a:b, P:c:d by P:a:b if a >= c && b >= d in < front, for i in 1..60 yield P:i % 23:30 - i % 23 - hash(i) % 4 >",
        "let cut = replace N:x, N:y by N:x / y, N:y if x > y && x % y == 0 in let once = replace N:x, N:y by N:x if x == y in
         < cut, once, for x in 2..40 yield N:x >",
        // Reactions within the shared bucket.
        "let a = replace X by Y in let b = replace Y by Z in let eat = replace a = r, Go by Go in let both = replace eat = e, b = r by Done in
         < (replace-one <?w> by contains(w, Done)), < b, eat, both, Go > >",
        // Rules made by rules.
        "let make = replace P:p by (replace N:x by nothing if x % p == 0 && x > p) in < make, P:2, P:3, P:5, for x in 2..40 yield N:x >",
        "let sort = replace i:x, j:y by i:y, j:x if i < j && x > y in < sort, for i in 1..40 yield i:hash(i) % 30 >",
        // Rests that are handed on, poured out, dropped, refused and looked at.
        "let up = replace A:x by B:x in let add = replace B:x, B:y by B:x + y in
         < (replace-one <up, ?w> by Next:<add, w>), < up, for i in 1..30 yield A:i > >",
        "let up = replace A:x by B:x in let add = replace B:x, B:y by B:x + y in
         < add, (replace-one <up, ?w> by w), B:1000, < up, for i in 1..30 yield A:i > >",
        "let up = replace A:x by B:x in < (replace-one <up, ?w> by Gone), < up, for i in 1..30 yield A:i > >",
        "let up = replace A:x by B:x in < (replace-one <Missing, ?w> by w), < up, for i in 1..30 yield A:i > >",
        "let up = replace A:x by B:x in < (replace-one <B:7, up, ?w> by <w>), < up, for i in 1..30 yield A:i > >",
        "let up = replace A:x by B:x in let down = replace B:x by A:x + 1 in
         let turn = replace n:<r::Rule, ?w> by n - 1:<if n % 2 == 0 then down else up, w> if n > 0 in
         < turn, 6:< up, for i in 1..20 yield A:i > >",
        "let up = replace A:x by B:x in let add = replace B:x, B:y by B:x + y in let open = replace-one <add, ?w> by w in
         < (replace-one <up, ?w> by <open, <add, w>>), < up, for i in 1..30 yield A:i > >",
        // Several live solutions in one molecule, and many small ones.
        "let add = replace x, y by x + y in < <add, 1..9>:[<add, 1..5>, <add, <add, 2, 3>, 4, 5>], for i in 1..20 yield <add, 1..i> >",
    ];
    for source in programs {
        let whole = crate::interleaving::draft(source).run(&Default::default(), 1, |_| true).unwrap();
        for grid in (0..3 * seeds()).map(Grid::random) {
            assert_eq!(printed(&run(source, grid).molecules), printed(&whole.contents.molecules), "{grid:?}: {source}");
        }
    }
}

#[test]
fn generated_programs_end_inert_and_right() {
    for seed in 0..25 * seeds() {
        let sample = reference::generate(seed);
        let program = language::compile("test.hocl", &sample.text).unwrap().program;
        let reducer = reference::Reducer::new(&program);
        let molecules: Vec<_> = run(&sample.text, Grid::random(seed)).molecules.sorted().collect();
        assert!(reducer.is_inert(&molecules), "seed {seed}: {}", sample.text);
        if sample.unique {
            assert_eq!(molecules, reducer.result(seed).unwrap(), "seed {seed}: {}", sample.text);
        }
    }
}

#[test]
fn molecules_that_never_rest_still_meet() {
    let source =
        "let tick = replace Tick:n by Tick:n + 1 in < tick, Tick:0, Stop, (replace-one Tick:a, Stop by Met if a > 9) >";
    for grid in (0..seeds()).map(|seed| Grid { step_work: 1000, ..Grid::random(seed) }) {
        assert_eq!(printed(&run(source, grid).molecules), ["Met"], "{grid:?}");
    }
}

#[test]
fn a_failure_keeps_every_molecule() {
    let source = "let divide = replace Task:n by Done:6 / n in < divide, for n in -5..5 yield Task:n >";
    for grid in (0..seeds()).map(Grid::random) {
        let run = run(source, grid);
        let molecules = printed(&run.molecules);
        assert!(run.failed && molecules.len() == 11 && molecules.contains(&"Task:0".to_owned()), "{molecules:?}");
    }
}
