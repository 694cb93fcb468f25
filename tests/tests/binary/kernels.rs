//! Kernels in programs: large files, time-outs under replay, and modules that are large or compiled already.

use std::fs;
use std::path::PathBuf;

use crate::grid::Node;
use crate::user::{User, eventually, repository};

fn with_tool(program: &str) -> User {
    let user = User::with(&format!("extern tool from \"tool.wasm\" in {program}"));
    fs::copy(repository("tests/kernel-cases/tool.wasm"), user.path("tool.wasm")).unwrap();
    user
}

/// Every file under the data directory `data`, at any depth.
fn kept(user: &User, folder: &str) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![user.path("data").join(folder)]);
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => files.extend(path.exists().then_some(path)),
        }
    }
    files
}

#[test]
fn a_large_file_passes_from_call_to_call_and_through_a_saved_run() {
    let user = with_tool(
        r#"input text::Bytes in
        let copy = replace Copy:n:data by Copy:n - 1:tool(["copy", "in", "out"], "", ["in":data])[1][0][1] if n > 0 in
        let save = replace Copy:0:data by File:"loud.txt":data, Start:str(slice(data, 0, 5)):length(data) in
        < copy, save, Copy:3:text >"#,
    );
    user.write("quiet.txt", "quiet ".repeat(50_000));
    for (folder, way) in [("local", "--threads 2"), ("grid", "--peers 2")] {
        let line = format!("run job.hocl --input quiet.txt --max-reactions 1 --bucket-size 1 --data-dir data {way}");
        let run = user.run(&line).exits(3).saved_run();
        assert_eq!(kept(&user, "runs").len(), 2, "the run, and the file that it names");
        user.ok(&format!("resume {run} --output {folder} --data-dir data {way}"));
        assert_eq!(user.read(&format!("{folder}/loud.txt")), "QUIET ".repeat(50_000));
        assert_eq!(user.read(&format!("{folder}/Start.csv")), "field1,field2\nQUIET,300000\n");
        assert_eq!((kept(&user, "runs"), kept(&user, "scratch")), (vec![], vec![]));
    }
}

#[test]
fn a_strangers_step_whose_call_timed_out_passes_its_replay() {
    let founder = Node::new(1, "");
    let _volunteer = founder.invite("--public", "volunteer");
    fs::copy(repository("tests/kernel-cases/tool.wasm"), founder.path("tool.wasm")).unwrap();
    founder.write(
        "late.hocl",
        r#"extern tool from "tool.wasm" in
        let call = replace Task:n by Ran:tool(["spin", str(n)], "", [], [Timeout:0.2]) in
        let judge = replace Ran:(ending:_:_:_:seconds) by ending:(seconds >= 0.2) in
        < call, judge, for n in 1..4 yield Task:n >"#,
    );
    eventually("the volunteer to earn credit", || {
        assert_eq!(founder.ok("submit late.hocl --bucket-size 1 --verify all --wait"), "TimedOut:true\n".repeat(4));
        let members = founder.ask("members --json");
        members.as_array().unwrap().iter().any(|member| member["name"] == "volunteer" && member["credit"] != 0)
    });
}

#[test]
fn a_large_module_travels_as_a_file_and_is_compiled_once() {
    let user = with_tool(r#"< (replace Say:text by tool(["shout"], text)), Say:"hi" >"#);
    // A custom section of 6 MiB, with a name of one letter.
    let padding = [&[0, 0x80, 0x80, 0x80, 3, 1, b'x'][..], &vec![0; (6 << 20) - 2]].concat();
    user.write("tool.wasm", [fs::read(user.path("tool.wasm")).unwrap(), padding].concat());
    let compiled = || {
        let modules = kept(&user, "compiled").into_iter().filter(|path| path.extension().is_none());
        modules.map(|path| (fs::metadata(&path).unwrap().modified().unwrap(), path)).collect::<Vec<_>>()
    };
    assert_eq!(user.ok("run job.hocl --data-dir data"), "\"HI\"\n");
    let first = compiled();
    assert_eq!(user.ok("run job.hocl --data-dir data --peers 2"), "\"HI\"\n");
    assert_eq!((first.len(), compiled()), (1, first.clone()));

    fs::write(&first[0].1, "damaged").unwrap();
    assert_eq!(user.ok("run job.hocl --data-dir data"), "\"HI\"\n");
    fs::File::options().write(true).open(user.path("tool.wasm")).unwrap().set_len(257 << 20).unwrap();
    user.run("run job.hocl --data-dir data").exits(2).says("256 MiB");
}
