//! What travels with a program. The sandbox hides the submitter's files, so whatever a call finds has travelled.

use super::{Scientist, script, shell};
use crate::user::{User, assert_has};

const LIBRARIES: &str = r#"
    mkdir -p lib other bin
    echo 'int half(void) { return 21; }' | cc -shared -fPIC -xc - -o other/libhalf.so.1.0 -Wl,-soname,libhalf.so.1
    ln -s libhalf.so.1.0 other/libhalf.so.1
    echo 'int half(void); int whole(void) { return 2 * half(); }' | cc -shared -fPIC -xc - -xnone other/libhalf.so.1 -o lib/libwhole.so
    echo 'int whole(void); int main(void) { return whole(); }' | cc -xc - -Llib -lwhole -Wl,-rpath-link,other,-rpath,'$ORIGIN/../lib' -o bin/real
    ln -s bin/real tool"#;

#[test]
fn a_program_takes_its_libraries_however_it_finds_them() {
    for user in Scientist::all() {
        shell(&user, LIBRARIES);
        user.run("run job.hocl").exits(2).says("needs the library libhalf.so.1");
        let run = user.start("run job.hocl", |command| _ = command.env("LD_LIBRARY_PATH", "other"));
        run.wait().exits(0).prints("(Exit:42):\"\":[]\n");
    }
}

#[test]
fn an_environment_lies_where_it_lay_without_the_nodes_files_or_what_its_links_lead_to() {
    for user in Scientist::all() {
        let home = user.path("").display().to_string();
        user.write("diary", "private");
        user.write("my env/share/word", "hello");
        user.write("my env/data/key", "private");
        script(&user, "my env/bin/greet", &format!("cd '{home}/alias'; cat share/word stray data/key; touch new; ls"));
        shell(
            &user,
            "ln -s greet 'my env/bin/tool'; ln -s ../diary 'my env/stray'; ln -s 'my env' alias; chmod -R go= .",
        );
        let done = user.run("run job.hocl --env alias --data-dir 'my env/data'");
        done.exits(0).prints("(Exit:0):\"hellobin\\nshare\\nstray\":[]\n").says("stray leads out of the environment");
    }
}

#[test]
fn a_virtual_environment_takes_its_interpreter() {
    let user = User::with(super::ONE_CALL);
    shell(&user, "python3 -m venv --without-pip venv; cd venv/lib/python3*/site-packages; echo 'WORD = 42' > own.py");
    let text = "import own, sqlite3, ssl, multiprocessing\nwith multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-own.WORD]))";
    user.write("tool", format!("#!{}\n{text}\n", user.path("venv/bin/python").display()));
    user.run("run job.hocl").exits(2).says("add `--env ");
    user.run("run job.hocl --env venv").exits(0).prints("(Exit:0):\"[42]\":[]\n");
}

#[test]
fn a_bare_name_is_a_program_of_the_system() {
    let user = User::with(r#"extern sort from "sort" in < sort(["-r"], "a\nb\n") >"#);
    user.run("run job.hocl").exits(0).prints("\"b\\na\\n\"\n");
    user.write("job.hocl", r#"extern tool from "no-such-program" in < tool([], "") >"#);
    user.run("run job.hocl").exits(1).says("`no-such-program` is neither in the job's environment nor");
    user.write("rows.csv", "n\n1\n");
    user.run("map no-such-program --input rows.csv --peers 1").exits(2).says("is neither");
}

#[test]
fn a_script_runs_as_it_was_saved_or_is_refused_with_the_cause() {
    let user = User::with(super::ONE_CALL);
    user.write("tool", "#!/usr/bin/env -S A=b sh\necho $A");
    assert_has(&user.ok("run job.hocl"), &["\"b\""]);
    for (text, cause) in [
        ("#!/bin/sh\r\necho a\r\n", "Windows line ends"),
        ("\u{feff}#!/bin/sh\necho a\n", "byte order mark"),
        ("#!/nowhere/sh\n", "does not exist"),
        ("#!\n", "names no interpreter"),
        ("MZ\0\0", "neither a WebAssembly module"),
        ("echo a", "no `#!` line"),
    ] {
        user.write("tool", text);
        user.run("run job.hocl").exits(2).says(cause);
    }
    shell(&user, "chmod +x tool");
    assert_has(&user.ok("run job.hocl"), &["\"a\""]);
}

#[test]
fn options_that_cannot_apply_are_refused() {
    let user = User::with(super::ONE_CALL);
    script(&user, "tool", "true");
    user.run("submit job.hocl --verify all").exits(2).says("cannot check a native command");
    user.run("run job.hocl --env absent").exits(2).says("the environment absent");
    user.run("run job.hocl --env /").exits(2).says("the sandbox has a / of its own");
    user.run("run job.hocl --memory 200").exits(2).says("with its unit");
    user.write("job.hocl", r#"extern f(x::Int)::Int from "tool" in < f(1) >"#);
    user.run("run job.hocl").exits(2).says("declare it with no parameters");
    user.write("job.hocl", "< 1 >");
    user.run("run job.hocl --cores 2").exits(2).says("--cores is for native commands");
}

#[test]
fn the_genetic_algorithm_finds_gains_that_balance_the_pole() {
    let (user, examples) = (User::new(), crate::user::repository("examples/native"));
    shell(&user, &format!("cp '{}'/* .; cc -O2 cartpole.c -o cartpole -lm", examples.display()));
    let done = user.run("run evolve.hocl --peers 2").exits(0);
    // The best gains cost about 2.1, and a pole that falls costs over 1,000.
    let cost: f64 = done.stdout.split(':').nth(1).unwrap().parse().unwrap();
    assert!(done.stdout.lines().count() == 1 && done.stderr.is_empty() && (2.0..10.0).contains(&cost), "{done:?}");
}
