//! Random arithmetic on awkward numbers, typed and untyped, in both back ends.

use fastrand::Rng;
use reference::Reducer;

use super::*;

const INTS: [&str; 18] = [
    "0",
    "1",
    "2",
    "3",
    "(-1)",
    "(-2)",
    "(-7)",
    "8",
    "63",
    "64",
    "1000003",
    "2147483648",
    "(-2147483649)",
    "3037000500",
    "4503599627370496",
    "9007199254740993",
    "Long.MAX_VALUE",
    "Long.MIN_VALUE",
];
const FLOATS: [&str; 8] =
    ["0.0", "0.49999999999999994", "0.5", "(-2.5)", "3.0", "9007199254740992.0", "9223372036854775808.0", "1e300"];

const PRELUDE: &str = "let row = [5, -1, 0] in let square = [[1, 2], [3, 4]] in let points = [1:0.5, 2:1.5] in
    let twice(n) = n + n in";

fn pick<'a>(random: &mut Rng, options: &[&'a str]) -> &'a str {
    options[random.usize(..options.len())]
}

/// Fills a form's `I`, `F` and `B` with expressions of those types, on the Ints `a` and `b` and the Float `x`.
fn expression(random: &mut Rng, wanted: char, depth: u32) -> String {
    let form = match wanted {
        'I' if depth == 0 && random.u8(..3) == 0 => return pick(random, &INTS).into(),
        'F' if depth == 0 && random.bool() => return pick(random, &FLOATS).into(),
        'I' if depth == 0 => return pick(random, &["a", "b"]).into(),
        'F' if depth == 0 => return "x".into(),
        'I' => pick(
            random,
            &[
                "I + I",
                "I - I",
                "I * I",
                "I / I",
                "I % I",
                "I mod I",
                "I / 2",
                "I mod 8",
                "I mod 7",
                "I * 3",
                "-I",
                "abs(I)",
                "min(I, I)",
                "max(I, I)",
                "band(I, I)",
                "bor(I, I)",
                "bxor(I, I)",
                "shl(I, I)",
                "shr(I, I)",
                "pow(I, 2)",
                "pow(I, I)",
                "mulmod(I, I, I)",
                "powmod(I, I, I)",
                "hash(I)",
                "hash(I, I)",
                "int(F)",
                "round(F)",
                "floor(F)",
                "if B then I else I",
                "if B then a / 2 else 3 * a + 1",
                "if B then a mod 7 - b else (b + I) % 5 * 9",
                "ceil(F)",
                "let c = I in c + I",
                "row[I mod 4]",
                "square[I mod 3][I mod 3]",
                "length(row) + I",
                "let p:q = points[I mod 3] in p",
                "twice(I)",
            ],
        ),
        'F' => pick(
            random,
            &[
                "F + F",
                "F - I",
                "I * F",
                "F / F",
                "F mod F",
                "-F",
                "abs(F)",
                "sqrt(F)",
                "sqrt(I)",
                "float(I)",
                "random(I)",
                "min(F, F)",
                "pow(F, I)",
                "sin(F)",
                "points[I mod 3][1]",
                "if B then F else F",
            ],
        ),
        _ if depth <= 1 => pick(
            random,
            &[
                "I < I",
                "I <= I",
                "I > I",
                "I >= I",
                "I == I",
                "I != I",
                "I % 2 == 0",
                "F < F",
                "F >= F",
                "F == F",
                "F != F",
                "I < F",
                "F == I",
            ],
        ),
        _ => pick(random, &["B && B", "B || B", "!B", "B == B", "I < I", "I == I", "F <= F", "I >= F"]),
    };
    let fill = |part: char| match part {
        'I' | 'F' | 'B' => {
            let below = depth.saturating_sub(random.u32(1..3));
            expression(random, part, below)
        }
        other => other.into(),
    };
    format!("({})", form.chars().map(fill).collect::<String>())
}

fn rows(random: &mut Rng, count: usize) -> String {
    let row = |_| format!("{}:{}:{}", pick(random, &INTS), pick(random, &INTS), pick(random, &FLOATS));
    (0..count).map(row).collect::<Vec<_>>().join(", ")
}

/// Runs compiled and interpreted, which must agree to the byte. Gives the molecules and the failures.
fn both_ways(machine: &Machine, text: &str) -> (Vec<Value>, usize) {
    let [fast, plain] = [Compilation::AtOnce, Compilation::Never].map(|compilation| {
        let mut reactor = reactor(machine, 1, Options { keep_going: true, ..compiling(compilation) });
        assert_eq!(run_out(&mut reactor), Stop::Inert, "{text}");
        (reactor.take_failures(), fingerprint(reactor))
    });
    assert!(fast == plain, "{text}");
    (Batch::decode(&fast.1.2, machine.program(), &files::Files::temporary()).unwrap().sorted().collect(), fast.0.len())
}

#[test]
fn functions_give_the_values_and_errors_of_the_reference() {
    for seed in 0..sample_count(100) {
        let mut random = Rng::with_seed(seed);
        let body = expression(&mut random, ['I', 'I', 'F', 'B'][seed as usize % 4], 3);
        let text = format!(
            "{PRELUDE} let f(a, b, x) = {body} in let g(a, b, x, n) = if n == 0 then f(a, b, x) else g(b, a, x, n - 1) in
             < (replace a::Int:b:x by Done:str(try(g(a, b, x, 3)))), {} >",
            rows(&mut random, 60)
        );
        let machine = machine(&text);
        assert_eq!(both_ways(&machine, &text).0, Reducer::new(machine.program()).result(0).unwrap(), "{text}");
    }
}

/// The same with `L` for a list of Ints and `P` for a list of pairs, on the further variables `l` and `t`.
fn with_lists(random: &mut Rng, wanted: char, depth: u32) -> String {
    let forms: &[&str] = match wanted {
        'I' if depth == 0 => &["a", "b", "t[0]", "2", "length(l)"],
        'L' if depth == 0 => &["l", "l", "[]", "[a, 3, b]"],
        'P' if depth == 0 => &["[t]", "[for e in l yield e:x]"],
        'I' => &[
            "sum(L)",
            "length(P)",
            "L[I mod 3]",
            "P[0][0]",
            "I + I",
            "I / I",
            "twice(I)",
            "if contains(L, I) then I else I",
            "let p:q = t in p - I",
        ],
        'L' => &[
            "L @ L",
            "[I, if I < I then I else nothing]",
            "[for e in L if e != I yield I + e]",
            "[for i in I mod 5..I mod 150 yield i / I]",
            "[for i in I..b mod 9 yield twice(i mod 2)]",
            "[for p:q in P yield let r = int(q) in (p, r)]",
            "if I > 0 then L else L",
            "evens(L, 0, [])",
        ],
        _ => &["P @ P", "[for e in L yield for f in L if e < f yield f:x * e]", "[I:0.5, t]"],
    };
    let form = pick(random, forms).replace("I..b", "max(I, -9)..b");
    let fill = |part: char| if "ILP".contains(part) { with_lists(random, part, depth - 1) } else { part.into() };
    format!("({})", form.chars().map(fill).collect::<String>())
}

#[test]
fn functions_build_the_tuples_and_lists_of_the_reference() {
    for seed in 0..sample_count(100) {
        let mut random = Rng::with_seed(seed);
        let body = with_lists(&mut random, ['I', 'L', 'P'][seed as usize % 3], 1 + seed as u32 % 4 % 3);
        let text = format!(
            "{PRELUDE} let evens(l, i, found) = if i == length(l) then found else evens(l, i + 1, if l[i] mod 2 == 0 then found @ [l[i]] else found) in
             let f(a, b, l, t) = let _:x = t in {body} in let g(a:b, l, t, n) = if n == 0 then f(a, b, l, t) else g(b:a, l, t, n - 1) in
             < (replace a::Int:b:x by Done:str(try(g(a:b, [for i in 0..a mod 4 yield b / (i + 1)], a:x, 3)))),
               for i in 1..20 yield i:i + 2:1.5, {} >",
            rows(&mut random, 30)
        );
        let machine = machine(&text);
        assert_eq!(both_ways(&machine, &text).0, Reducer::new(machine.program()).result(0).unwrap(), "{text}");
    }
}

#[test]
fn long_lists_and_long_loops_survive_the_collector() {
    let text = "let upto(n, l) = if n == 0 then length(l) else upto(n - 1, l @ [n]) in
        let turn(p:q, n) = if n == 0 then p else turn(q:p + 1, n - 1) in let grid(n) = [for i in 1..n yield [for j in 1..n yield j]] in
        < (replace-one Go by upto(600, []), turn(0:0, 300_000), sum([for n in [1, 9, 9, 300] yield length(grid(n))]), wide(20_000)), Go >";
    let text = format!(
        "let wide(n) = sum([for i in 1..n yield 1]) + (if n > 0 then wide(n / 200 * 100 - 9_900) else 0) in {text}"
    );
    assert_eq!(both_ways(&machine(&text), &text).0, [319, 600, 20_100, 150_000].map(Value::Int));
}

#[test]
fn a_product_is_the_same_in_a_register_and_in_a_list() {
    for seed in 0..sample_count(100) {
        let mut random = Rng::with_seed(seed);
        let (product, rows) = (expression(&mut random, ['I', 'F', 'B'][seed as usize % 3], 3), rows(&mut random, 40));
        let [unboxed, boxed] = [product.clone(), format!("[{product}][0]")].map(|product| {
            let text = format!("{PRELUDE} < (replace a::Int:b:x by Done:{product}), {rows} >");
            both_ways(&machine(&text), &text)
        });
        assert_eq!(unboxed, boxed, "{product}");
    }
}

#[test]
fn operands_of_unknown_type_give_what_the_reference_gives() {
    for seed in 0..sample_count(100) {
        let mut random = Rng::with_seed(seed);
        let body = expression(&mut random, ['I', 'F', 'B'][seed as usize % 3], 2);
        let text = format!(
            r#"{PRELUDE} < (replace In:[a, b, x] by Done:str(try({body}))),
               for a:b:x in [{}] yield (In:[a, b, x], In:[x, a, b], In:[b, x, x]), In:["s", 1, [2]], In:[true, A, 1:2] >"#,
            rows(&mut random, 20)
        );
        let machine = machine(&text);
        assert_eq!(both_ways(&machine, &text).0, Reducer::new(machine.program()).result(0).unwrap(), "{text}");
    }
}

#[test]
fn scans_and_indexes_miss_no_partner() {
    for seed in 0..sample_count(100) {
        let mut random = Rng::with_seed(seed);
        let condition = expression(&mut random, 'B', 1 + seed as u32 % 3);
        let probes = (0..6).map(|_| format!("Probe:{}", pick(&mut random, &INTS))).collect::<Vec<_>>().join(", ");
        let rows = rows(&mut random, 150);
        let molecules = if seed % 2 == 0 { format!("{rows}, {probes}") } else { format!("{probes}, {rows}") };
        let text = format!("{PRELUDE} < (replace Probe:b, a::Int:_:x by Probe:b if {condition}), {molecules} >");
        let machine = machine(&text);
        let (left, reducer) = (both_ways(&machine, &text).0, Reducer::new(machine.program()));
        assert!(reducer.is_inert(&left) || reducer.can_fail(&left), "{condition}\n{left:?}");
    }
}

#[test]
fn a_scan_costs_the_same_when_an_arm_that_is_not_taken_would_fail() {
    for condition in ["hash(a) < (if b > 0 then 0 else 1 / (a mod 2))", "!(hash(a) >= b || 1 / (a mod 2) > 0)"] {
        let text =
            format!("< (replace Probe:b, a::Int by Probe:b if {condition}), 1..200, for b in 1..9 yield Probe:b >");
        assert_eq!(both_ways(&machine(&text), &text).0.len(), 210);
    }
}

#[test]
fn both_back_ends_take_the_same_turns_among_several_rules() {
    for seed in 0..sample_count(60) {
        let mut random = Rng::with_seed(seed);
        let [first, second, product] =
            [('B', 1), ('B', 2), ('I', 1)].map(|(wanted, depth)| expression(&mut random, wanted, depth));
        let text = format!(
   "{PRELUDE} < (replace Row:a:b:x by nothing if {first}), (replace Pivot:b, Row:a:_:x by Pivot:b, Out:{product}:x if {second}),
      (replace Row:a:b:x by Out:{product}:-x), (replace n::Int, m::Int by n mod m, m if 0 < m && m <= n), (replace 0 by nothing),
      Pivot:3, for i in 1..300 yield Row:hash(i) mod 40 - 1:i mod 9:i / 4.0, for i in 1..300 yield 6 * (hash(i) mod 99) >");
        both_ways(&machine(&text), &text);
    }
}

#[test]
fn both_back_ends_take_the_same_turns_in_a_countdown() {
    for seed in 0..sample_count(60) {
        let mut random = Rng::with_seed(seed);
        let [test, int, float] =
            [('B', 1), ('I', 2), ('F', 2)].map(|(wanted, depth)| expression(&mut random, wanted, depth));
        let text = format!(
            "{PRELUDE} < (replace T:n:a:b:x by T:n - 1:b:a:x, if {test} then Out:{int}:x else Out:n:{float} if n > 0),
               (replace Out:a:x, Out:b:y by Out:bxor(a, b):y), for a:b:x in [{}] yield T:25:a:b:x, T:200:3:5:0.5 >",
            rows(&mut random, 12)
        );
        both_ways(&machine(&text), &text);
    }
}

#[test]
fn recursion_ends_at_one_depth_whether_or_not_it_is_compiled() {
    let depth = i64::from(brownian_engine::MAX_CALL_DEPTH);
    let text = format!(
        "let down(n) = if n == 1 then 1 else 1 + down(n - 1) in
         let even(n) = if n == 0 then true else odd(n - 1) in let odd(n) = if n == 0 then false else even(n - 1) in
         let any(n) = n == 0 || any(n - 1) in let whole(n) = if n == 0 then 0 else int(whole(n - 1)) in
         < (replace Deep:n by any(n)), (replace Deeper:n by whole(n)), Deep:{depth}, Deeper:{depth}, (replace Down:n by down(n)), (replace Even:n by even(n)), Down:{depth}, Down:{depth} + 1, Even:{depth} * 2 >"
    );
    let (left, failures) = both_ways(&machine(&text), &text);
    assert_eq!((&left[..2], failures), (&[Value::Bool(true), Value::Int(depth)][..], 3));
}
