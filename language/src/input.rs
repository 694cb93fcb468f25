//! The values of parameters and inputs, from the command line and from files.

mod cells;
mod columns;
mod delimited;
mod json;
mod layout;
mod parameter;
mod plain;
mod rows;
mod source;

pub use parameter::parameter;
use rows::Rows;
pub use source::MAX_INPUT_BYTES;
pub(crate) use source::decode;
use source::{Document, Reader, Source};

use crate::ir::{Field, Filter, InputForm};
use crate::ops::{self, MAX_BOXED_ELEMENTS};
use crate::value::{List, Type, Value};

/// Why a parameter or an input cannot be read. The message names the file, line and column where there are any.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub String);

/// A table whose columns are known only from its header.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextTable {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// Reads an input from `source`: a file, a directory, a glob, or `-` for standard input.
pub fn read(form: &InputForm, source: &str) -> Result<Value, InputError> {
    let mut source = Source::find(source)?;
    let list = match form {
        InputForm::Whole(filter) if source.is_one_file() => return Ok(whole_files(&mut source, filter)?.remove(0).1),
        InputForm::Whole(filter) => named(whole_files(&mut source, filter)?),
        InputForm::Rows(fields) => match &fields[..] {
            [_, Field { filter: bytes @ Filter::Type(Type::Bytes), .. }] => named(whole_files(&mut source, bytes)?),
            _ => {
                let mut table = columns::Columns::new(fields);
                source.read_with(&mut Rows::new(&mut table))?;
                table.finish()
            }
        },
        InputForm::Lines => {
            let mut lines = Vec::new();
            source.each_document(|document| read_lines(document, &mut lines))?;
            lines.into()
        }
    };
    Ok(Value::List(list))
}

/// Reads a table with a header, every cell as text. Of several files, the first names the columns.
pub fn read_table(source: &str) -> Result<TextTable, InputError> {
    let mut table = TextTable::default();
    Source::find(source)?.each_document(|document| {
        let is_json = json::is_json(document);
        if table.columns.is_empty() {
            table.columns = if is_json { json::first_keys(document)? } else { layout::likely_header(document) };
        }
        if table.columns.is_empty() {
            return Err(document.error(0, "there is no header row to name the columns"));
        }
        let field = |name: &String| Field { name: name.clone(), filter: Filter::Type(Type::String) };
        let fields: Vec<_> = table.columns.iter().map(field).collect();
        let mut cells = columns::Columns::of_text(&fields);
        Rows::new(&mut cells).read(document)?;
        let mut rows: Vec<Vec<String>> = cells.finish().iter().map(|row| texts(&row)).collect();
        if !is_json && layout::Layout::find(document, &fields, true)?.separator == b';' {
            cells::use_decimal_points(&mut rows, &table.columns)
                .map_err(|why| InputError(format!("{}: {why}", document.name)))?;
        }
        table.rows.append(&mut rows);
        Ok(())
    })?;
    Ok(table)
}

fn texts(row: &Value) -> Vec<String> {
    match row {
        Value::Tuple(cells) => cells.iter().flat_map(texts).collect(),
        Value::String(text) => vec![String::from(&**text)],
        other => vec![other.to_string()],
    }
}

fn read_lines(document: &Document, lines: &mut Vec<Value>) -> Result<(), InputError> {
    for (offset, line) in source::lines(document.text) {
        ops::within(lines.len() + 1, MAX_BOXED_ELEMENTS).map_err(|error| document.error(offset, error))?;
        lines.push(Value::string(line));
    }
    Ok(())
}

/// Each file's name and contents.
fn whole_files(source: &mut Source, filter: &Filter) -> Result<Vec<(String, Value)>, InputError> {
    let mut files = Vec::new();
    if *filter == Filter::Type(Type::Bytes) {
        source.each_file(|file, bytes| files.push((file.short_name.clone(), Value::bytes(bytes))))?;
    } else {
        source.each_document(|document| {
            ops::string_length(document.text.len()).map_err(|error| document.error(0, error))?;
            files.push((document.short_name.into(), Value::string(document.text)));
            Ok(())
        })?;
    }
    Ok(files)
}

fn named(files: Vec<(String, Value)>) -> List {
    files.into_iter().map(|(name, contents)| Value::tuple([Value::string(&name), contents])).collect()
}
