//! Tables as other programs write them: each is read rightly, or refused with the option that settles it.

use brownian_language::input::{self, InputError, TableOptions, TextTable};

use super::inputs::{form, gzip};

/// The options for a line such as `--separator space --no-header`.
fn options(line: &str) -> TableOptions {
    let (mut options, mut words) = (TableOptions::default(), line.split_whitespace());
    while let Some(option) = words.next() {
        let mut value = || words.next().unwrap().trim_matches('\'');
        match option {
            "--header" | "--no-header" => options.header = Some(option == "--header"),
            "--separator" => options.separator = Some(value().parse().unwrap()),
            "--skip" => options.skip = Some(value().parse().unwrap()),
            "--comment" => options.comments = Some(value().parse().unwrap()),
            "--quotes" => options.quotes = Some(value().parse().unwrap()),
            "--decimal" => options.decimal = Some(value().parse().unwrap()),
            "--odd-rows" => options.odd_rows = Some(value().parse().unwrap()),
            "--encoding" => options.encoding = Some(value().parse().unwrap()),
            other => panic!("{other} is no option"),
        }
    }
    options
}

/// What a reader makes of a file: the result or the error, and the notes. The file is called `f` in them.
fn outcome(
    contents: impl AsRef<[u8]>,
    read: impl Fn(&str) -> Result<(String, Vec<String>), InputError>,
) -> (String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let path = file.path().to_str().unwrap();
    let (result, notes) = read(path).unwrap_or_else(|error| (format!("error: {error}"), Vec::new()));
    (result.replace(path, "f"), notes.join("\n").replace(path, "f"))
}

pub fn declared_with(declaration: &str, contents: impl AsRef<[u8]>, options: &TableOptions) -> (String, String) {
    outcome(contents, |path| {
        input::read_with(&form(declaration), path, options).map(|(rows, notes)| (rows.to_string(), notes))
    })
}

/// `how` is a declaration, or else the names that a sweep asks for. A sweep's table is shown as `a|b / 1|2`.
fn read(how: &str, contents: impl AsRef<[u8]>, line: &str) -> (String, String) {
    if how.starts_with('(') {
        return declared_with(how, contents, &options(line));
    }
    outcome(contents, |path| {
        let table = TextTable::open(path, &options(line), &how.split(' ').map(String::from).collect::<Vec<_>>())?;
        let rows: Vec<_> = table.rows().map(|row| row.unwrap().join("|")).collect();
        assert_eq!(rows.len(), table.len());
        Ok((format!("{} / {}", table.columns().join("|"), rows.join(" / ")), table.notes().to_vec()))
    })
}

fn assert_all_read(cases: &[(&str, &str, &str)]) {
    let wrong = cases.iter().filter_map(|(how, text, expected)| {
        Some(read(how, text, "").0)
            .filter(|found| found != expected)
            .map(|found| format!("{how} {text:?} gave {found}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

const EDGES: &str = "(src::Int, dst::Int)";
const PAIRS: &str = "(a::String, b::String)";
const SALES: &str = "(city::String, amount::Int)";

#[test]
fn a_sweep_finds_the_header_and_the_separator() {
    let runs = "beta|run name / 0.5| / -1.25|b";
    assert_all_read(&[
        ("", "beta,run name\n0.5,\n-1.25,b\n", runs),
        ("", "Sweep of May;\n\nbeta;run name\n0,5;\n-1,25;b\n;\n", runs),
        ("", "beta\trun name\r\n0.5\t\r\n-1.25\tb\r\n", runs),
        ("", "{\"beta\":0.5,\"run name\":null}\n{\"run name\":\"b\",\"beta\":-1.25}\n", runs),
        ("", "{\"beta\":0.5}\n{\"run name\":\"b\",\"beta\":-1.25}\n", runs),
        ("", "[[\"beta\",\"run name\"],[0.5,\"\"],[-1.25,\"b\"]]", runs),
        ("", "| beta | run name |\n|---|---|\n| 0.5 | |\n| -1.25 | b |\n", runs),
        ("", "seed\n1\n2\n", "seed / 1 / 2"),
        ("", "```csv\nx,y\n1,2\n```\n", "x|y / 1|2"),
        ("", "    A   B\naaa 0.5 1\nbbb 1.5 2\n", "row_name|A|B / aaa|0.5|1 / bbb|1.5|2"),
        ("", "1,2\n3,4\n", "1|2 / 1|2 / 3|4"),
        ("", "S101\nS102\nS103\n", "1 / S101 / S102 / S103"),
        ("", "a.fq\nb.fq\n", "1 / a.fq / b.fq"),
        ("", "north,5,7\nsouth,6,8\n", "1|2|3 / north|5|7 / south|6|8"),
        ("", "control,a.fq\ndrug,b.fq\n", "1|2 / control|a.fq / drug|b.fq"),
        ("", "sample\nS101\nS102\n", "sample / S101 / S102"),
        ("", "name\nAnn Lee\nBo Wu\n", "name / Ann Lee / Bo Wu"),
        ("", "title\nApollo 13\nArea 51\n", "title / Apollo 13 / Area 51"),
        ("organ", "organ\nliver\nlung\n", "organ / liver / lung"),
        ("", "site,2023,2024\nnorth,5,7\nsouth,6,8\n", "site|2023|2024 / north|5|7 / south|6|8"),
        ("", "gene,0,10\na,0.25,1.5\nb,2.5,3.75\n", "gene|0|10 / a|0.25|1.5 / b|2.5|3.75"),
        ("", "x,,y\n1,2,3\n4,5,6\n", "x|column2|y / 1|2|3 / 4|5|6"),
        ("", "x,,y,\n1,,3,\n", "x|y / 1|3"),
        ("", "x,x\n1,2\n", "x|x_2 / 1|2"),
        ("", "depth\nauto\n1\n2\n", "depth / auto / 1 / 2"),
        ("", "#,Name\n1,Ann\n2,Bo\n", "#|Name / 1|Ann / 2|Bo"),
        ("", "#ff0000\n#00ff00\n", "1 / #ff0000 / #00ff00"),
        ("", "x y\n1   2.5\n 3\t4\n", "x|y / 1|2.5 / 3|4"),
        ("", "layers,rate\n\"64,32\",0.1\n\"8,4\",0.2\n", "layers|rate / 64,32|0.1 / 8,4|0.2"),
        ("", "id,stat\n1,Min\n2,Max\n3,Sum\n", "id|stat / 1|Min / 2|Max / 3|Sum"),
    ]);
}

#[test]
fn tables_of_r_and_pandas_are_read() {
    let (runs, cars) = ("model|beta / sir|0.1 / sis|0.2", "row_name|mpg / Mazda RX4|21 / Fiat|32.4");
    let air = "\"\",\"Ozone\",\"Solar.R\",\"Day\"\n\"1\",20,150.5,1\n\"2\",NA,NA,2\n";
    assert_all_read(&[
        ("", "\"model\" \"beta\"\n\"1\" \"sir\" 0.1\n\"2\" \"sis\" 0.2\n", runs),
        ("", "model beta\n1 sir 0.1\n2 sis 0.2\n", runs),
        ("beta", "model\tbeta\n1\tsir\t0.1\n2\tsis\t0.2\n", runs),
        ("", "\"\",\"model\",\"beta\"\n\"1\",\"sir\",0.1\n\"2\",\"sis\",0.2\n", runs),
        ("", "\"model\";\"beta\"\n\"1\";\"sir\";0,1\n\"2\";\"sis\";0,2\n", runs),
        ("", ",model,beta\n3,sir,0.1\n7,sis,0.2\n", runs),
        ("", "\"mpg\"\n\"Mazda RX4\" 21\n\"Fiat\" 32.4\n", cars),
        ("", ",mpg\nMazda RX4,21\nFiat,32.4\n", cars),
        ("", "model\tlevel\nliver\tsir\tlow\nlung\tsis\tlow\n", "row_name|model|level / liver|sir|low / lung|sis|low"),
        ("", ",0,1\n0,0.5,0.25\n1,1.5,2.0\n", "0|1 / 0.5|0.25 / 1.5|2.0"),
        ("", "\"id\"\t\"text\"\n1\t\"say \\\"hi\\\"\"\n", "id|text / 1|say \"hi\""),
        ("(row_name::String, mpg::Float)", ",mpg\nFiat,32.4\n", "[\"Fiat\":32.4]"),
        ("count", "count\nTP53\t15\n", "row_name|count / TP53|15"),
        ("(x::Int)", "\"x\"\n\"1\" 5\n\"2\" 7\n", "[5, 7]"),
        ("(day::Int, ozone::Int?, solar_r::Float?)", air, "[1:20:150.5, 2:Missing:Missing]"),
        ("(day::Int, ozone::Any)", air, "[1:20, 2:\"NA\"]"),
        (
            "(n::Int?, s::String?)",
            "n,s\n1.0,\"NA\"\n,NA\nNaN,\"\"\n2,\n",
            "[1:\"NA\", Missing:Missing, Missing:\"\", 2:Missing]",
        ),
        ("(x::Float?)", "x\n1.5\n\"\"\n", "[1.5, Missing]"),
        (
            "(a::Int, b::Bool?)",
            "{\"a\":1}\n{\"a\":2,\"b\":true}\n{\"a\":3,\"b\":null}",
            "[1:Missing, 2:true, 3:Missing]",
        ),
        ("(x::Float)", "x\n-0.0\n", "[0.0]"),
        ("(x::Float)", "{\"x\":\"-inf\"}\n", "[-inf]"),
    ]);
}

#[test]
fn graph_files_and_instruments_exports_are_read() {
    let edges = "[3:14, 9:3]";
    assert_all_read(&[
        (EDGES, "# Directed graph: \"small\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n3\t14\n9\t3\n", edges),
        (EDGES, "% sym unweighted\n% 2 3 3\n3 14 \n9\t3 \n", edges),
        (EDGES, "  3   14\n# more\n  9    3\n", edges),
        (EDGES, "%%MatrixMarket matrix coordinate pattern general\n%\n14 14 2\n3 14\n9 3\n", edges),
        (EDGES, "# dst src\n14 3\n3 9\n", edges),
        (EDGES, "3|14\n9|3\n", edges),
        (PAIRS, "alice bob\nbob carol\n", "[\"alice\":\"bob\", \"bob\":\"carol\"]"),
        ("(city::String)", "New York\nSan Jose\n", "[\"New York\", \"San Jose\"]"),
        ("(chrom::String, pos::Int)", "##format=4\n#CHROM\tPOS\tID\nchr1\t5\t.\n", "[\"chr1\":5]"),
        ("(time::Int, mass::Float)", "Time (s),Mass [kg]\n1,2\n", "[1:2.0]"),
        ("", "# Nodes: 3\n# FromNodeId\tToNodeId\n3\t14\n9\t3\n", "FromNodeId|ToNodeId / 3|14 / 9|3"),
        ("", "# made by hand\nx,y\n1,2\n# 3,4\n5,6\n", "x|y / 1|2 / 5|6"),
        (
            "",
            "Reader,X1\nGain,5\nMode,top\nBy,Ann\n\nwell,od,t\nA1,0.5,1\nA2,0.7,2\n",
            "well|od|t / A1|0.5|1 / A2|0.7|2",
        ),
        ("", "Reader,X1,\nGain,5,\n,,\nwell,od,t\nA1,0.5,1\nA2,0.7,2\n", "well|od|t / A1|0.5|1 / A2|0.7|2"),
        ("od", "od,600\nGain,5\n\nwell,od\nA1,0.5\n", "well|od / A1|0.5"),
        (
            "",
            "id\ttext\n1\tPlain\n2\t\"Blue\" and more\n3\t\"Red\"\n",
            "id|text / 1|Plain / 2|\"Blue\" and more / 3|\"Red\"",
        ),
        ("", "id\ttext\n1\t\"two\nlines\"\n2\t\"a \"\"b\"\"\"\n", "id|text / 1|two\nlines / 2|a \"b\""),
    ]);
}

#[test]
fn a_doubtful_table_is_refused_and_the_option_that_is_named_settles_it() {
    let (totals, sales) = ("city,amount\na,1\nb,2\nTotal,3\n", "[\"a\":1, \"b\":2]");
    let mut wrong = Vec::new();
    for (how, text, option, expected) in [
        ("", "liver\nlung\n", "--no-header", "1 / liver / lung"),
        ("", "control\ndrug1\ndrug2\n", "--no-header", "1 / control / drug1 / drug2"),
        ("", "organ\nlung\n", "--header", "organ / lung"),
        ("", "0,1\n0.5,0.25\n1.5,2.5\n", "--header", "0|1 / 0.5|0.25 / 1.5|2.5"),
        (SALES, "town,total\na,1\nb,2\n", "--header", sales),
        (SALES, "Sum,City\n1,a\n2,b\n", "--header", sales),
        (PAIRS, "source,target\nann,bo\n", "--header", "[\"ann\":\"bo\"]"),
        ("(s::String)", "sample\nS1\nS2\n", "--header", "[\"S1\", \"S2\"]"),
        ("(s::String, a::Int, b::Int)", "site,2023,2024\nn,5,7\n", "--header", "[\"n\":5:7]"),
        (PAIRS, "a1,x;y\na2,z;w\n", "--separator semicolon", "[\"a1,x\":\"y\", \"a2,z\":\"w\"]"),
        ("", "sample name\nPatient 1\nPatient 2\n", "--separator none", "sample name / Patient 1 / Patient 2"),
        ("", "name\nSmith, J\nDoe, K\n", "--separator none", "name / Smith, J / Doe, K"),
        ("", "Reader,X1\nGain,5\n\nwell,od\nA1,0.5\nA2,0.7\n", "--skip 3", "well|od / A1|0.5 / A2|0.7"),
        (EDGES, "My graph\n1 2\n2 3\n", "--skip 1", "[1:2, 2:3]"),
        (EDGES, "3 2\n1 2\n2 3\n", "--skip 1", "[1:2, 2:3]"),
        (SALES, totals, "--odd-rows drop", sales),
        (SALES, "city,amount\na,1\nb,2\nTotal (all),3\n", "--odd-rows drop", sales),
        (PAIRS, "node1,node2\nann,bo\nbo,cy\n", "--header", "[\"ann\":\"bo\", \"bo\":\"cy\"]"),
        (PAIRS, "x,y\nann,bo\nbo,cy\n", "--header", "[\"ann\":\"bo\", \"bo\":\"cy\"]"),
        ("", "count\nTP53\t15\nEGFR\t25\n", "--header", "row_name|count / TP53|15 / EGFR|25"),
        (
            "",
            "Reader:\tX\nFilter:\t600\nGain:\t5\nWell\tOD\nA1\t0.5\nA2\t0.7\n",
            "--skip 3",
            "Well|OD / A1|0.5 / A2|0.7",
        ),
        ("", totals, "--odd-rows keep", "city|amount / a|1 / b|2 / Total|3"),
        (SALES, "city,amount\nTOTAL,3\na,1\nb,2\n", "--odd-rows drop", sales),
        (SALES, "city,amount\na,1\nb,2\n,3\n", "--odd-rows drop", sales),
        ("", "city,amount\na,1\nb,3\nMean,2\n", "--odd-rows drop", "city|amount / a|1 / b|3"),
        (SALES, "city,amount\n,EUR\na,1\nb,2\n", "--odd-rows drop", sales),
        ("", "t,mass\ns,kg\n1,2\n3,4\n", "--odd-rows drop", "t|mass / 1|2 / 3|4"),
        ("", "city,amount\na,1\nb,2\n,\nSource: us,\n", "--odd-rows drop", "city|amount / a|1 / b|2"),
        ("", "x,y\n1,2\n#3,4\n5,6\n7,8\n9,9\n", "--comment '#'", "x|y / 1|2 / 5|6 / 7|8 / 9|9"),
        ("(tag::String)", "#rust\ngo\n", "--comment none", "[\"#rust\", \"go\"]"),
        ("", "id\ttext\n1\t\"Come in.\n2\tSit.\"\n", "--quotes none", "id|text / 1|\"Come in. / 2|Sit.\""),
        ("", "site\tweight\na\t2,5\n", "--decimal comma", "site|weight / a|2.5"),
        ("", "site;weight\na;2,5\nb;1.250,5\n", "--decimal comma", "site|weight / a|2.5 / b|1250.5"),
        ("", "layers;rate\n64,32;0.1\n", "--decimal keep", "layers|rate / 64,32|0.1"),
        (SALES, "a,\"1,200\"\n", "--decimal point", "[\"a\":1200]"),
        (SALES, "a;3.000\n", "--decimal comma", "[\"a\":3000]"),
        ("(x::Float)", "x\n1,234\n", "--decimal comma", "[1.234]"),
    ] {
        let (refusal, settled) = (read(how, text, "").0, read(how, text, option).0);
        if !refusal.starts_with("error: f:") || !refusal.contains(option) || settled != expected {
            wrong.push(format!("{how} {text:?} gave {refusal}, and then {settled}"));
        }
    }
    assert_eq!(wrong, [""; 0]);
    assert!(read(SALES, b"K\xf6ln,5\n", "").0.contains("--encoding windows-1252"));
    assert_eq!(read(SALES, b"K\xf6ln,5\n", "--encoding windows-1252").0, "[\"Köln\":5]");
}

#[test]
fn nothing_is_lost_in_silence() {
    for (how, text, expected) in [
        ("(n::Number)", "n\n9223372036854775808\n", "does not fit the 64 bits"),
        ("(n::Any)", "n\n123456789012345678901234567890123456789012345\n", "does not fit the 64 bits"),
        ("(n::List)", "{\"n\":[18446744073709551616]}\n", "does not fit the 64 bits"),
        ("(n::Int)", "n\nNA\n", "declare `n::Int?`"),
        ("(a::Int, size::Int?)", "{\"a\":1,\"sise\":2}\n", "there is no column `size`"),
        ("", "a,b\n1,2\n3,4,5\n", "f:3:3: this row has 3 cells"),
        ("", "a,b,c\n1,2,3\n4,5\n6,7,8\n", "f:3:3: this row has 2 cells"),
        ("", "city,amount\nOslo, N,3\n", "f:2:3: this row has 3 cells"),
        ("", "{\"a\":{\"0\":1},\"b\":{\"0\":2}}", "orient=\"records\""),
        ("", "[{\"a\":1},{\"a\":2}", "not valid JSON"),
        ("", "", "there is no table"),
        ("", "{\"a\":NaN}\n", "f:1:6: this is not valid JSON: JSON has no NaN"),
    ] {
        let found = read(how, text, "").0;
        assert!(found.starts_with("error") && found.contains(expected), "{text:?} gave {found}");
    }
}

#[test]
fn the_user_is_told_of_columns_and_changed_cells() {
    let notes = |how, text| read(how, text, "").1;
    assert_eq!(
        notes("", "id;size\na;64,32\nb;1,5\n"),
        "the columns of f are `id`, `size`\nf:2:2: in column `size`, \"64,32\" was changed to 64.32 (2 such cells)"
    );
    assert_eq!(notes(SALES, "city,amount\na,1\n"), "");
    assert_eq!(notes(SALES, "a,1\n"), "f has no header, so its columns are taken in order as `city`, `amount`");
    assert_eq!(
        notes("(solar_r::Float?)", "Air\n\nSolar.R;x\nNA;1\n2,5;1\n9007199254740993;1\n").lines().collect::<Vec<_>>(),
        [
            "f:1: the lines above the header, which is on line 3, are left out",
            "the columns read from f are `Solar.R` as `solar_r`",
            "f:4:1: in column `solar_r`, \"NA\" was read as Missing",
            "f:5:1: in column `solar_r`, \"2,5\" was read as 2.5",
            "f:6:1: in column `solar_r`, \"9007199254740993\" was read as 9007199254740992",
        ]
    );
}

#[test]
fn long_tables_come_back_as_the_csv_crate_and_serde_wrote_them() {
    const PIECES: [&str; 9] = ["a", "é", "日本", "\"", ",", "\n", "\r\n", ";", "long enough to cross a window's end"];
    let mut random = fastrand::Rng::with_seed(5);
    let mut cell =
        || format!("<{}>", (0..random.usize(..8)).map(|_| random.choice(PIECES).unwrap()).collect::<String>());
    let rows: Vec<_> = (0..25_000).map(|number| [number.to_string(), cell(), cell()]).collect();
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    writer.write_record(["n", "a", "b"]).unwrap();
    rows.iter().for_each(|row| writer.write_record(row).unwrap());
    let csv = String::from_utf8(writer.into_inner().unwrap()).unwrap();
    let objects: Vec<_> =
        rows.iter().map(|[n, a, b]| serde_json::json!({ "n": n, "a": a, "b": b }).to_string()).collect();
    let utf16 = format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let expected = format!("n|a|b / {}", rows.iter().map(|row| row.join("|")).collect::<Vec<_>>().join(" / "));
    for contents in [gzip(&csv), utf16, objects.join("\n").into(), format!("[{}]", objects.join(",")).into()] {
        assert!(read("", contents, "").0 == expected);
    }
}

#[test]
fn a_small_gzip_file_of_many_rows_keeps_to_the_memory_setting() {
    let packed = gzip(&"1\n".repeat(50_000)).repeat(100);
    let options = TableOptions { memory: Some(2 << 20), ..TableOptions::default() };
    let mut file = tempfile::Builder::new().suffix(".gz").tempfile().unwrap();
    std::io::Write::write_all(&mut file, &packed).unwrap();
    for declaration in ["(n::Int)", "(n::String)", "(n::Any)", "", "::String"] {
        let error = input::read_with(&form(declaration), file.path().to_str().unwrap(), &options).unwrap_err();
        assert!(error.is_out_of_memory, "{declaration} gave {error}");
    }
}
