//! The reducer against the language's cases, the replay against faulty logs, and the generator's promises.

use std::path::Path;

use brownian_reference::{Fault, Illegal, Reducer, Replay, generate};
use language::ir::Definition;
use language::{Program, Value, input};

fn compile(text: &str) -> Program {
    language::compile("test", text).unwrap_or_else(|errors| panic!("{errors}")).program
}

/// The lines of a case's closing comments that start with `prefix`.
fn said<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| line.strip_prefix(prefix)).collect()
}

fn run_case(path: &Path, text: &str) -> Vec<String> {
    let program = compile(text);
    let reducer = Reducer::new(&program);
    let arguments = said(text, "// args:").concat();
    for (index, constant) in program.constants.iter().enumerate() {
        let given = arguments.split("--").find_map(|option| {
            option.split_once(' ')?.1.trim_matches([' ', '"']).strip_prefix(&format!("{}=", constant.name))
        });
        let value = match (&constant.definition, given) {
            (Definition::Param(default), Some(text)) => {
                input::parameter(&constant.name, &reducer.evaluate(default).unwrap(), text)
            }
            (Definition::Input(form), Some(file)) => input::read(form, path.with_file_name(file).to_str().unwrap()),
            _ => continue,
        };
        reducer.set_constant(index, value.unwrap());
    }
    let result = reducer.result(1).unwrap();
    assert!(reducer.is_inert(&result));
    let shown = result.iter().filter(|molecule| arguments.contains("--rules") || !matches!(molecule, Value::Rule(_)));
    shown.map(Value::to_string).collect()
}

#[test]
fn the_reducer_gives_the_results_of_the_cases() {
    let mut checked = 0;
    for folder in ["classic", "language", "inputs", "jobs"] {
        for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases").join(folder).read_dir().unwrap() {
            let path = entry.unwrap().path();
            let text = std::fs::read_to_string(&path).unwrap_or_default();
            if path.extension().is_some_and(|extension| extension == "hocl") && said(&text, "// exit:").is_empty() {
                assert_eq!(run_case(&path, &text), said(&text, "//> "), "{}", path.display());
                checked += 1;
            }
        }
    }
    assert!(checked >= 40);
}

fn outcome(text: &str) -> Result<String, Fault> {
    Reducer::with_fuel(&compile(text), 1000).result(0).map(|molecules| Value::solution(molecules).to_string())
}

#[test]
fn programs_mean_what_the_reference_page_says() {
    for (text, expected) in [
        ("<(1..2), 3..4, ...[5], (6, nothing), (if true then 7..7 else 0)>", "<3, 4, 5, 6, [1, 2], [7]>"),
        ("<let x = 1 in x, x + 1, for y in [x] yield let z = y in z, x>", "<1, 1, 1, 2>"),
        ("<(replace-one <?a, ?b> by A:a, B:(b)), <5, 4, 3, 2, 1>>", "<A:<1, 2>, B:<3, 4, 5>>"),
        ("let N = 2 in <(replace-one N by Two), 1, 2>", "<1, Two>"),
        ("<let K = 2 in (replace-one K by Two), 1, 2>", "<1, Two>"),
        ("<(replace-one x by (replace-one Go by x * 2)), \"a\", Go, 4>", "<8, \"a\">"),
        ("<let r = replace-one n::Int by r in r, 1, 2>", "<r>"),
        ("let r = replace No by No in <(replace-one x::r by x:1), r>", "<r:1>"),
        ("<(replace x by nothing if x > 1), \"a\", 2, 1>", "<1, \"a\", _>"),
        (
            "<(int) 2.9 + (double) -1, new Integer(\"7\").toString(), 1 instanceof Number, \"a\".equalsIgnoreCase(\"A\")>",
            "<true, true, 1.0, \"7\">",
        ),
        (
            "let abs(x) = Math.abs(x) + 1 in <abs(-1), Math.abs(-2), Integer.MAX_VALUE, A.equals(A)>",
            "<true, 2, 3, 2147483647>",
        ),
        ("⟨⟨1⟩ = ⟨1⟩ ∧ ¬(1 ≠ 1), <1>==<2>, 2 - 1 - 1, -2.abs(), 1 + 2 * 3 == 7 || 1⟩", "<false, true, true, -2, 0>"),
        ("<let <x>=<1> in x, let a:b = 2:3 in b>", "<1, 3>"),
    ] {
        assert_eq!(outcome(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn errors_stop_a_program() {
    assert!(matches!(outcome("let f(x) = x > 1 in <(replace x by nothing if f(x)), \"a\">"), Err(Fault::Failed(_))));
    assert!(matches!(outcome("<(replace x by nothing if 1 / x > 0), 0>"), Err(Fault::Failed(_))));
    assert!(matches!(outcome("<[0.0 / 0.0]>"), Err(Fault::Failed(_))));
    assert_eq!(outcome("<(replace x by x + 1), 0>"), Err(Fault::Exhausted));
    let program = compile("<Box:<(replace x by 1 / x), 0>>");
    let reducer = Reducer::new(&program);
    let molecules = reducer.first_solution().unwrap();
    assert!(reducer.can_fail(&molecules) && !reducer.is_inert(&molecules));
}

#[test]
fn a_replay_accepts_a_legal_log_and_no_other() {
    let program = compile(
        "let add = replace x, y by x + y in let open = replace <?w> by nothing in <open, <add, 1, 2>, <add, 1, 2, 4>>",
    );
    let values = |text| {
        let body = language::compile_items(&program, text).unwrap();
        let Ok(Value::Solution(solution)) = Reducer::new(&program).evaluate(&body) else { panic!("{text}") };
        solution.molecules().to_vec()
    };
    let reducer = Reducer::new(&program);
    let mut replay = Replay::new(&reducer, reducer.first_solution().unwrap());
    let mut apply = |rule, consumed, produced| replay.apply(rule, &values(consumed), &values(produced));
    assert!(matches!(apply(1, "<add, 1, 2>", "nothing"), Err(Illegal::TooEarly(_))));
    assert!(matches!(apply(0, "1, 2", "4"), Err(Illegal::NotTheRule(_))));
    assert!(matches!(apply(0, "1, 2, 4", "3"), Err(Illegal::NotTheRule(_))));
    assert!(matches!(apply(0, "1, 1", "2"), Err(Illegal::Absent(_))));
    // Only the second reaction tells in which solution the first happened.
    assert_eq!(apply(0, "2, 1", "3"), Ok(()));
    assert_eq!(apply(0, "3, 4", "7"), Ok(()));
    assert!(matches!(apply(0, "3, 4", "7"), Err(Illegal::Absent(_))));
    assert_eq!(apply(1, "<7, add>", "nothing"), Ok(()));
    assert!(replay.has_reached(&values("open, <add, 1, 2>")) && !replay.has_reached(&values("open")));
}

#[test]
fn generated_programs_end_and_are_unique_where_they_say_so() {
    let (mut unique, mut varied) = (0, 0);
    for seed in 0..300 {
        let sample = generate(seed);
        let program = compile(&sample.text);
        let reducer = Reducer::new(&program);
        let [first, second] =
            [1, 2].map(|order| reducer.result(order).unwrap_or_else(|fault| panic!("{fault}\n{}", sample.text)));
        assert!(reducer.is_inert(&first), "{}", sample.text);
        assert!(!sample.unique || first == second, "seed {seed}: {first:?} and {second:?} from\n{}", sample.text);
        unique += usize::from(sample.unique);
        varied += usize::from(first != second);
    }
    assert!(unique > 100 && varied > 30, "{unique} unique, {varied} varied");
}
