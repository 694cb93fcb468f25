//! Programs that are aimed at one part of the reactor each, on data made from a seed.

use reference::Sample;

use super::checks::*;
use super::*;

/// Runs every check on each program, in which `pick(i, n)` is a number below `n` that depends on the seed.
fn check_all(programs: &[(&str, bool)]) {
    for (program, unique) in programs {
        for seed in 0..sample_count(100).div_ceil(50) {
            let text = format!("let S = {seed} in let pick(i, n) = hash(S, i) mod n in {program}");
            let mut watched = reactor(&machine(&text), seed, Options::default());
            run_out(&mut watched);
            check_replay(&text, seed);
            let sample = Sample { text, unique: *unique };
            check_against_the_reference(&sample, seed);
            check_resuming(&sample, seed, 1 + watched.reactions() / 5);
        }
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
        // An arm that is not taken overflows.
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
    check_all(&programs.each_ref().map(|(text, unique)| (&text[..], *unique)));
}

#[test]
fn a_relaxation_floods_once_whatever_the_order_and_lets_others_react() {
    for labels in ["v", "4000 - v", "hash(v)"] {
        let text = format!(
            "< (replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:min(a, b), L:v:min(a, b) if a != b),
               for v in 1..4000 yield L:v:{labels}, for v in 2..4000 yield E:v - 1:v >"
        );
        let mut reactor = reactor(&machine(&text), 1, Options::default());
        assert_eq!(reactor.run(u64::MAX, 12 * 4000, &mut Unattended), Stop::Inert, "{labels}");
    }
    let endless =
        "< (replace E:u:v, L:u:a, L:v:b by E:u:v, L:u:a, L:v:a - 1 if a <= b), (replace-one Stop, E:0:1 by nothing),
        for v in 0..9 yield (L:v:0, E:v:(v + 1) mod 10), Stop >";
    assert_eq!(reactor(&machine(endless), 1, Options::default()).run(1 << 26, u64::MAX, &mut Unattended), Stop::Inert);
}

#[test]
fn countdowns_and_searches_agree_with_the_reference() {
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
    check_all(&programs);
}

#[test]
fn merges_by_key_agree_with_the_reference() {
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
    check_all(&programs);
}

#[test]
fn long_loops_of_products_agree_with_the_reference() {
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
    check_all(&programs.each_ref().map(|text| (&text[..], true)));
}

/// Lists and strings are built, shared, cut and joined at random, at sizes that fill buffers, turn into ropes and
/// outlive collections.
#[test]
fn lists_and_strings_agree_with_the_reference_however_they_are_stored() {
    for seed in 0..sample_count(8) {
        let element =
            ["i", "str(i * 999_983)", "i:[i]", "if i mod 2 == 0 then i / 2.0 else \"é\" + i"][seed as usize % 4];
        let text = format!(
            r#"let item(i) = {element} in
            let next(a, b, r, i) =
              let at = r / 16 mod (length(a) + 1) in let op = r mod 12 in
              if op < 3 then a @ [item(i)] else if op == 3 then [item(i)] @ a
              else if op == 4 then slice(a @ b, 0, 700) else if op == 5 then slice(a, 0, at) @ [item(i)] @ slice(a, at + 1)
              else if op == 6 && a != [] then (let [_, ...more] = a in more)
              else if op == 7 then [...slice(b, 0, 9), for x in a if x != item(i - 1) yield x]
              else if op == 8 then b @ [item(-i)] else if op == 9 && a != [] then a @ [a[at mod length(a)]]
              else if op == 10 then [item(i), ...a] else split(join(slice(a, 0, 3), "-"), "-") @ slice(a, 3) in
            let churn(a, b, i) = if i mod 50 == 0 then a:b else churn(next(a, b, hash({seed}, i), i), a, i + 1) in
            < (replace S:i:(a:b) by S:i + 50:churn(b, a, i + 1), Seen:i:a:contains(b, item(i - 2)):(a < b) if i < 1500),
              S:0:([item(0)]:[]) >"#
        );
        let machine = machine(&text);
        let mut reactor = reactor(&machine, seed, Options::default());
        assert_eq!(run_out(&mut reactor), Stop::Inert, "{text}");
        assert!(contents(reactor) == reference::Reducer::new(machine.program()).result(0).unwrap(), "{text}");
        check_replay(&text, seed);
    }
}

/// There are enough molecules for range indexes. The pairs that are left are checked by a plain loop.
#[test]
fn short_tuples_and_lists_agree_with_the_reference_whether_or_not_they_are_alike() {
    let rules = "(replace-one <?w> by Seen:[for K:k:a in w yield k:sort(a)])";
    let gather = "(replace K:k:a, K:k:b by K:k:a @ b)";
    let rows = [
        r#"K:("a long name " + pick(i, 3):pick(-i, 2) / 2.0):[i]"#,
        "K:(pick(i, 25):true):[Red, i / 2.0]",
        "K:[pick(i, 30)]:(if i == 37 then [i, i] else [i])",
        r#"K:(if i mod 20 == 0 then "1" else 1):[for j in 1..40 yield j * 0.5]"#,
        "K:(pick(i, 20):(if i == 9 then -0.0 else 0.0)):[str(i)]",
    ];
    for row in rows {
        check_all(&[(&format!("< {rules}, < {gather}, for i in 1..40 yield {row} > >"), true)]);
    }
}

#[test]
fn a_range_index_misses_no_pair() {
    let conditions = [
        "abs(x - u) < 9 && abs(y - v) <= 9",
        "x <= u && u <= x + 3 && v > y + 900",
        "sqrt((x - u) * (x - u) + pow(y - v, 2)) < 7.5",
        "near(x, y, u, v)",
        "u - 2 < x && y + 990 < v",
    ];
    for (condition, scale) in conditions.into_iter().flat_map(|it| [(it, "1"), (it, "1.0")]) {
        let text = format!(
            "let near(a, b, c, d) = let far = max(abs(a - c), abs(d - b)) in 6 > far in
             let clashes(all) = sum([for P:k:x:y:i in all yield for P:l:u:v:j in all if k == l && i != j && {condition} yield 1]) in
             < (replace-one <?w> by clashes(list(w)):(length(w) < 4000):(length(w) > 1500)),
               < (replace P:k:x:y:i, P:k:u:v:_ by P:k:x:y:i if {condition}),
                 for i in 1..4000 yield P:i mod 2:{scale} * (hash(i) mod 1000 - 500):{scale} * (hash(-i) mod 1000):i > >"
        );
        let mut reactor = reactor(&machine(&text), 1, Options::default());
        assert_eq!(run_out(&mut reactor), Stop::Inert, "{text}");
        assert_eq!(contents(reactor)[0].to_string(), "0:true:true", "{text}");
    }
}

/// The keys are long texts that only the index holds, and the function that makes them is large enough to poll.
#[test]
fn keys_that_are_derived_outlive_collections() {
    let name = ["str(x)"; 40].join(r#" + "-" + "#);
    let text = format!(
        "let name(x) = {name} in
         < (replace-one <?w> by length(w)),
           < (replace A:x, B:s by nothing if name(x) == s), for i in 1..3000 yield A:i, for i in 1..3000 yield B:name(i) > >"
    );
    let mut reactor = reactor(&machine(&text), 1, Options::default());
    assert_eq!(run_out(&mut reactor), Stop::Inert);
    assert_eq!(contents(reactor), [Value::Int(1)]);
}

/// Each expression is tried on every pair of some values, whose types the compiler knows or does not.
#[test]
fn characters_and_short_lists_agree_with_the_reference() {
    let texts =
        r#"["", "a", "z", "(", "~", "é", "ab", "a.b.c", "(az)", " a long text, with é. ", "aaaaaaaaaaaz", "."]"#;
    let lists =
        r#"[[], [1], [1, 2], [1:2, 1:3], [1:2.0, 1:[2]], ["a", "a long text"], [for i in 1..300 yield i], 1..40]"#;
    let on_texts = r#"contains(a, b):contains("([{az", b):contains("a long text, with é~", b):(a < b):(a >= b):find(a, b):
        try(replaceAll(a, b, "é-")):replaceAll(a, ".", b):trim(a):lower(a):words(a + b):split(a, "."):split(a, "")"#;
    let on_lists = r#"zip(a, b):zip(b, a, b):[7, ...a]:[b, 1:2, ...a]:([1] @ b):contains(a, 1:2):contains(a, 1:[2]):
        [for x in a yield x:b]:[for 1:y in a @ b yield y]:[for i in 2..length(b) yield i]:
        (if length(a) < 2 then [] else let [x, y, ...more] = a in [[y, ...more], [x, ...more], [x, y, ...more], a])"#;
    for (values, expression) in [(texts, on_texts), (lists, on_lists)] {
        for (source, others) in [(values.to_string(), ""), (format!("slice([0] @ {values}, 1)"), ", 5")] {
            let text = format!(
                "let all = {source} in
                 < (replace-one Go by for a in all yield for b in [...all{others}] yield R:try({expression})), Go >"
            );
            check_replay(&text, 1);
            check_against_the_reference(&Sample { text, unique: true }, 1);
        }
    }
}

/// The store is large and nearly empty, and a new rule looks through it again and again.
#[test]
fn a_rule_that_comes_often_does_not_pass_over_dead_rows_each_time() {
    let text = "let drop = replace Clear, X:n by Clear if n > 1 in
        < drop, (replace Go:i by Go:i + 1, (replace-one X:n by X:n, Seen if n + i > 0) if i < 3000),
          for n in 2..30_000 yield X:n, X:1, Clear, Go:0 >";
    let mut reactor = reactor(&machine(text), 1, Options::default());
    assert_eq!(run_out(&mut reactor), Stop::Inert);
    assert!(reactor.work() < 10_000_000, "{}", reactor.work());
    assert_eq!(contents(reactor).iter().filter(|it| it.to_string() == "Seen").count(), 3000);
}
