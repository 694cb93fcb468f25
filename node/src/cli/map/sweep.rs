//! What a sweep is to run, and the program that runs it.

use std::path::Path;

use bytes::Bytes;
use engine::Draft;
use language::ir::{Filter, InputForm};
use language::value::Type;
use language::{Value, input};
use model::BlobHash;

use super::Map;
use super::results::Answer;
use super::template::{Part, Template};
use crate::cli::prepare::Source;
use crate::cli::problem::{Problem, Result};
use crate::cli::report::as_contents;

/// The files that an option names.
struct Files {
    /// `name:contents` for each.
    named: Vec<Value>,
    /// Whether it names one file, which an `input` gives without its name.
    is_single: bool,
}

impl Files {
    fn read(source: &str) -> Result<Self> {
        Ok(match input::read(&InputForm::Whole(Filter::Type(Type::Bytes)), source)? {
            Value::List(files) => Self { named: files.to_vec(), is_single: false },
            contents => {
                let name = Path::new(source).file_name().unwrap_or_default().to_string_lossy();
                Self { named: vec![Value::tuple([Value::string(&name), contents])], is_single: true }
            }
        })
    }

    /// Declares `name` as the list of these files.
    fn declaration(&self, name: &str) -> String {
        match self.named.first().and_then(as_file).filter(|_| self.is_single) {
            Some((file, _)) => format!("input {name}_file::Bytes in\nlet {name} = [{}:{name}_file] in\n", quoted(file)),
            None => format!("input {name}::Bytes in\n"),
        }
    }

    fn option(&self, name: &str, source: &str) -> String {
        format!(" --input {name}{}={}", if self.is_single { "_file" } else { "" }, quoted(source))
    }
}

fn as_file(file: &Value) -> Option<(&str, &[u8])> {
    let Value::Tuple(fields) = file else { return None };
    let [Value::String(name), contents] = &fields[..] else { return None };
    Some((name, as_contents(contents)?))
}

fn quoted(text: &str) -> String {
    Value::string(text).to_string()
}

pub struct Sweep {
    tool: Bytes,
    tool_path: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// For a sweep over files, those of the rows.
    each: Option<Files>,
    stdin: bool,
    with: Vec<Files>,
    arguments: Vec<Template>,
}

impl Sweep {
    pub fn read(map: &Map) -> Result<Self> {
        let tool = std::fs::read(&map.tool).map_err(Problem::file("read", &map.tool))?.into();
        let each = map.each.as_deref().map(Files::read).transpose()?;
        let (columns, rows) = match &map.input {
            Some(source) => {
                let table =
                    input::TextTable::open(source, &super::super::prepare::TableArgs::default().options()?, &[])?;
                (table.columns().to_vec(), table.rows().collect::<Result<_, _>>()?)
            }
            None => {
                let files = each.iter().flat_map(|each| &each.named).filter_map(as_file);
                (vec!["file".into()], files.map(|(name, _)| vec![name.into()]).collect())
            }
        };
        let arguments = map.arguments.iter().map(|argument| Template::parse(argument, &columns));
        let mut arguments = arguments.collect::<Result<Vec<_>, _>>().map_err(Problem::wrong)?;
        if !map.stdin && !arguments.iter().any(Template::has_holes) {
            arguments.extend((0..columns.len()).map(|column| Template(vec![Part::Column(column)])));
        }
        let with = map.with.iter().map(|source| Files::read(source)).collect::<Result<_>>()?;
        let tool_path = map.tool.to_string_lossy().into();
        Ok(Self { tool, tool_path, columns, rows, each, stdin: map.stdin, with, arguments })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// For each row, a hash of all that its call depends on.
    pub fn keys(&self) -> Vec<BlobHash> {
        let digest = |file: &Value| as_file(file).map(|(name, contents)| (name.to_owned(), BlobHash::of(contents)));
        let common: Vec<_> = self.with.iter().flat_map(|files| &files.named).map(digest).collect();
        let common = BlobHash::of(&model::canonical_bytes(&(BlobHash::of(&self.tool), common, self.stdin)));
        let key = |(row, cells): (usize, &Vec<String>)| {
            let arguments: Vec<_> = self.arguments.iter().map(|argument| argument.fill(row + 1, cells)).collect();
            let file = self.each.as_ref().and_then(|each| digest(&each.named[row]));
            BlobHash::of(&model::canonical_bytes(&(common, arguments, file)))
        };
        self.rows.iter().enumerate().map(key).collect()
    }

    /// The job that calls the tool for these rows.
    pub fn draft(&self, rows: &[usize]) -> Result<Draft> {
        let mut values = vec![("runs".to_owned(), Value::list(rows.iter().map(|&row| self.numbered(row))))];
        values.extend(self.with_names().zip(&self.with).map(|(name, files)| (name, Value::list(files.named.clone()))));
        let declarations: String = values.iter().map(|(name, _)| format!("let {name} = [] in\n")).collect();
        let program = language::compile("map", &self.program(&declarations))?.program;
        let place = |name: &str| program.constants.iter().position(|constant| *constant.name == *name);
        let given = values.into_iter().filter_map(|(name, value)| Some((place(&name)?, value))).collect();
        Source::new(program, vec![self.tool.clone()])?.draft(given, None)
    }

    /// The same program, reading the same files itself.
    pub fn program_to_show(&self, map: &Map) -> String {
        let (mut options, mut declarations) = (String::new(), String::new());
        let numbered = "let runs = [for i in 1..length(table) yield i:table[i - 1]] in\n";
        let variables = self.variables();
        let is_readable = variables.iter().zip(&self.columns).all(|(name, column)| name.eq_ignore_ascii_case(column));
        match (self.each.as_ref().zip(map.each.as_ref()), &map.input) {
            (Some((files, source)), _) => {
                options += &files.option("table", source);
                declarations += &(files.declaration("table") + numbered);
            }
            (None, Some(source)) if is_readable => {
                let fields: Vec<_> = variables.iter().map(|name| format!("{name}::String")).collect();
                options += &format!(" --input table={}", quoted(source));
                declarations += &format!("input table({}) in\n{numbered}", fields.join(", "));
            }
            // An `input` cannot name these columns.
            _ => {
                let rows: Vec<_> = (0..self.len()).map(|row| format!("\n  {}", self.numbered(row))).collect();
                declarations += &format!("let runs = [{}] in\n", rows.join(","));
            }
        }
        for ((name, files), source) in self.with_names().zip(&self.with).zip(&map.with) {
            options += &files.option(&name, source);
            declarations += &files.declaration(&name);
        }
        format!("// brownian run FILE{options}\n{}", self.program(&declarations))
    }

    /// `number:cells`, or `number:(name:contents)`.
    fn numbered(&self, row: usize) -> Value {
        let cells = match (&self.each, &self.rows[row][..]) {
            (Some(each), _) => each.named[row].clone(),
            (None, [only]) => Value::string(only),
            (None, cells) => Value::tuple(cells.iter().map(|cell| Value::string(cell))),
        };
        Value::tuple([Value::Int(row as i64 + 1), cells])
    }

    fn with_names(&self) -> impl Iterator<Item = String> {
        (1..=self.with.len()).map(|number| format!("_with{number}"))
    }

    /// A variable for each column: its own name, where that can be one.
    fn variables(&self) -> Vec<String> {
        let names: Vec<_> = self.columns.iter().map(|column| column.to_ascii_lowercase()).collect();
        let is_usable = |name: &String| {
            name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !["row", "runs", "table"].contains(&&**name)
                && names.iter().filter(|other| *other == name).count() == 1
                && language::compile("", &format!("let f({name}) = {name} in < >")).is_ok()
        };
        let variable = |(index, name)| if is_usable(name) { name.clone() } else { format!("_column{}", index + 1) };
        names.iter().enumerate().map(variable).collect()
    }

    fn program(&self, declarations: &str) -> String {
        let mut variables = self.variables();
        let expression = |argument: &Template| {
            let parts = argument.0.iter().map(|part| match part {
                Part::Text(text) => quoted(text),
                Part::Column(column) => variables[*column].clone(),
                Part::RowNumber => "str(row)".into(),
            });
            parts.collect::<Vec<_>>().join(" @ ")
        };
        let arguments = self.arguments.iter().map(expression).collect::<Vec<_>>().join(", ");
        let own_file = if self.each.is_some() && !self.stdin { "[file:contents]" } else { "[]" };
        let files = [own_file.into()].into_iter().chain(self.with_names()).collect::<Vec<_>>().join(" @ ");
        let stdin = if self.stdin { "contents" } else { "\"\"" };
        variables.extend(self.each.is_some().then(|| "contents".into()));
        format!(
            "extern tool from {} in\n{declarations}\
             let call = replace Run:row:({}) by Ran:row:try(tool([{arguments}], {stdin}, {files})) in\n\
             < call, for row:cells in runs yield Run:row:cells >",
            quoted(&self.tool_path),
            variables.join(":"),
        )
    }
}

/// The row and the answer in a molecule `Ran:row:(Ok:(printed:files))` or `Ran:row:(Error:message)`.
pub fn answer(molecule: &Value) -> Option<(usize, Result<Answer, String>)> {
    fn fields<const N: usize>(value: &Value) -> Option<&[Value; N]> {
        if let Value::Tuple(fields) = value { fields[..].try_into().ok() } else { None }
    }
    let [_, Value::Int(number), tried] = fields(molecule).filter(|_| language::output::tag(molecule) == Some("Ran"))?
    else {
        return None;
    };
    let answer = match fields(tried)? {
        [_, Value::String(message)] => Err(message.to_string()),
        [_, given] => {
            let [printed, Value::List(files)] = fields(given)? else { return None };
            let own = |file: Value| as_file(&file).map(|(name, contents)| (name.into(), contents.into()));
            Ok(Answer { printed: as_contents(printed)?.into(), files: files.iter().map(own).collect::<Option<_>>()? })
        }
    };
    Some((usize::try_from(*number).ok()?.checked_sub(1)?, answer))
}
