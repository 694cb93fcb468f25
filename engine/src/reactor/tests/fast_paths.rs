//! Programs that are aimed at one fast path each, on data made from a seed.

use reference::Sample;

use super::checks::*;
use super::*;
use crate::reactor::pot::Bench;

/// Runs every check on each program, in which `pick(i, n)` is a number below `n` that depends on the seed.
/// `is_on_path` must hold at some moment of each.
fn check_all(programs: &[(&str, bool)], is_on_path: impl Fn(&Bench) -> bool) {
    for (program, unique) in programs {
        let mut was_on_path = false;
        for seed in 0..sample_count(100).div_ceil(50) {
            let text = format!("let S = {seed} in let pick(i, n) = hash(S, i) mod n in {program}");
            let mut watched = reactor(&machine(&text), seed, Options::default());
            while watched.run(watched.work() + 200, u64::MAX, &mut Unattended) == Stop::Budget {
                was_on_path |= watched.pots.iter().any(|pot| is_on_path(&pot.bench));
            }
            check_replay(&text, seed);
            let sample = Sample { text, unique: *unique };
            check_against_the_reference(&sample, seed);
            check_resuming(&sample, seed, 1 + watched.reactions() / 5);
        }
        assert!(was_on_path, "{program}");
    }
}

#[test]
fn relaxations_agree_with_the_reference() {
    let edges = "for i in 1..30 yield E:pick(i, 14):pick(-i, 14)";
    let programs = [
        (
            "(replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:min(a, b), L:v:min(a, b) if a != b), for v in 0..13 yield L:v:pick(v, 99)",
            true,
        ),
        (
            "(replace L:v:b, E:u:v, L:u:a by L:v:a - 0.5, L:u:a, E:u:v if a - 0.5 > b), for v in 0..13 yield L:v:pick(v, 9) / 2.0",
            true,
        ),
        // A row that falls by one may fall again by the same match, and one that stays may later rise.
        (
            "(replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:a, L:v:b - 1 if a + 1 < b), for v in 0..13 yield L:v:pick(v, 20)",
            true,
        ),
        (
            "(replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:a, L:v:a + 2 if a + 2 <= b), for v in 0..13 yield L:v:pick(v, 20)",
            true,
        ),
        // Two rows with one key, whose swap changes nothing.
        (
            "(replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:b, L:v:a if u <= v && a > b), for v in 0..27 yield L:v / 2:pick(v, 9)",
            false,
        ),
        (
            "(replace E:u:0, L:u:a by E:u:0, L:u:a / 2), (replace E:u:v, L:v:a by E:u:v, L:v:u if u < a), for v in 0..13 yield L:v:50",
            false,
        ),
        (
            "(replace E:u:v, L:u:a, M:v:b by E:u:v, L:u:a - 1, M:v:b + hash(a) mod 3 if hash(a, b) mod 4 > 0 && a > 0),
          for v in 0..13 yield (L:v:4, M:v:0)",
            false,
        ),
        // An arm that is not taken overflows, which only the full search can tell.
        (
            "(replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:a, L:v:a + 1 if (if a > 99 then false else a + 1 < b)),
          L:0:0, for v in 1..13 yield L:v:Long.MAX_VALUE",
            true,
        ),
        // Other molecules wait, and then bring a new rule.
        (
            "(replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:a, L:v:a if a < b), for v in 0..13 yield L:v:v,
          (replace Go:0 by (replace L:_:a by Z if a == 0)), (replace Go:n by Go:n - 1 if n > 0), Go:3",
            false,
        ),
    ];
    let programs = programs.map(|(rules, unique)| (format!("< {edges}, {rules} >"), unique));
    check_all(&programs.each_ref().map(|(text, unique)| (&text[..], *unique)), |bench| bench.relaxation.is_some());
}

#[test]
fn a_relaxation_floods_once_whatever_the_order_and_lets_others_react() {
    for labels in ["v", "4000 - v", "hash(v)"] {
        let text = format!(
            "< (replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:min(a, b), L:v:min(a, b) if a != b),
               for v in 1..4000 yield L:v:{labels}, for v in 2..4000 yield E:v - 1:v >"
        );
        let mut reactor = reactor(&machine(&text), 1, Options::default());
        assert_eq!(reactor.run(u64::MAX, 2 * 4000, &mut Unattended), Stop::Inert, "{labels}");
    }
    let endless =
        "< (replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:a, L:v:a - 1 if a <= b), (replace-one Stop, E:0:1 by nothing),
        for v in 0..9 yield (L:v:0, E:v:(v + 1) mod 10), Stop >";
    assert_eq!(reactor(&machine(endless), 1, Options::default()).run(1 << 26, u64::MAX, &mut Unattended), Stop::Inert);
}

#[test]
fn circuits_agree_with_the_reference() {
    let programs = [
        ("< (replace F:n by F:n - 1, F:n - 2 if n > 1), (replace F:n by n if n < 2), (replace a::Int, b::Int by a + b), F:12 + S mod 2 >", true),
        ("< (replace T:n:x by T:n - 1:x * 0.5 + random(n) if n > 0), for i in 1..3 yield T:150 + pick(i, 99):1.0 >", true),
        ("< (replace C:n:k by if n mod 2 == 0 then C:n / 2:k + 1 else (C:3 * n + 1:k + 1, Odd:1) if n > 1),
            (replace Odd:a, Odd:b by Odd:a + b), for i in 1..6 yield C:27 + pick(i, 999):0 >", true),
        ("< (replace N:d:c, Best:b by Best:b, N:d + 1:c + pick(c, 7), N:d + 1:c + 3 if d < 8 && c < b), (replace N:d:c, Best:b by Best:b if c >= b),
            (replace N:8:c, Best:b by Best:c if c < b), N:0:0, Best:99 >", true),
        ("< (replace Sum:s, n::Int by Sum:s + powmod(n, 2, 7) if n mod 50 == 0), (replace Sum:s, n::Int by Sum:s + 9 / (n - 777) if n mod 50 != 0),
            (replace G:n by G:n - 1, n if n > 0), Sum:0, G:300 >", true),
    ];
    check_all(&programs, |bench| bench.streaks.circuits.is_compiled());
}

#[test]
fn folds_and_unfolded_products_agree_with_the_reference() {
    let programs = [
        ("< (replace K:k:a, K:k:b by K:k:a + b), for i in 1..150 yield K:1024 * pick(i, 20):i >", true),
        ("< (replace K:a:k:c:e, K:b:k:d:f by K:min(a, b):k:max(d, c):f + e), for i in 1..150 yield K:pick(i, 99):pick(-i, 9):i:1 >", true),
        ("< (replace K:k:a:x, K:k:b:y by K:k:a + b:x + y), for i in 1..150 yield K:str(pick(i, 9)):1:i / 2.0 >", true),
        ("< (replace K:k:a, K:k:b by K:k:a + b if a != b), for i in 1..150 yield K:pick(i, 9):pick(-i, 2) >", false),
        ("< (replace C:x:y by for i in -1..1 yield for j in -1..1 if i != 0 || j != x yield T:(x + i) mod 3:(y + j) mod 3:1),
            (replace T:x:y:a, T:x:y:b by T:x:y:a + b), for i in 1..20 yield C:pick(i, 4):i >", true),
        ("let f(i, b) = let c = i * b in if c mod 3 == 0 then No:i:\"x\" else Yes:c in < (replace T:i:b by f(i, b)), for i in 1..150 yield T:i:pick(i, 5) >", true),
        (r#"< (replace R:s by for i in 0..length(s) yield K:slice(s, i, min(i + 2, length(s) + S mod 2)):1), (replace K:m:a, K:m:b by K:m:a + b),
            R:"abcabcabcabcabcabcab", R:"", R:"aébcab", (replace L:l by length(l)), L:[1, 2] >"#, true),
    ];
    check_all(&programs, |bench| bench.memory.stores.iter().any(|store| store.queued > 4));
}

#[test]
fn tables_of_products_agree_with_the_reference() {
    let loops = [
        "for i in 1..250 yield A:i:k * i:i / 2.0",
        "for a:s:x in rows if a mod 7 != k yield s:x:a, Other",
        "for a:_:x in rows yield -x * 0.0 + a, for a:a:_ in rows yield a",
        "for a:s:_ in rows @ [1:2:3.0] yield B:a:s",
        "for i in 1..250 yield A:(if i > 9 then 9 / (i - 9) else squares[i mod 2])",
        "for T:a:b in < for i in 1..250 yield T:pick(i, 9):i, U > yield b:a",
    ];
    let programs = loops.map(|items| {
        format!(
            "let rows = [for i in 1..250 yield pick(i, 99):str(i mod 5):i / 4.0] in let squares = [0, 1] in
             < (replace-one Go:k by {items}), Go:3 >"
        )
    });
    check_all(&programs.each_ref().map(|text| (&text[..], true)), |bench| !bench.agenda.feed.ready.is_empty());
}
