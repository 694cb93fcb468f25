//! `--format`, `--rules` and `--output`.

use std::fs;

use serde_json::json;

use crate::user::User;

const MIXED: &str =
    r#"< Point:1:2.5, Point:-3:0.5, Note:"=1+1, \"quoted\"\nline", 7, keep = replace Never by nothing >"#;

#[test]
fn formats_read_back_with_ordinary_parsers() {
    let user = User::with(MIXED);
    let rows: Vec<serde_json::Value> =
        user.ok("run job.hocl --format jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(rows[1], json!({ "tag": "Note", "field1": "=1+1, \"quoted\"\nline" }));
    assert_eq!(rows[2], json!({ "tag": "Point", "field1": -3, "field2": 0.5 }));

    let text = user.ok("run job.hocl --format csv");
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows[1], vec!["Note", "'=1+1, \"quoted\"\nline", ""]);
    assert_eq!(rows[2], vec!["Point", "-3", "0.5"]);
    assert!(user.ok("run job.hocl --rules").ends_with("Point:1:2.5\nkeep\n"));
}

#[test]
fn output_has_a_table_for_each_tag_and_the_files() {
    let user = User::with(r#"< Point:1:2, Point:3:4, 7, Note:"@x", File:"deep/a.txt":"hello" >"#);
    user.run("run job.hocl --output out").exits(0).prints("").says("4 files");
    assert_eq!(user.read("out/Point.csv"), "field1,field2\n1,2\n3,4\n");
    assert_eq!(user.read("out/Note.csv"), "field1\n'@x\n");
    assert_eq!(user.read("out/untagged.csv"), "field1\n7\n");
    assert_eq!(user.read("out/deep/a.txt"), "hello");
    user.ok("run job.hocl --output out");
}

#[test]
fn no_name_leads_out_of_the_folder() {
    let user = User::with(r#"param name = "" in < File:name:"x", File:"good":"y" >"#);
    let absolute = user.path("escaped").display().to_string();
    for name in ["../escaped", "a/../../escaped", &absolute] {
        user.run(&format!("run job.hocl --output out --overwrite --set 'name={name}'")).exits(1).says("leads out");
        assert_eq!(user.read("out/good"), "y");
    }
    std::os::unix::fs::symlink(user.path(""), user.path("out/link")).unwrap();
    user.run("run job.hocl --output out --overwrite --set name=link/escaped").exits(2).says("link");
    std::os::unix::fs::symlink(user.path("escaped"), user.path("out/dangling")).unwrap();
    user.run("run job.hocl --output out --set name=dangling").exits(2).says("exists");
    user.ok("run job.hocl --output out --overwrite --set name=dangling");
    assert!(!user.path("escaped").exists());
}

#[test]
fn nothing_is_overwritten_unasked_and_the_result_is_not_lost() {
    let user = User::with(r#"< File:"a":"new", File:"b":"new" >"#);
    user.write("out/b", "mine");
    let run = user.run("run job.hocl --output out").exits(2).says("out/b exists").saved_run();
    assert_eq!((user.read("out/b"), fs::read_dir(user.path("out")).unwrap().count()), ("mine".into(), 1));
    user.ok(&format!("result {run} --output out --overwrite"));
    assert_eq!(user.read("out/b"), "new");

    user.write("twins.hocl", r#"< File:"Point.csv":"1", Point:2 >"#);
    user.run("run twins.hocl --output twins").exits(2).says("two different files named Point.csv");
}

#[test]
fn every_failure_is_listed_with_its_molecules() {
    let user = User::with("let f = replace Task:n by Done:10 / (n mod 2) in < f, for n in 1..4 yield Task:n >");
    for way in ["--threads 1", "--peers 2"] {
        user.run(&format!("run job.hocl --keep-going --output out {way}")).exits(1).says("Task:2").says("Task:4");
        assert_eq!(user.read("out/Done.csv"), "field1\n10\n10\n");
        assert_eq!(user.read("out/failures.csv").lines().filter(|line| line.contains(",Task:")).count(), 2);
    }
}
