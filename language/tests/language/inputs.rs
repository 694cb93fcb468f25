//! Parameters and input files, clean and as people save them.

use std::io::Write;

use brownian_language::input::TableOptions;
use brownian_language::ir::{Definition, InputForm};
use brownian_language::{Value, compile, input};

const SALES: &str = "(city::String, amount::Int)";

pub fn form(declaration: &str) -> InputForm {
    let program = compile("t", &format!("input data{declaration} in <>")).unwrap().program;
    let Definition::Input(form) = &program.constants[0].definition else { panic!("not an input") };
    form.clone()
}

/// What reading `source` in a folder of `files` prints, or its error without the folder.
fn read_among(declaration: &str, files: &[(&str, &[u8])], source: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    let root = format!("{}/", folder.path().display());
    match input::read(&form(declaration), &format!("{root}{source}")) {
        Ok(value) => value.to_string(),
        Err(error) => error.to_string().replace(&root, ""),
    }
}

fn read(declaration: &str, contents: impl AsRef<[u8]>) -> String {
    read_among(declaration, &[("f", contents.as_ref())], "f")
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_way_to_save_a_table_reads_the_same() {
    let clean = "city,amount\nKöln,5\n\"Oslo, N\",-3\n";
    let expected = r#"["Köln":5, "Oslo, N":-3]"#;
    for text in [
        clean,
        "Köln,5\n\"Oslo, N\",-3",
        "\u{feff}CITY , Amount\r\nKöln,5\r\n\r\n  \r\n\"Oslo, N\",-3\r\n,\r\n",
        "city,amount\rKöln,5\r\"Oslo, N\",-3\r",
        "amount, note, city\n5, , Köln\n-3, \"a\nb\", \"Oslo, N\" \n",
        "Sales, March;\n\ncity;amount\nKöln;5\n;\nOslo, N; −3\n",
        "Exported by,Ann\nRows,2\n\ncity,amount\nKöln,5.0\n\"Oslo, N\",-3.000000e+00\n",
        "sep=|\ncity|amount\nKöln|5\nOslo, N|-3\n",
        "Köln\t5\t\nOslo, N\t-3\t\n",
        "\"city\",\"amount\",\n\"Köln\",\"5\",\n\"city\",\"amount\",\n\"Oslo, N\",\"-3\"\n",
        ",city,amount\n0,Köln,5\n1,\"Oslo, N\",-3\n",
        "{\"City\":\"K\\u00f6ln\",\"amount\":5,\"x\":{}}\n\n[\"Oslo, N\",-3]\n",
        "[\n {\"city\": \"Köln\", \"amount\": 5},\n {\"amount\": -3, \"city\": \"Oslo, N\"}\n]",
        "[\"amount\",\"city\"]\n[5,\"Köln\"]\n[-3,\"Oslo, N\"]\n",
    ] {
        assert_eq!(read(SALES, text), expected, "{text:?}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(SALES, utf16), expected);
    assert_eq!(read(SALES, [gzip(&clean[..12]), gzip(&clean[12..])].concat()), expected);
}

#[test]
fn cells_take_the_declared_types() {
    for (declaration, text, expected) in [
        (SALES, "city,5\n\" a \",1e3\n", r#"["city":5, " a ":1000]"#),
        (SALES, "city,amount\n", "[]"),
        (SALES, "", "[]"),
        (SALES, "5\" nail,1\n", r#"["5\" nail":1]"#),
        ("(word::String)", "apple\nword\nyes; no\n", r#"["apple", "word", "yes; no"]"#),
        ("(word::String)", "Word\na;b\nword\nc;d\ne;f\n", r#"["a;b", "word", "c;d", "e;f"]"#),
        ("(x::Int)", "My numbers\nx\n1\n2\n", "[1, 2]"),
        ("(sample_id::String, ok::Bool)", "Sample ID,OK\n007,TRUE\n", r#"["007":true]"#),
        ("(x::Float, y::Float)", "x;y\n1,234;2,5\n3;-inf\n", "[1.234:2.5, 3.0:-inf]"),
        ("(a::Symbol, b::Number, c::Any)", "Up,1,007\nDown,2.5,7\n", r#"[Up:1:"007", Down:2.5:7]"#),
        ("(n::Int, path::List)", "[1, [2, [\"a\"]]]\n", r#"[1:[2, ["a"]]]"#),
        ("", "a \r\n\nb\rc", r#"["a ", "", "b", "c"]"#),
        ("::String", "\u{feff}a\r\n", r#""a\r\n""#),
    ] {
        assert_eq!(read(declaration, text), expected, "{text:?}");
    }
}

#[test]
fn a_faulty_or_ambiguous_table_names_its_place_and_cause() {
    for (declaration, text, expected) in [
        (SALES, "city,amount\r\n\r\n\"a\",seven\r\n", "f:3:2: in column `amount`, \"seven\" is not an Int"),
        (SALES, "town,total\na,1\n", "looks like a header, but the program declares `city`, `amount`; --header"),
        (SALES, "City,Sum\na,1\n", "f:1:2: there is no column `amount`"),
        (SALES, "city,amount,amount\na,1,2\n", "f:1:3: two columns are called `amount`"),
        (SALES, "city,amount\na,1\nb\n", "f:3:2: this row has 1 cell, but the header has 2"),
        (SALES, "a,1\nOslo, N,3\n", "f:2:3: this row has 3 cells"),
        (SALES, "a,1\ncity,amount\nb,2\n", "f:1: this row looks like data, but the header is on line 2"),
        (SALES, "a,1\n\"b,2\nc,3\n", "f:2: a quote opens here and never closes"),
        (SALES, "a,1\n\"b\"c,2\n", "f:2: a quoted cell has text after its closing quote"),
        (SALES, "a,\n", "the cell is empty"),
        (SALES, "a;3.000\n", "nothing between the thousands"),
        (SALES, "a,1.23457E+11\n", "is not an Int"),
        (SALES, "a,2.5\n", "declare a Float"),
        (SALES, "a,9223372036854775808\n", "does not fit"),
        (SALES, "city,amount\na,1\nb,2\nTotal,3\n", "f:4: this row holds the totals"),
        (SALES, "[\"a\",1]\n[\"b\",\"2\"]\n", "f:2:2: in column `amount`, \"2\" is a String"),
        (SALES, "{\"city\":\"a\"}\n", "there is no column `amount`"),
        (SALES, "{\"city\":null,\"amount\":1}\n", "the value is null"),
        (SALES, "{\"city\":\"a\",}\n", "f:1:13: this is not valid JSON"),
        ("(name::String)", "a;1\nb;2\n", "f:1:2: this row has 2 cells"),
        ("(a::String, x::Float)", "a;1,234\n", "f:1:2: the comma in \"1,234\" may mark decimals or thousands"),
        ("(a::String, x::Float)", "a;1,5\nb;1.234\n", "some numbers have a comma and some a point"),
        ("(x::Float)", "NaN\n", "is not a number"),
    ] {
        let found = read(declaration, text);
        assert!(found.contains(expected), "{text:?} gave {found}");
    }
    assert!(read(SALES, b"a,1\nK\xf6ln,5\n").starts_with("f:2: this is not UTF-8"));
    assert!(read(SALES, &gzip("a,1\n")[..15]).contains("damaged or cut short"));
}

#[test]
fn directories_and_globs_are_read_in_name_order() {
    let packed = gzip("amount,city\n2,b\n");
    let files: [(&str, &[u8]); 4] =
        [("d [1]/sub/b.csv.gz", &packed), ("d [1]/a.csv", b"a,1"), ("d [1]/.DS_Store", b"\xff"), ("e/x.txt", b"x")];
    assert_eq!(read_among(SALES, &files, "d [1]"), r#"["a":1, "b":2]"#);
    assert_eq!(read_among(SALES, &files, "d*/*.csv"), r#"["a":1]"#);
    assert_eq!(read_among("::String", &files, "d [1]/"), r#"["a.csv":"a,1", "sub/b.csv.gz":"amount,city\n2,b\n"]"#);
    let contents = Value::bytes(b"x".into());
    assert_eq!(read_among("::Bytes", &files, "e/x.txt"), contents.to_string());
    assert_eq!(read_among("(name::String, data::Bytes)", &files, "e/*"), format!("[\"x.txt\":{contents}]"));
    assert!(read_among(SALES, &files, "*.tsv").contains("no such file"));
    assert!(read_among(SALES, &files, "absent.csv").starts_with("cannot read absent.csv"));
}

#[test]
fn a_parameter_is_read_as_the_type_of_its_default() {
    let set = |default: &Value, text| input::parameter("p", default, text).map(|value| value.to_string());
    let (int, float, list) = (Value::Int(1), Value::Float(1.0), Value::list([]));
    let pair = Value::tuple([int.clone(), int.clone()]);
    for (default, text, expected) in [
        (&int, "5_000", "5000"),
        (&int, " 1e6", "1000000"),
        (&int, "-0xff", "-255"),
        (&float, "2", "2.0"),
        (&float, ".5", "0.5"),
        (&Value::Bool(false), "True", "true"),
        (&Value::string(""), " run \"7\"", r#"" run \"7\"""#),
        (&Value::symbol("Slow"), "Fast", "Fast"),
        (&list, "[1, A:\"b\"]", "[1, A:\"b\"]"),
        (&list, "1..3,7", "[1, 2, 3, 7]"),
        (&pair, "3:4", "3:4"),
    ] {
        assert_eq!(set(default, text).as_deref(), Ok(expected));
    }
    for (default, text) in
        [(&int, "2.5"), (&int, "1,000"), (&int, ""), (&float, "2,5"), (&float, "nan"), (&pair, "3"), (&list, "[f(1)]")]
    {
        assert!(set(default, text).unwrap_err().to_string().starts_with("cannot set `p`"), "{text}");
    }
}

#[test]
fn no_file_makes_a_reader_panic() {
    const PIECES: [&str; 27] = [
        "city", "amount", ",", ";", "\t", "\"", "\n", "\r", " ", "1", "2,5", "é", "[", "]", "{", "}", ":", "sep=",
        "e9", "\u{feff}", "#", "%", "|", "\\", "Total", "NA", "\n",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let (file, forms) = (tempfile::NamedTempFile::new().unwrap(), [form(SALES), form("(city::Any)")]);
    let path = file.path().to_str().unwrap();
    for _ in 0..5000 {
        let text: String = (0..random.usize(..24)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        std::fs::write(path, &text).unwrap();
        let as_text = input::TextTable::open(path, &Default::default(), &[]).err();
        let errors = forms.iter().filter_map(|form| input::read(form, path).err()).chain(as_text);
        errors.for_each(|error| assert!(error.to_string().starts_with(path), "{text:?} gave {error}"));
    }
}

#[test]
fn the_plain_reader_agrees_with_the_careful_one() {
    let odd = [
        "",
        "NA",
        "Total",
        "\"a\"",
        " 7",
        "7 ",
        "+7",
        "-",
        "1e3",
        "12.0",
        "x",
        "é ",
        "n",
        "s",
        "007",
        "-0",
        "99999999999999999999",
    ];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (separator, ending) = ([",", "\t", ";"][random.usize(..3)], ["\n", "\r\n"][random.usize(..2)]);
        let mut rows = String::new();
        for _ in 0..30 {
            let mut cells = vec![
                (random.i64(..) >> random.u8(if seed % 2 == 0 { 12 } else { 0 }..64)).to_string(),
                "unused".repeat(random.usize(..3)),
                "ab".repeat(random.usize(1..9)),
                (f64::from(random.i16(..)) / 8.0).to_string(),
            ];
            match random.u8(..100) {
                0 | 1 => cells[random.usize(..4)] = odd[random.usize(..odd.len())].into(),
                2 => cells.resize(random.usize(..6), String::new()),
                3 => cells = ["n", "other", "s", "x"].map(String::from).into(),
                _ => {}
            }
            rows += &(cells.join(separator) + ending);
        }
        for declaration in
            ["(s::String, n::Int, x::Float)", "(n::String, s::String)", "(n::Number, x::Any, s::String?)"]
        {
            // The plain reader looks only for the usual marks of a comment, so another one turns it off.
            let text = format!("n,other,s,x{ending}1,,a,2{ending}").replace(',', separator) + &rows;
            let [plain, careful] = ["#", "//"].map(|marker| {
                let options = TableOptions { comments: marker.parse().ok(), ..TableOptions::default() };
                super::tables::declared_with(declaration, &text, &options)
            });
            assert_eq!(plain, careful, "{rows}");
        }
    }
}

#[test]
fn ints_of_every_length_read_exactly() {
    let mut random = fastrand::Rng::with_seed(1);
    for (width, declaration) in (1..).zip(["(a::Int)", "(a::Int, b::Int)", "(a::Int, b::Int, c::Int)"]) {
        let mut numbers: Vec<_> = (0..600).map(|_| random.i64(..) >> random.u8(..64)).collect();
        numbers.sort_by_key(|number| number.unsigned_abs());
        let row = |row: &[i64], separator| row.iter().map(i64::to_string).collect::<Vec<_>>().join(separator);
        let all =
            |between, separator| numbers.chunks(width).map(|one| row(one, separator)).collect::<Vec<_>>().join(between);
        assert_eq!(read(declaration, all("\n", ",")), format!("[{}]", all(", ", ":")));
    }
}

#[test]
fn a_long_file_keeps_its_rows_and_its_line_numbers() {
    let rows: String = (0..30_000).map(|row| format!("cité {},{row}\r\n", row % 7)).collect();
    let expected = Value::list(
        (0..30_000).map(|row| Value::tuple([Value::string(&format!("cité {}", row % 7)), Value::Int(row)])),
    );
    for top in ["", "\u{feff}city,amount\n"] {
        assert_eq!(read(SALES, format!("{top}{rows}")), expected.to_string());
    }
    for (last, error) in [
        (&b"a,b"[..], "f:30002:2: in column `amount`"),
        (b"a,\xff", "f:30002: this is not UTF-8"),
        (b"\"a,1", "f:30002: a quote opens here"),
        (b"Total,449985000\n", "f:30002: this row holds the totals"),
    ] {
        let found = read(SALES, [b"city,amount\n", rows.as_bytes(), last].concat());
        assert!(found.starts_with(error), "{}", &found[..80]);
    }
}
