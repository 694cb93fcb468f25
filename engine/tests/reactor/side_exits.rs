//! Compiled code that meets types which the interpreter had not.

use super::checks::check_replay;
use super::*;

/// `at(i)` is an Int at first, then a Float, and then now one and now the other, and the compiler cannot know which.
const CHANGING: &str = "let kinds = [1, 0.5, \"x\"] in
    let at(i) = kinds[if i < 20_000 then 0 else if i < 40_000 then 1 else i mod 2] in";

#[test]
fn a_change_of_type_changes_neither_the_result_nor_the_work() {
    let programs = [
        // In a loop, under a caller's loop, down a deep recursion, in calls that end in each other, and in turns.
        "< (replace-one Go by sum([for i in 0..59_999 yield at(i) * at(i) * 4])), Go >",
        "let term(i, n) = if n == 0 then at(i) * at(i) * 4 else term(i, n - 1) in
         < (replace-one Go by sum([for i in 0..59_999 yield term(i, 1)])), Go >",
        "let from(i) = if i == 60_000 then 0 else at(i) * at(i) * 4 + from(i + 1) in < (replace-one Go by from(0)), Go >",
        "let even(i, s) = if i == 60_000 then s else odd(i + 1, s + at(i) * at(i) * 4) in
         let odd(i, s) = even(i + 1, s + at(i) * at(i) * 4) in < (replace-one Go by even(0, 0)), Go >",
        "< (replace T:i:[s] by if i == 60_000 then s else T:i + 1:[s + at(i) * at(i) * 4]), T:0:[0] >",
    ];
    for program in programs.map(|program| format!("{CHANGING} {program}")) {
        let outcomes = [Compilation::Never, Compilation::Early, Compilation::WhenHot].map(|compilation| {
            let mut reactor = reactor(&machine(&program), 1, compiling(compilation));
            assert_eq!(run_out(&mut reactor), Stop::Inert, "{program}");
            (reactor.work(), contents(reactor))
        });
        assert!(outcomes[0].1.contains(&Value::Float(150_000.0)), "{program}: {:?}", outcomes[0]);
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{program}: {outcomes:?}");
    }
}

#[test]
fn an_error_in_code_that_was_left_out_is_the_usual_one() {
    let items = "for i in 1..30_000 yield try(kinds[i / 15_000] - 1)";
    let text =
        format!("{CHANGING} < (replace-one Go by let all = [{items}] in all[0]:all[20_000]:all[29_999][0]), Go >");
    check_replay(&text, 1);
    let mut reactor = reactor(&machine(&text), 1, compiling(Compilation::Early));
    run_out(&mut reactor);
    assert_eq!(contents(reactor)[0].to_string(), "(Ok:0):(Ok:-0.5):Error");
}
