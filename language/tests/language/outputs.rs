//! The three result formats.

use brownian_language::Value;
use brownian_language::output::{self, Csv, Format};

fn written(format: &str, molecules: &[Value]) -> String {
    let mut out = Vec::new();
    output::write(format.parse().unwrap(), &Default::default(), molecules.iter().cloned(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn mixed() -> [Value; 3] {
    let nested = Value::list([Value::Float(f64::INFINITY), Value::solution([Value::Int(2), Value::Int(1)])]);
    [Value::Int(-5), Value::symbol("Done"), Value::tuple([Value::symbol("Row"), Value::string("a \"b\"\n"), nested])]
}

#[test]
fn each_format_has_one_row_a_molecule() {
    assert_eq!(written("text", &mixed()), "-5\nDone\nRow:\"a \\\"b\\\"\\n\":[inf, <1, 2>]\n");
    assert_eq!(
        written("csv", &mixed()),
        "tag,field1,field2\n\"\",-5,\nDone,,\nRow,\"a \"\"b\"\"\n\",\"[inf, <1, 2>]\"\n"
    );
    let lines =
        [r#"{"field1":-5}"#, r#"{"tag":"Done"}"#, r#"{"tag":"Row","field1":"a \"b\"\n","field2":["inf",[1,2]]}"#];
    assert_eq!(written("JSONL", &mixed()).lines().collect::<Vec<_>>(), lines);
}

#[test]
fn a_tag_of_its_own_file_has_no_column() {
    let mut out = Vec::new();
    output::write_tagged(&Default::default(), [Value::tuple([Value::symbol("Hit"), Value::Float(0.5)])], &mut out)
        .unwrap();
    assert_eq!(out, b"field1\n0.5\n");
}

#[test]
fn no_text_becomes_a_formula() {
    let texts = ["=1+1", " @x", "-2", "\tx", "a;=1", ""].map(Value::string);
    assert_eq!(written("csv", &texts), "field1\n'=1+1\n\"' @x\"\n'-2\n\"'\tx\"\n\"a;=1\"\n\"\"\n");
    let mut out = Vec::new();
    let mut csv = Csv::new(&mut out);
    ["-0.5", "-1+2"].into_iter().try_for_each(|cell| csv.verbatim(cell)).unwrap();
    csv.finish().unwrap();
    assert_eq!(out, b"-0.5,'-1+2");
}

#[test]
fn a_failed_write_keeps_its_cause_and_stops() {
    let error =
        output::write(Format::Text, &Default::default(), (0..).map(Value::Int), &mut [0u8; 10][..]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WriteZero);
}

#[test]
fn declared_names_replace_the_numbered_fields_of_molecules_that_fit_them() {
    let names = brownian_language::compile("", "output Rain(town, mm) in output Sun(hours, town) in <>")
        .unwrap()
        .program
        .outputs;
    let rows =
        brownian_language::input::parameter("", &Value::list([]), r#"Rain:"Lima":1, Rain:2, Sun:{"a":{1:2}}:"Oslo""#);
    let Ok(Value::List(rows)) = rows else { panic!("{rows:?}") };
    let written = |format| {
        let mut out = Vec::new();
        output::write(format, &names, rows.iter(), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    };
    assert_eq!(
        written(Format::Csv),
        "tag,town,mm,field1,hours\nRain,Lima,1,,\nRain,,,2,\nSun,Oslo,,,\"{\"\"a\"\":{1:2}}\"\n"
    );
    let lines = [
        r#"{"tag":"Rain","town":"Lima","mm":1}"#,
        r#"{"tag":"Rain","field1":2}"#,
        r#"{"tag":"Sun","hours":{"a":[[1,2]]},"town":"Oslo"}"#,
    ];
    assert_eq!(written(Format::Jsonl), lines.join("\n") + "\n");
}
