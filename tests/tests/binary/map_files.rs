//! The files that a sweep's tool sees.

use std::fs;
use std::os::unix::fs::symlink;

use crate::map::{column, in_every_venue, scientist};

/// The start of a gzip file, and more bytes than a value keeps in memory.
fn packed() -> Vec<u8> {
    [0x1f, 0x8b].into_iter().chain((0..=250).cycle().take(300_000)).collect()
}

#[test]
fn large_and_packed_files_go_in_and_come_out_byte_for_byte() {
    in_every_venue(|user, venue| {
        user.write("reads/a.fq.gz", packed());
        user.write("reads/b.fq.gz", "small");
        user.write("ref/genome.gz", [&packed()[..], b"genome"].concat());
        user.ok(&format!("map habits.wasm {venue} --each reads --with ref -- cat {{}} ref/genome.gz"));
        assert!(fs::read(user.path("results/1.txt")).unwrap() == [&packed()[..], &packed(), b"genome"].concat());
        assert!(fs::read(user.path("results/2.txt")).unwrap() == [b"small", &packed()[..], b"genome"].concat());
    });
}

#[test]
fn a_sample_sheet_gives_each_row_its_own_files() {
    in_every_venue(|user, venue| {
        user.write("in/a.fq", "A");
        user.write("in/b.fq", "B");
        user.write("in/b2.fq", "2");
        let absolute = user.path("in/b.fq");
        user.write("sheet.csv", format!("reads,mate\nin/a.fq,\n{},in/b2.fq\nin/absent.fq,\n", absolute.display()));
        let sweep = format!("map habits.wasm {venue} --input sheet.csv --with {{reads}} --with {{mate}}");
        user.run(&format!("{sweep} -- cat --in={{reads}}")).exits(1).says("row 3: cannot read in/absent.fq");
        assert_eq!(column(user, "output"), ["A", "B", ""]);
        user.run(&format!("{sweep} -- cat in/b2.fq --in={{reads}}")).exits(1);
        assert_eq!(column(user, "status"), ["failed", "ok", "failed"]);
    });
}

#[test]
fn common_files_keep_their_paths() {
    let user = scientist();
    user.write("data/a.fa", "A");
    user.write("data/.meta", "M");
    user.write("data/.git/config", "secret");
    user.write(".env", "secret");
    for (with, path, output) in [
        ("data", "data/a.fa", "A"),
        ("data/", "data/.meta", "M"),
        ("data", "a.fa", ""),
        ("data", "data/.git/config", ""),
        ("./d*/*.fa", "data/a.fa", "A"),
        ("data/a.fa", "data/a.fa", "A"),
        ("data/a.fa", "a.fa", "A"),
        ("data/.", "a.fa", "A"),
        ("data/../data", "data/../data/a.fa", "A"),
        (".", "data/a.fa", "A"),
        (".", ".env", ""),
    ] {
        user.write("paths.csv", format!("id,path\n1,{path}\n"));
        let done = user.run(&format!("map habits.wasm --input paths.csv --with {with} -- cat {{path}}"));
        done.exits(output.is_empty().into());
        assert_eq!(column(&user, "output"), [output], "--with {with}, {path}");
    }
}

#[test]
fn many_small_files_reach_the_tool() {
    in_every_venue(|user, venue| {
        (0..100).for_each(|number| user.write(&format!("data/{number}"), format!("{number:60000}")));
        user.write("data/empty", "");
        user.ok(&format!("map habits.wasm {venue} --input runs.csv --with data -- cat data/{{seed}} data/empty"));
        assert!((1..=3).all(|row| user.read(&format!("results/{row}.txt")) == format!("{row:60000}")));
    });
}

#[test]
fn no_file_replaces_another_of_the_same_name() {
    let user = scientist();
    user.write("samples/config", "own");
    user.write("defaults/config", "default");
    user.ok("map habits.wasm --each samples --with defaults/config -- cat {} defaults/config");
    assert_eq!(column(&user, "output"), ["owndefault"]);
    user.run("map habits.wasm --each samples --with defaults/. -- cat {}").exits(1).says("another file has that name");
    user.run("map habits.wasm --input runs.csv --with samples/. --with defaults/.").exits(2).says("another file");
}

#[test]
fn each_takes_folders_and_finds_companions() {
    let user = scientist();
    for run in ["one", "two"] {
        user.write(&format!("runs/{run}/in/data"), run);
        user.write(&format!("runs/{run}.cfg"), "+");
    }
    user.ok("map habits.wasm --each runs/*/ --with {}.cfg -- cat {}/in/data {}.cfg");
    assert_eq!([column(&user, "file"), column(&user, "output")], [["one", "two"], ["one+", "two+"]]);
    user.run("map habits.wasm --each runs/* -- {.}").exits(0).says("2 folders");
    assert_eq!(column(&user, "output"), ["[one]", "[two]"]);
    user.run("map habits.wasm --each runs/*/in --stdin").exits(2).says("folders");
}

#[test]
fn each_follows_links_once_and_leaves_out_its_own_results() {
    let user = scientist();
    user.write("in [1]/a.fa", "A");
    user.write("elsewhere/b.fa", "B");
    for (link, target) in [("self", "."), ("up", ".."), ("more", "../elsewhere"), ("more/back", "../in [1]")] {
        symlink(target, user.path("in [1]").join(link)).unwrap();
    }
    for each in ["in [1]", "in [1]/**/*", "in [1]"] {
        user.ok(&format!("map habits.wasm --each '{each}' --output 'in [1]/out' -- cat {{}}"));
        assert_eq!(user.read("in [1]/out/summary.csv").lines().count(), 3);
        assert_eq!(user.read("in [1]/out/1.txt") + &user.read("in [1]/out/2.txt"), "AB");
    }
    user.run("map habits.wasm --each 'in [1]'").exits(0).says("another sweep's results").says("2 rows");
    user.run("map habits.wasm --each 'in [1]/out' --output 'in [1]/out'").exits(2).says("--output");

    symlink("nowhere", user.path("elsewhere/broken.fa")).unwrap();
    user.run("map habits.wasm --each elsewhere/*.fa -- cat {}").exits(1).says("broken.fa");
    assert_eq!(column(&user, "status"), ["ok", "failed"]);
}

#[test]
fn a_changed_file_is_a_new_call() {
    let user = scientist();
    for (contents, said) in [("old", "1 done now"), ("old", "1 done before"), ("new", "1 done now")] {
        user.write("in/a", contents);
        user.run("map habits.wasm --each in -- cat {}").exits(0).says(said);
        assert_eq!(column(&user, "output"), [contents]);
    }
}

#[test]
fn outputs_are_named_after_cells() {
    let user = scientist();
    user.write("in/x/a.fq", "A");
    user.write("in/y/b.fq", "B");
    user.ok("map habits.wasm --each in -- solve 0 {/.}.out");
    user.run("map habits.wasm --each in --output-name {.} -- solve 0 {/.}.out").exits(0).says("2 done before");
    assert_eq!(column(&user, "output_file"), ["x/a.txt", "y/b.txt"]);
    assert_eq!(user.read("results/y/b/b.out"), "a model");
    assert!(!user.path("results/1.txt").exists());
    user.run("map habits.wasm --each in --output-name {.} -- cat {}").exits(0).says("earlier outputs");
    assert_eq!([user.read("results/x/a.txt"), user.read("results/x/a~2.txt")], ["answer 0\n", "A"]);

    for (names, complaint) in [("S1\n2,s1", "rows 1 and 2"), ("../x", "out of the folder"), ("failed", "itself")] {
        user.write("names.csv", format!("id,name\n1,{names}\n"));
        user.run("map habits.wasm --input names.csv --output-name {name}").exits(2).says(complaint);
    }
    user.ok("map habits.wasm --input names.csv --output odd -- solve 0 a\\{id}");
    assert_eq!(user.read("odd/1/a%5C1"), "a model");
}
