//! Where the rows of a table go, whatever form its files have.

use super::layout::Layout;
use super::names::Wanted;
use super::notes::Notes;
use super::source::Source;
use super::split::Cell;
use super::text::Text;
use super::{InputError, Separator, delimited, json};

/// Gives the file, line and column of a cell. That takes a scan, so it is called only to tell the user something.
pub(super) type Place<'a> = &'a dyn Fn() -> String;

/// Takes a table row by row. An error that is a string says what is wrong, and the caller says where.
pub(super) trait Sink {
    /// Starts a file. JSON has no `separator`.
    fn begin_file(&mut self, text: &Text, separator: Option<Separator>);

    /// Says which columns the next rows have, if the caller declared none.
    fn name_columns(&mut self, _names: &[String], _are_keys: bool) -> Result<(), String> {
        Ok(())
    }

    /// Takes the rows from `start` on for as long as they need no thought, and says where it stopped.
    fn take_plain_rows(&mut self, _lines: &str, start: usize, _layout: &Layout) -> usize {
        start
    }

    fn push(&mut self, column: usize, cell: &Cell, place: Place) -> Result<(), String>;

    /// `raw` is a JSON value, or `None` where a row lacks the key.
    fn push_json(&mut self, column: usize, raw: Option<&str>, place: Place) -> Result<(), String>;

    fn end_row(&mut self) -> Result<(), String>;

    /// How many rows this file has given.
    fn rows(&self) -> usize;

    /// For each column, the sum of the numbers that this file has given.
    fn sums(&mut self) -> Vec<f64>;

    /// An estimate of the memory that the rows take.
    fn held_bytes(&self) -> u64;

    fn end_file(&mut self, text: &Text) -> Result<(), InputError>;

    fn notes(&mut self) -> &mut Notes;
}

/// Reads every file of the source, and gives the notes for the user.
pub(super) fn fill(sink: &mut impl Sink, source: &mut Source, wanted: &Wanted) -> Result<Vec<String>, InputError> {
    source.each_text(|text| {
        if json::is_json(text) {
            json::read(text, wanted, sink)?;
        } else {
            delimited::read(text, wanted, sink)?;
        }
        text.options.check_memory(sink.held_bytes(), text.name())?;
        sink.end_file(text)
    })?;
    Ok(std::mem::take(sink.notes()).finish())
}
