//! What faulty programs are told, word for word. `UPDATE_SNAPSHOTS=1` writes the snapshot anew.

use std::path::Path;

use brownian_language::ir::Span;
use brownian_language::{Diagnostic, compile, compile_items, compile_pattern, read_program};

const FAULTY: [&str; 43] = [
    "let add = replace x, y\n  x + y in\n< add, 1, 2 >",
    "let a = 1 +\nlet b = (2, in\n< a b >",
    "let a = 1;\n< a >",
    "let max = replace x, y by x if x > y\n< max, 1, 2 >",
    "let drop = replace x by in <>",
    "< 1, 2, >",
    "< [1, 2 >",
    "< 1 > 2",
    "",
    "< 'a', “b” >\n# note\n/* open",
    "< \"C:\\data\", \"open\n>",
    "< 9223372036854775808, 1 >",
    "< 12abc, 1e999, 0x >",
    "let by = 1 in <>",
    "< replace x by x if x == A:1 >",
    "< replace x by A if x > 1 then B else C >",
    "< let f(x) = x in f(1) >",
    "let total = 1 in\n< totl, lenght([]), Edge(1), total(0), sqrt, [].size() >",
    "let f(x) = x in\n< f(), slice(\"a\"), min() >",
    "let f(x, x) = (x, 1) in\nlet f(y) = y in\n<>",
    "let a = f(1) in\nlet f(x) = b in\nlet b = a in\n<>",
    "< replace x::Intger, y::ArrayList by x >",
    "< new ArrayList(), Collections.max([1]), System.out.println(1), [1].length >",
    "input t(a::Int, A::Rule) in\ninput u::Int in\nextern k(s::String)::Int from \"k.wasm\" in\n<>",
    "extern k from \"k.wasm\" in\n< k([]) >",
    "param last = 3 in\n< (replace Gen:last by last), Gen:1 >",
    "< (replace-one Limit:x by (replace x::Int by nothing)), Limit:1 >",
    "let add = replace Hits:a, Hit:b by Hits:a + b in\n< add, Hits:1 >",
    "let relax = replace Edge:u:v by u in\n< relax, Edge:1:2:3 >",
    "let hop = replace Egde:u:v, At:u by Egde:u:v, At:v in\n< hop, Edge:1:2, At:1 >",
    "let sum = replace x, y by x + y in\n< (replace-one <summ = r, ?w> by w), <sum, 1> >",
    "< for Itme:x in [Item:1] yield x >",
    "input rows(a::Int, b::Int) in\n< (replace a:b:c by a), ...rows >",
    "< replace x, y by x + y, 1, 2, 3 >",
    "< 1, replace x, y by x + y, 2..9 >",
    "< 1, 2, replace 1 by nothing, Done >",
    "< replace A by B, replace B by C, A >",
    "<\t\"\u{1b}[2J\", unknown >",
    "let grow = replace Path:x:y, Edge:y:z by Path:x:y, Edge:y:z, Path:x:z in\n< grow, Path:1:2, Edge:2:3 >",
    "import \"sums.hocl\";\n< twice(1) >",
    "use \"sums.hocl\" in\nuse sums in\n<>",
    "output rain(town) in\noutput Rain(tag, mm, mm) in\n<>",
    "output Rain(town) in\n< Rain:\"Lima\":1 >",
];

fn said(text: &str) -> String {
    match compile("p.hocl", text) {
        Ok(compiled) => {
            compiled.warnings.iter().map(|warning| warning.render("p.hocl", text)).collect::<Vec<_>>().join("\n\n")
        }
        Err(errors) => errors.to_string(),
    }
}

#[test]
fn faulty_programs_get_the_messages_of_the_snapshot() {
    let messages = FAULTY.map(said);
    assert!(messages.iter().all(|message| message.contains("p.hocl:")));
    let (found, path) = (
        messages.join("\n\n----\n\n") + "\n",
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/language/diagnostics.txt"),
    );
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &found).unwrap();
    }
    let expected = std::fs::read_to_string(path).unwrap();
    assert_eq!(found.lines().count(), expected.lines().count(), "{found}");
    found.lines().zip(expected.lines()).for_each(|(found, expected)| assert_eq!(found, expected));
}

#[test]
fn only_sums_of_floats_in_no_fixed_order_are_noted() {
    let add = "let add = replace Total:k:a, Total:k:b by Total:k:a + b in";
    for (rest, notes) in [
        ("< add, Total:1:0.5 >", 1),
        ("input rows(k::Int, x::Float) in < add, for k:x in rows yield Total:k:x >", 1),
        ("let f(n) = sqrt(n) in < add, (replace N:n by Total:1:2 * f(n)), N:2 >", 1),
        ("input rows(k::Float, n::Int) in < add, for k:n in rows yield Total:k:n >", 0),
        ("< add, (replace N:n by Total:1:round(n * 0.5)), N:2, Other:1:0.5 >", 0),
        ("< add, (replace a, b by a + b), 0.5, 1 >", 1),
    ] {
        let program = compile("p.hocl", &format!("{add} {rest}")).unwrap().program;
        assert_eq!(brownian_language::float_sums(&program).len(), notes, "{rest}");
    }
}

#[test]
fn libraries_are_read_once_travel_with_the_program_and_own_their_errors() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    std::fs::create_dir(folder.path().join("lib")).unwrap();
    write("lib/a.hocl", "use \"../b.hocl\" in let first = replace A by twice(1) in // no line break");
    write("b.hocl", "use \"lib/a.hocl\" in\nlet twice(n) = 2 * n in extern k from \"k.wasm\" in");
    let (main, text) =
        (folder.path().join("main.hocl"), "use \"lib/a.hocl\" in use \"./b.hocl\" in < first, (replace B by 1) >");
    let compiled = || brownian_language::compile_file(&main, text.into());

    let program = compiled().unwrap().program;
    assert_eq!(program.rules[1].name.as_deref(), Some("first"));
    assert_eq!(
        brownian_language::file_of(&main, &program.source, program.externs[0].span),
        folder.path().join("b.hocl")
    );
    assert_eq!(compile("main.hocl", &program.source).unwrap().program.source, program.source);
    assert!(compile_items(&program, "twice(2)").is_ok());

    write("b.hocl", "\nlet twice(n) = 2 * m in let first = 1 in");
    let said = compiled().unwrap_err().to_string();
    assert!(
        ["b.hocl:2:20", "let twice(n) = 2 * m", "b.hocl:2:29", "a.hocl:1:24"].iter().all(|part| said.contains(part)),
        "{said}"
    );
}

#[test]
fn correct_programs_get_no_warning() {
    for text in [
        "< Go, replace-one Go by A, B >",
        "< Lock, replace-one Lock by Work, Lock >",
        "< Token, 1, replace Token, x::Int by Done:x, Token >",
        "< replace x, y by x if x > y, 1, 2 >",
        "param n = 5 in let twice(n) = 2 * n in < for n in 1..twice(n) yield n >",
        "let sum = replace x, y by x + y in < (replace Total:sum by sum), Total:1 >",
        "< (replace-one <?w> by (replace-one <?w> by w), <w>), <1> >",
        "< (replace Ok:x by x), (replace Error:m by m), try(1 / 0) >",
        "let tag(t, x) = t:x in < (replace Left:x by x), tag(Left, 1) >",
        "param mode = Fast in < (replace Slow by 1), mode >",
        "input rows(kind::Symbol, n::Int) in < (replace Sale:n by n), ...rows >",
        "input folder::Bytes in < (replace name:contents by name), ...folder >",
    ] {
        assert_eq!(said(text), "", "{text}");
    }
}

#[test]
fn items_and_patterns_use_a_program_but_add_no_rule() {
    let program = compile("p.hocl", "param n = 1 in let f(x) = x in let r = replace x by x in <>").unwrap().program;
    assert!(compile_items(&program, "r, for i in 1..n yield A:f(i)").is_ok());
    assert!(
        compile_items(&program, "1, replace x by x").unwrap_err().to_string().contains("cannot be given a new rule")
    );
    assert!(compile_items(&program, "A, q").unwrap_err().to_string().contains("items:1:4"));
    assert_eq!(compile_pattern(&program, "Pair:x:<x, y, ?w>").unwrap().slots, 3);
    assert!(compile_pattern(&program, "A, B").unwrap_err().to_string().contains("pattern:1:2"));
}

#[test]
fn any_span_renders() {
    let error = |start, end| Diagnostic::error(Span { start, end }, "failed");
    assert!(error(4, 99).render("f", "a\nbéc").contains("f:2:2"));
    assert!(error(99, 0).render("f", "").contains("f:1:1"));
    assert_eq!(error(5000, 5001).render("f", &"x".repeat(9999)), "error: f:1:5001: failed");
}

#[test]
fn a_program_reads_the_same_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| std::fs::write(file.path(), bytes).and_then(|()| read_program(file.path()));
    let utf16: Vec<u8> = "\u{feff}// é\r\n<>".encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in ["\u{feff}// é\r\n<>".as_bytes(), "// é\r<>".as_bytes(), &utf16] {
        assert_eq!(read(bytes).unwrap(), "// é\n<>");
    }
    assert!(read(b"<>\n// \xe9").unwrap_err().to_string().starts_with("line 2 is not UTF-8"));
}
