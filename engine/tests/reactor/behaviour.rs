//! What the language promises of order, fairness and errors, and what the engine promises of cost. Cost is measured in
//! work and in bytes, never in time.

use super::*;

fn printed(molecules: &[Value]) -> String {
    let data = molecules.iter().filter(|molecule| !matches!(molecule, Value::Rule(_)));
    data.map(Value::to_string).collect::<Vec<_>>().join(" ")
}

/// The result without its rules, and the work that it took.
fn outcome(text: &str) -> (String, u64) {
    let mut reactor = reactor(&machine(text), 1, Options::default());
    assert_eq!(reactor.run(1 << 32, u64::MAX, &mut Unattended), Stop::Inert, "{text}");
    let work = reactor.work();
    (printed(&contents(reactor)), work)
}

#[test]
fn work_grows_no_faster_than_the_solution() {
    let programs = [
        "(replace k:a, k:b by k:a + b), for i in 1..N yield i / 2:1",
        "(replace A:x, B:y by nothing if x == y), for i in 1..N yield (A:i, B:float(N - i))",
        "(replace A:x, B:y by nothing if y == 2 * x + 1), for i in 1..N yield B:i, for i in 1..N yield A:i",
        "(replace A:x, B:y by nothing if y == 2 * x + 1), for i in 1..N yield A:i, for i in 1..N yield B:i",
        "(replace A:(k:_), B:[k] by nothing), for i in 1..N yield (A:(str(i):0), B:[str(N - i)])",
        "(replace x, y by x if x == y), for i in 1..N yield [i / 2]:i / 2",
        "(replace A:x, B:y by nothing if x < y && y < x + 2), for i in 1..N yield A:3 * i, for i in 1..N yield B:3 * i",
        "(replace x::Int, y::Int by x if abs(x - y) < 2), for i in 1..N yield 3 * i",
        "(replace S:c:a:b, S:c:x:y by S:c:a:max(b, y) if a <= x && x <= b), for i in 1..N yield let a = hash(i) mod (9 * N) in S:i mod 2:a:a + 5",
        "(replace P:x:y, P:u:v by P:x:y if (x - u) * (x - u) + (y - v) * (y - v) < 0.5 / N), for i in 1..N yield P:random(i):random(-i)",
        "(replace Count:n, Item:x by Count:n + 1, Done:x), Count:0, for i in 1..N yield Item:i",
        "(replace Hub, Item:x by Hub, A:x, B:x if x > N / 2), for i in 1..N yield Item:i, Hub",
        "(replace Bag:<x::Int, ?w> by Bag:<w>, x), Bag:<1..N>",
        "(replace Bag:<?w>, x::Int by Bag:<w, x>), Bag:<>, 1..N",
        "(replace Sum:s:[x, ...others] by Sum:s + x:others), Sum:0:[for i in 1..N yield i]",
        "for i in 1..N yield (replace-one Key:k by nothing if k == i), for i in 1..N yield Key:i",
        "(replace A:x, B:k:y, C:x:k by nothing), for i in 1..N yield (C:i:i, B:i:0), for i in 1..N yield A:i",
    ];
    for program in programs {
        let [small, large] = [10_000, 40_000].map(|n| outcome(&format!("let N = {n} in < {program} >")).1);
        assert!(large < 6 * small, "{small} and then {large} for {program}");
    }
}

#[test]
fn an_ordered_index_finds_what_a_scan_finds() {
    for condition in ["abs(x - y) <= 1", "y - 2 < x && x + 1 <= y + 2", "y - x < 2 && 0 - 1 <= y - x"] {
        let text = format!(
            "< (replace A:x, B:y by A:x if {condition}), for i in -1000..1000 yield A:5 * i, for i in -900..900 yield B:i >"
        );
        let left = (-900..=900i64).filter(|i| matches!(i.rem_euclid(5), 2 | 3)).map(|i| format!("B:{i}"));
        assert!(outcome(&text).0.ends_with(&format!("A:5000 {}", left.collect::<Vec<_>>().join(" "))), "{condition}");
    }
}

#[test]
fn bystanders_of_another_shape_cost_a_turn_each_and_no_more() {
    let rule = "(replace T:a, T:b by T:a + 1, T:b + 1 if a + b < 20000)";
    let [alone, among] = [0, 20_000].map(|n| outcome(&format!("< {rule}, 1..{n}, for i in 1..10 yield T:i >")).1);
    assert!(among < alone + alone / 4 + 20_000 * 8, "{alone} and {among}");
}

#[test]
fn searches_and_countdowns_stay_small() {
    let programs = [
        "(replace n::Int by n - 1 if n > 0), 300_000",
        "(replace F:n by F:n - 1, F:n - 2 if n > 1), (replace F:n by n if n < 2), (replace a::Int, b::Int by a + b), F:25",
        "(replace L:[n] by L:[n - 1] if n > 0), L:[20_000]",
    ];
    for program in programs {
        let options = Options { memory_cap: Some(200_000), ..Options::default() };
        assert_eq!(run_out(&mut reactor(&machine(&format!("< {program} >")), 1, options)), Stop::Inert, "{program}");
    }
}

#[test]
fn texts_that_are_no_longer_used_are_forgotten() {
    let text = r#"let long = join([for _ in 1..4000 yield "x"], "") in
        < (replace n::Int:s by n - 1:long + n if n > 1), (replace 1:s, Kept:k by Done:k:length(s)), Kept:"kept", 20_000:"" >"#;
    let mut reactor = reactor(&machine(text), 1, Options { memory_cap: Some(40 << 20), ..Options::default() });
    assert_eq!(run_out(&mut reactor), Stop::Inert);
    assert_eq!(printed(&contents(reactor)), r#"Done:"kept":4001"#);
}

#[test]
fn a_join_too_large_for_the_cache_gives_the_same_result() {
    let text =
        "< (replace Edge:u:v, At:u:a, At:v:b by Edge:u:v, At:u:a, At:v:a if a < b), (replace-one At:0:1, Go by At:0:0),
    for v in 0..48_000 yield At:v:1, for v in 1..48_000 yield Edge:v / 2:v, Go >";
    assert_eq!(
        outcome(text).0.split(' ').filter(|molecule| molecule.starts_with("At") && molecule.ends_with(":0")).count(),
        48_001
    );
}

#[test]
fn an_indexed_pair_of_ints_takes_at_most_forty_bytes() {
    // The store has room for a power of two, and the old array is alive while it grows.
    let count = 1 << 18;
    let text = format!("< (replace k:a, k:b by k:a + b), for i in 1..{count} yield i:i >");
    let options = Options { memory_cap: Some(2 * 40 * count), ..Options::default() };
    assert_eq!(run_out(&mut reactor(&machine(&text), 1, options)), Stop::Inert);
}

#[test]
fn growth_past_the_memory_cap_is_the_hosts_trouble() {
    for program in [
        "(replace n::Int by n + 1, A:n), 0",
        "(replace-one Go by 1..10_000_000), Go",
        "(replace-one Go by length(sort(1..10_000_000))), Go",
        "(replace s::String by s + s), \"a\"",
        "(replace x::Int by hash(x), hash(x, 1)), 1",
        "(replace-one Go by length(< for i in 1..10_000_000 yield A:i >)), Go",
    ] {
        let options = Options { memory_cap: Some(1 << 20), ..Options::default() };
        assert_eq!(run_out(&mut reactor(&machine(&format!("< {program} >")), 1, options)), Stop::OutOfMemory);
    }
}

#[test]
fn no_rule_starves() {
    let programs = [
        "(replace Tick:n by Tick:n + 1), (replace Tock:n by Tock:n + 1), Tick:0, Tock:0, (replace-one Tick:a, Tock:b by Met)",
        "(replace A:n by A:n + 1), (replace B:n by B:n + 1), A:0, B:0, (replace-one A:a, B:b by Met, Met, Met, Met)",
        "(replace n::Int by n + 1), (replace n::Int by Met, Met if n > 10), 0",
        "(replace Gen:n by Stop, Gen:n + 1), (replace-one Gen:_, Stop by Met), (replace Stop, Stop by Stop), Gen:0",
        "(replace Go by Go, 1), (replace a::Int, b::Int by a + b), (replace-one Go, n::Int by Met if n > 100), Go",
    ];
    for program in programs {
        assert!(outcome(&format!("< {program} >")).0.contains("Met"), "{program}");
    }
}

#[test]
fn giving_each_role_a_chance_costs_little_where_most_roles_search_in_vain() {
    let text = "let turn(a, b, c, d, x, y) = (c - a) * (y - b) - (d - b) * (x - a) in
        < (replace P:a:b, P:c:d, P:e:f, P:x:y by P:a:b, P:c:d, P:e:f
             if turn(a, b, c, d, x, y) > 0 && turn(c, d, e, f, x, y) > 0 && turn(e, f, a, b, x, y) > 0),
          for i in 1..100_000 yield P:hash(i) mod 100_000_000:hash(-i) mod 100_000_000 >";
    let (_, work) = outcome(text);
    assert!(work < 150_000_000, "{work}");
}

#[test]
fn an_input_gives_the_same_molecules_and_work_whether_it_lies_in_columns_or_in_boxes() {
    use language::value::{Column, List, Table};
    let names = Column::Coded(
        (0..60).map(|row| row % 2).collect(),
        vec![Value::string("a"), Value::string("a long name")].into(),
    );
    let columns = [names, Column::Int((0..60).map(|row| row % 7).collect()), Column::Float(vec![0.5; 60])];
    let in_columns = List::from_table(Table::new(60, columns));
    let loops = [
        "s:n:x in rows yield K:s:[n, x]",
        r#"s:n:_ in rows yield K:(s:n):1:"one":n"#,
        "s:n:x in rows yield n:s",
        "_:n:n in rows yield K:n",
        "s:3:x in rows yield K:s:x",
        "s:n in rows yield K:s:n",
        "s:n:x in rows yield K:s:n + 1",
    ];
    for each in loops {
        let text = format!(
            "input rows(s::String, n::Int, x::Float) in < (replace-one Go by < 1:2, for {each}, K:0, for {each} >), Go >"
        );
        let [flat, boxed] = [in_columns.clone(), in_columns.to_vec().into()].map(|rows| {
            let machine = machine(&text);
            machine.set_constant(0, Value::List(rows));
            let mut reactor = reactor(&machine, 1, Options::default());
            assert_eq!(run_out(&mut reactor), Stop::Inert);
            fingerprint(reactor)
        });
        assert!(flat == boxed, "{each}");
    }
}

#[test]
fn a_reaction_that_changes_nothing_does_not_count() {
    assert_eq!(outcome("< (replace a:b by b:a), 1:1 >").0, "1:1");
    assert_eq!(outcome("< (replace x::Float by x * 1.0), 2.5 >").0, "2.5");
    assert_eq!(outcome("< (replace <x::Int, ?w> by <w, x>), <(replace A by B), 1, 2> >").0, "<1, 2, _>");
    assert_eq!(outcome("< (replace <x::Int, ?w> by <w, min(x, 1)>), <1, 2> >").0, "<1, 1>");
}

#[test]
fn a_condition_fails_only_as_it_would_from_left_to_right() {
    assert_eq!(outcome("< (replace A:x, B:y by Met if y != 0 && 6 / x > 1), A:0, B:0 >").0, "A:0 B:0");
    assert_eq!(outcome("< (replace x::Int by Met if x == 0 || 6 / x > 9), 0, 1 >").0, "1 Met");
    assert_eq!(outcome("let spin(n) = spin(n) in < (replace A:x, B:x by Met if spin(x)), A:1, B:2 >").0, "A:1 B:2");
    let machine = machine("< (replace A:x, B:y by Met if y != 0 && 6 / x > 1), A:0, B:1 >");
    let mut failed = reactor(&machine, 1, Options::default());
    let Stop::Failed(failure) = run_out(&mut failed) else { panic!("no failure") };
    assert_eq!((failure.rule, printed(&failure.molecules)), (Some(0), "A:0 B:1".into()));
    let mut replayed = reactor(&machine, 1, Options::default());
    assert_eq!(replayed.run(failed.work(), u64::MAX, &mut Unattended), Stop::Budget);
    assert!(fingerprint(failed) == fingerprint(replayed));
}

#[test]
fn an_endless_function_can_be_abandoned_deep_inside() {
    let machine = machine("let spin(n) = spin(n + 0) in < A:[< 1, (replace n::Int by spin(n)) >] >");
    for compilation in [Compilation::Never, Compilation::AtOnce] {
        let mut reactor = reactor(&machine, 1, compiling(compilation));
        let stop =
            reactor.run(u64::MAX, u64::MAX, &mut |work| if work > 500_000 { Poll::Abandon } else { Poll::Continue });
        assert_eq!((stop, reactor.interrupted()), (Stop::Abandoned, Some(0)));
        let mut replayed = super::reactor(&machine, 1, Options::default());
        replayed.run(reactor.work(), u64::MAX, &mut Unattended);
        assert_eq!(reactor.tallies(), replayed.tallies());
        let (_, pending) = reactor.finish();
        assert_eq!(
            (printed(&Vec::from_iter(pending.iter())), pending.active_rows()),
            ("A:[<1, _>]".into(), vec![true])
        );
    }
}

#[test]
fn the_first_inert_batch_is_not_searched_again() {
    let machine = machine("< (replace x::Int, y::Int by y if x mod y == 0) >");
    let (rules, numbers) =
        (machine.first_solution(&mut Unattended).unwrap(), |from| Batch::from_iter((from..2 * from).map(Value::Int)));
    let [inert, free] = [Reactor::add_inert, Reactor::add].map(|add| {
        let mut reactor = Reactor::new(&machine, 1, Options::default());
        reactor.add(rules.clone());
        add(&mut reactor, numbers(2000));
        add(&mut reactor, numbers(100));
        assert_eq!(run_out(&mut reactor), Stop::Inert);
        (reactor.work(), contents(reactor))
    });
    assert!(inert.1 == free.1 && inert.1.len() < 2000 && 2 * inert.0 < free.0, "{} and {}", inert.0, free.0);
}
