//! The values of parameters and inputs, from the command line and from files.
//!
//! A file is read a piece at a time (`source`, `text`). For a table, `layout` works out from the first rows how it is
//! written, and `delimited` or `json` then hands every row to a `Sink`: typed `columns` for a program, or a
//! [`TextTable`] for a sweep.

mod cells;
mod columns;
mod decimals;
mod delimited;
mod evidence;
mod json;
mod layout;
mod names;
mod notes;
mod odd_rows;
mod options;
mod parameter;
mod plain;
mod sample;
mod sink;
mod source;
mod split;
mod text;
mod text_table;

pub use cells::MISSING;
pub(crate) use json::json_value;
pub use names::{ROW_NAME, column_named};
pub use options::{Comments, Decimal, Encoding, OddRows, Quotes, Separator, TableOptions};
pub use parameter::parameter;
pub use source::MAX_INPUT_BYTES;
use source::Source;
pub(crate) use text::decode;
pub use text_table::{TextRows, TextTable};

use crate::ir::{Field, Filter, InputForm};
use crate::ops::{self, MAX_BOXED_ELEMENTS};
use crate::value::{List, Type, Value};

/// What a value with a text of its own takes in memory, besides the characters.
const BOXED_BYTES: u64 = 96;

/// Why a parameter or an input cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InputError {
    /// Names the file, line and column where there are any.
    pub message: String,
    /// Whether the input is sound, but needs more memory than it may have.
    pub is_out_of_memory: bool,
}

impl InputError {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_out_of_memory: false }
    }
}

/// Reads an input from `source`: a file, a directory, a glob, or `-` for standard input.
pub fn read(form: &InputForm, source: &str) -> Result<Value, InputError> {
    read_with(form, source, &TableOptions::default()).map(|(value, _)| value)
}

/// The same, with notes for the user on the columns that were found and the cells that were changed.
pub fn read_with(form: &InputForm, source: &str, options: &TableOptions) -> Result<(Value, Vec<String>), InputError> {
    let mut source = Source::find(source, options)?;
    let mut notes = Vec::new();
    let list = match form {
        InputForm::Whole(filter) if source.is_one_file() => {
            return Ok((whole_files(&mut source, filter)?.remove(0).1, notes));
        }
        InputForm::Whole(filter) => named(whole_files(&mut source, filter)?),
        InputForm::Rows(fields) => match &fields[..] {
            [_, Field { filter: bytes @ Filter::Type(Type::Bytes), .. }] => named(whole_files(&mut source, bytes)?),
            _ => {
                let (mut table, wanted) = (columns::Columns::new(fields), names::Wanted::declared(fields));
                notes = sink::fill(&mut table, &mut source, &wanted)?;
                table.finish()
            }
        },
        InputForm::Lines => read_lines(&mut source)?,
    };
    Ok((Value::List(list), notes))
}

fn read_lines(source: &mut Source) -> Result<List, InputError> {
    let (mut lines, mut held) = (Vec::new(), 0);
    source.each_text(|text| {
        loop {
            let whole_lines = text.whole_lines();
            for (offset, line) in text::lines(whole_lines) {
                ops::within(lines.len() + 1, MAX_BOXED_ELEMENTS).map_err(|error| text.error(offset, error))?;
                lines.push(Value::string(line));
                held += BOXED_BYTES + line.len() as u64;
            }
            text.options.check_memory(held, text.name())?;
            if !text.advance(whole_lines.len())? {
                return Ok(());
            }
        }
    })?;
    Ok(lines.into())
}

/// Each file's name and contents.
fn whole_files(source: &mut Source, filter: &Filter) -> Result<Vec<(String, Value)>, InputError> {
    let (mut files, mut held) = (Vec::new(), 0);
    if *filter == Filter::Type(Type::Bytes) {
        source.each_file(|file, contents| files.push((file.short_name.clone(), contents.into_value())))?;
        return Ok(files);
    }
    source.each_text(|text| {
        let mut whole = String::new();
        loop {
            let piece = text.window();
            whole += piece;
            held += piece.len() as u64;
            ops::string_length(whole.len()).map_err(|error| text.error(0, error))?;
            text.options.check_memory(held, text.name())?;
            if !text.advance(piece.len())? {
                files.push((text.file.short_name.clone(), Value::String(whole.into())));
                return Ok(());
            }
        }
    })?;
    Ok(files)
}

fn named(files: Vec<(String, Value)>) -> List {
    files.into_iter().map(|(name, contents)| Value::tuple([Value::string(&name), contents])).collect()
}
