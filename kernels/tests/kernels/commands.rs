//! WASI commands, with a C program.

use brownian_kernels::{Ending, ExternError, Limits, Outcome};
use language::Value;
use language::value::Data;

use crate::Fixture;

const PROBE: &[u8] = include_bytes!("probe.wasm");

pub fn probe() -> Fixture {
    Fixture::new("", PROBE, Limits::default())
}

#[test]
fn arguments_and_standard_input_arrive_as_they_are() {
    let mut probe = probe();
    assert_eq!(probe.says(r#"["echo", "a b", "", "é"], """#), r#""[k][echo][a b][][é]""#);
    assert_eq!(probe.says(r#"["cat"], "one\r\ntwo""#), r#""one\r\ntwo""#);
    assert_eq!(probe.says(r#"["cat", "/dev/stdin"], "in""#), r#""in""#);
    let binary = Value::bytes((0..=255).cycle().take(5000).collect());
    assert_eq!(probe.call(&[Value::list([Value::string("cat")]), binary.clone()]), Ok(binary));
}

#[test]
fn only_the_files_that_it_wrote_come_back() {
    let bytes = |text: &str| Value::bytes(text.into());
    let expected = format!(
        r#""0 11 111 ./ ../ data/ kept results/ ":["data/log.txt":{}, "results/final":{}]"#,
        bytes("old+more"),
        bytes("01234567xyz")
    );
    assert_eq!(probe().says(r#"["files"], "", ["data/log.txt":"old", "kept":"as it was"]"#), expected);
    assert_eq!(probe().says(r#"["sweep", "1000"], "", []"#), r#""0 left":[]"#);
}

#[test]
fn it_sees_no_real_file_clock_or_entropy() {
    let mut probe = probe();
    for path in ["Cargo.toml", "../Cargo.toml", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")] {
        let said = probe.says(&format!(r#"["cat", {path:?}], """#));
        assert!(said.starts_with(&format!("the kernel `k` exited with status 3: {path}: ")), "{said}");
    }
    let (first, work) = (probe.says(r#"["world"], """#), probe.tally.work);
    assert!(first.starts_with("\"360 0 0 "), "{first}");
    assert_eq!((probe.says(r#"["world"], """#), probe.tally.work), (first, work));
}

#[test]
fn entropy_and_the_clock_depend_on_all_that_a_call_is_given_and_on_nothing_else() {
    let mut probe = probe();
    let mut world = |more: &str| {
        let printed = probe.outcome(&format!(r#"["world"{more}"#)).stdout.to_vec().unwrap();
        String::from_utf8(printed).unwrap().split(' ').skip(3).map(String::from).collect::<Vec<_>>()
    };
    let first = world(r#"], "", ["a":"1", "b":""], []"#);
    assert_eq!(world(r#"], "", ["b":"", "a":"1"], [Repeat:0, Timeout:1000]"#), first);
    assert!((1_000_000_000..1 << 31).contains(&first[0].parse::<i64>().unwrap()));
    for other in [
        r#", "x"], "", ["a":"1", "b":""], []"#,
        r#"], "x", ["a":"1", "b":""], []"#,
        r#"], "", ["a":"2", "b":""], []"#,
        r#"], "", ["c":"1", "b":""], []"#,
        r#"], "", ["a":"1", "b":""], [Repeat:1]"#,
    ] {
        assert!(world(other).iter().zip(&first).all(|(its, first)| its != first), "{other}");
    }
}

#[test]
fn files_behave_as_on_linux_and_longjmp_lands() {
    assert_eq!(probe().says(r#"["posix"], "", []"#), r#""":[]"#);
    assert_eq!(probe().says(r#"["jump"], """#), r#""landed""#);
}

#[test]
fn large_files_are_read_from_disk_and_written_to_it() {
    let (mut probe, files) = (probe(), files::Files::temporary());
    let given = Data::read(&(0..=250).cycle().take(200_000).collect::<Vec<u8>>()[..], &files).unwrap();
    let named = |name| Value::tuple([Value::string(name), given.clone().into_value()]);
    let [words, none] = [Value::list([Value::string("scribble")]), Value::list([])];
    let outcome = probe.call(&[words, Value::string(""), Value::list(["0", "1", "idle"].map(named)), none.clone()]);
    let outcome = Outcome::from_value(&outcome.unwrap()).unwrap();
    assert_eq!((outcome.ending, outcome.written.len(), &outcome.written[0].1), (Ending::Exit(0), 40, &outcome.stdout));
    assert!(outcome.written.iter().all(|(_, data)| data.stored().is_some() == (data.len() > 64 << 10)));
    assert_eq!(files::identify(&files.path(&given.stored().unwrap())).unwrap().id, given.id());

    let cat = [Value::list([Value::string("cat")]), given.clone().into_value()];
    assert_eq!(Data::of(&probe.call(&cat).unwrap()).unwrap().stored(), given.stored());
    files.remove(&given.stored().unwrap()).unwrap();
    assert!(matches!(probe.call(&cat), Err(ExternError::Host(_))));
}

#[test]
fn a_failed_call_keeps_all_that_it_made() {
    let outcome = probe().outcome(r#"["fail"], "", [], []"#);
    let data = |text: &str| Data::from(Vec::from(text));
    assert_eq!((outcome.ending, outcome.stdout, outcome.stderr), (Ending::Exit(10), data("answer\n"), data("log")));
    assert_eq!(outcome.written, [("tmp/part".into(), data("kept"))]);
}

#[test]
fn wrong_arguments_and_crashes_are_explained() {
    for (arguments, expected) in [
        (r#"["abort"], """#, "aborted: \u{fffd}[2Jgiving up"),
        (r#""echo", """#, "takes a list of strings as its arguments, not \"echo\""),
        (r#"[1], """#, "takes strings as its arguments"),
        (r#"[], 1"#, "takes a String or Bytes as its standard input, not 1"),
        (r#"[], "", ["a":1]"#, "takes each file as name:contents"),
        (r#"[], "", [], [Timeout:0]"#, "takes the options Repeat:n"),
        (r#"[], "", ["../a":""]"#, "must be a path inside the scratch directory"),
        (r#"[], "", ["a":"", "a/b":""]"#, "is in its way"),
    ] {
        let said = probe().says(arguments);
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn passing_a_limit_fails_the_call() {
    let limits = Limits {
        memory_bytes: 32 << 20,
        printed_bytes: 1 << 17,
        file_bytes: 1 << 18,
        files: 10,
        instructions: 100_000_000,
    };
    let mut probe = Fixture::new("", PROBE, limits);
    for (arguments, limit) in [
        (r#""hoard""#, "32 MiB of memory"),
        (r#""print""#, "0.125 MiB of printed output"),
        (r#""fill""#, "0.25 MiB of written files"),
        (r#""sweep", "11""#, "10 files"),
        (r#""spin""#, "100000000 instructions"),
    ] {
        assert_eq!(probe.says(&format!("[{arguments}], \"\"")), format!("the kernel `k` passed its limit of {limit}"));
    }
}

#[test]
fn a_host_short_of_memory_or_patience_is_no_error_of_the_job() {
    let mut probe = probe();
    (probe.tally.patience, probe.tally.memory_cap) = (1_000_000, 24 << 20);
    assert_eq!(probe.says(r#"["hoard"], """#), "OutOfMemory");
    assert_eq!(probe.says(r#"["spin"], """#), "Abandoned");
    assert!(probe.tally.largest_report < 50_000);
}
