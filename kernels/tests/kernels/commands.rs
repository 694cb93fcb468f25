//! WASI commands, with a C program.

use brownian_kernels::Limits;
use language::Value;

use crate::Bench;

const PROBE: &[u8] = include_bytes!("probe.wasm");

fn probe() -> Bench {
    Bench::new("", PROBE, Limits::default())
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
        r#""0 11 111 data/ kept results/ ":["data/log.txt":{}, "results/final":{}]"#,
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
    assert!(first.starts_with("\"0 3600 0 0 "), "{first}");
    assert_eq!((probe.says(r#"["world"], """#), probe.tally.work), (first, work));
}

#[test]
fn wrong_arguments_and_crashes_are_explained() {
    for (arguments, expected) in [
        (r#"["abort"], """#, "aborted: \u{fffd}[2Jgiving up"),
        (r#""echo", """#, "takes a list of strings as its arguments, not \"echo\""),
        (r#"[1], """#, "takes strings as its arguments"),
        (r#"[], 1"#, "takes a String or Bytes as its standard input, not 1"),
        (r#"[], "", ["a":1]"#, "takes each file as name:contents"),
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
        memory_bytes: 4 << 20,
        printed_bytes: 1 << 17,
        file_bytes: 1 << 18,
        files: 10,
        instructions: 100_000_000,
    };
    let mut probe = Bench::new("", PROBE, limits);
    for (arguments, limit) in [
        (r#""hoard""#, "4 MiB of memory"),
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
    (probe.tally.patience, probe.tally.memory_cap) = (1_000_000, 1 << 20);
    assert_eq!(probe.says(r#"["hoard"], """#), "OutOfMemory");
    assert_eq!(probe.says(r#"["spin"], """#), "Abandoned");
    assert!(probe.tally.largest_report < 50_000);
}
