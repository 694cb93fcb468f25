//! `calls`, which other programs drive. The Python client's tests cover it further.

use serde_json::Value;

use super::{in_every_venue, scientist};

#[test]
fn each_call_is_reported_once_with_its_files_in_every_venue() {
    in_every_venue(|user, venue| {
        user.write("a.txt", "alpha");
        let calls = r#"{"id":1,"arguments":["copy","in/a","b"],"files":{"in/a":"a.txt"}}

            {"id":2,"arguments":["copy","absent","b"]}"#;
        let printed = user.pipe(calls, &format!("calls tool.wasm --output out {venue}")).exits(1).stdout;
        let events: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events[0]["window"].as_u64().unwrap() > 0);
        let mut reports: Vec<_> = events.iter().filter_map(|it| it["id"].as_u64().zip(it["ok"].as_bool())).collect();
        reports.sort_unstable();
        assert_eq!(reports, [(1, true), (2, false)]);
        assert_eq!(user.read("out/1/files/b"), "ALPHA");
    });
}

#[test]
fn a_wrong_line_is_named() {
    for (calls, why) in [
        (r#"{"id":1,"argument":[]}"#, "unknown field `argument`"),
        (r#"{"id":1,"stdin":"absent"}"#, "cannot read absent"),
        (r#"{"id":1,"files":{"../a":"runs.csv"}}"#, "../a"),
    ] {
        scientist().pipe(calls, "calls tool.wasm --output out").exits(2).says("line 1 of the calls").says(why);
    }
}
