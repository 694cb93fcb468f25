//! The rows of a CSV, TSV or other delimited file.

use super::cells;
use super::layout::Layout;
use super::names::Wanted;
use super::odd_rows::{self, Totals};
use super::sample::{MARKERS, is_prose, is_rule};
use super::sink::Sink;
use super::split::{self, BadQuote, Cell, filled};
use super::text::{Text, line_at, lines};
use super::{Comments, InputError, Quotes, Separator};

/// After a row that was not plain, and then another, this many are read without trying the plain reader.
const PATIENCE: usize = 64;

pub(super) fn read(text: &mut Text, wanted: &Wanted, sink: &mut impl Sink) -> Result<(), InputError> {
    let layout = Layout::find(text, wanted, sink.notes())?;
    sink.begin_file(text, layout.as_ref().map(|layout| layout.dialect.separator));
    let Some(layout) = layout else { return Ok(()) };
    sink.name_columns(&layout.names, false).map_err(|why| text.error(0, why))?;
    let mut start = layout.start;
    let is_declared = wanted.fields.is_some();
    let mut rows =
        Rows { layout, sink, is_declared, totals: Totals::default(), is_after_blank: false, has_quotes: false };
    loop {
        let used = rows.read_window(text, std::mem::take(&mut start))?;
        text.options.check_memory(rows.sink.held_bytes(), text.name())?;
        if !text.advance(used)? {
            break;
        }
    }
    match rows.layout.size_line {
        Some((count, refusal)) if rows.sink.rows() == count + 1 => Err(refusal),
        _ => rows.totals.finish(rows.sink),
    }
}

struct Rows<'s, S> {
    layout: Layout,
    sink: &'s mut S,
    is_declared: bool,
    totals: Totals,
    /// Whether an empty row has come since the last row of data.
    is_after_blank: bool,
    /// Whether a quoted cell has been read.
    has_quotes: bool,
}

impl<S: Sink> Rows<'_, S> {
    /// Reads the rows from `at` on that are whole, and says where they end.
    fn read_window(&mut self, text: &Text, mut at: usize) -> Result<usize, InputError> {
        let (lines, mut cells, mut wait) = (text.whole_lines(), Vec::new(), 0);
        let marker = match &text.options.comments {
            Some(Comments::StartingWith(marker)) => Some(marker.as_str()),
            _ => None,
        };
        while at < lines.len() {
            if wait == 0 && marker.is_none_or(|marker| marker.len() == 1 && marker.starts_with(MARKERS)) {
                let after = self.sink.take_plain_rows(lines, at, &self.layout);
                wait = if after == at { PATIENCE } else { 1 };
                self.is_after_blank &= after == at;
                at = after;
                if at == lines.len() {
                    break;
                }
            }
            wait = wait.saturating_sub(1);
            let end = split::row(lines, at, self.layout.dialect, &mut cells);
            let is_comment = match marker {
                Some(marker) => lines[at..].starts_with(marker),
                None if text.options.comments.is_some() || !lines[at..].starts_with(MARKERS) => false,
                None => self.is_comment(text, at, end.ok().map(|_| &cells[..]))?,
            };
            at = match end {
                _ if is_comment => {
                    self.sink.notes().add("lines", 0, || format!("{}: this comment is left out", text.place(at)));
                    line_at(lines, at).1
                }
                Ok(end) => self.read_row(text, at, &lines[at..end], &cells).map(|()| end)?,
                Err(BadQuote::Unclosed) if !text.is_at_end() => break,
                // The first quote of the file shows that its writer does not quote.
                Err(_) if !self.has_quotes && self.may_be_plain(text) => {
                    self.layout.dialect.quotes = Quotes::None;
                    at
                }
                Err(fault) => return Err(text.error(at, fault)),
            };
        }
        Ok(at)
    }

    fn may_be_plain(&self, text: &Text) -> bool {
        text.options.quotes.is_none() && self.layout.dialect.may_be_plain()
    }

    /// Whether a line of the table that starts with `#` or `%` is a comment. It has no `cells` if its quotes are bad.
    fn is_comment(&self, text: &Text, start: usize, cells: Option<&[Cell]>) -> Result<bool, InputError> {
        let (layout, line) = (&self.layout, line_at(text.window(), start).0);
        let fitting = cells.filter(|cells| cells.len() >= layout.width && filled(cells) <= layout.width);
        let is_expected = layout.has_comments || layout.starts_with_numbers;
        match fitting {
            None => Ok(layout.has_comments || is_prose(line)),
            Some(cells) if cells::is_missing_text(&cells[0].text) || !is_expected => Ok(false),
            Some(_) if is_prose(line) => Ok(true),
            // Joined files have their commented header again.
            Some(cells) if layout.header.as_ref().is_some_and(|header| header[0] == cells[0].text[1..]) => Ok(true),
            Some(_) => {
                let advice = format!("pass --comment '{}' or --comment none", &line[..1]);
                Err(text.error(start, format!("this line may be a comment or a row; {advice}")))
            }
        }
    }

    fn read_row(&mut self, text: &Text, start: usize, written: &str, cells: &[Cell]) -> Result<(), InputError> {
        let (layout, filled) = (&self.layout, filled(cells));
        // A table of one column has its empty cells in quotes, to tell them from empty lines.
        if filled == 0 && !(layout.width == 1 && cells[0].is_quoted) {
            self.is_after_blank = true;
            return Ok(());
        }
        // Files joined end to end have the header again. One word alone may be data.
        let is_header = |header: &Vec<String>| header.iter().eq(cells.iter().map(|cell| &*cell.text));
        if layout.width > 1 && layout.header.as_ref().is_some_and(is_header) {
            return Ok(());
        }
        if (self.sink.rows() == 0 || cells.len() < layout.width) && is_rule(written.trim_end()) {
            return Ok(());
        }
        let is_short = cells.len() < layout.width;
        let is_out_of_place =
            self.is_after_blank || layout.starts_with_numbers && !cells::is_missing_number(&cells[0].text);
        if filled == 1
            && layout.width > 1
            && self.sink.rows() > 0
            && (is_out_of_place || is_short && text.options.odd_rows.is_some())
            && cells::any_number(&cells[0].text).is_none()
            && odd_rows::drops(text, start, "has only one cell, like a footnote", self.sink.notes())?
        {
            return Ok(());
        }
        if is_short || filled > layout.width {
            return Err(text.cell_error(start, cells.len().min(layout.width), self.wrong_length(cells)));
        }
        if let Some(&position) = layout.unused.iter().find(|position| !cells[**position].text.is_empty()) {
            return Err(text.cell_error(start, position, "this cell is in a column that has no name; give it one"));
        }
        if cells.iter().any(|cell| cell.is_quoted) {
            self.has_quotes = true;
            if self.may_be_plain(text) && self.are_rows(written) {
                let advice = "--quotes none reads each line as a row, and --quotes doubled reads them as one";
                return Err(text.error(start, format!("a quote opens here and closes on a later line; {advice}")));
            }
        }
        if self.totals.drops(text, start, cells, layout, self.sink)? {
            return Ok(());
        }
        for (column, &position) in layout.positions.iter().enumerate() {
            self.sink.push(column, &cells[position], &|| text.cell_place(start, position)).map_err(|why| {
                let advice = if self.sink.rows() == 0 { layout.advice.as_str() } else { "" };
                text.cell_error(start, position, why + advice)
            })?;
        }
        self.is_after_blank = false;
        self.sink.end_row().map_err(|why| text.error(start, why))
    }

    /// Whether the text of one row is several lines, each of which would be a whole row if quotes were text.
    fn are_rows(&self, written: &str) -> bool {
        let separator = self.layout.dialect.separator;
        let is_row = |(_, line): (usize, &str)| line.split(char::from(separator.0)).count() == self.layout.width;
        separator != Separator::NONE && lines(written).nth(1).is_some() && lines(written).all(is_row)
    }

    fn wrong_length(&self, cells: &[Cell]) -> String {
        let Layout { header, width, advice, dialect, .. } = &self.layout;
        let authority = match header {
            Some(_) => "the header has",
            None if self.is_declared => "there is no header that names the columns, and the program declares",
            None => "the first row has",
        };
        let cause = match cells.len() {
            2 if *width == 1 && header.is_some() && dialect.separator == Separator::TAB => {
                "; --header reads the first cells as row names, and --separator none reads each line as one cell"
            }
            _ if *width == 1 => &format!("; --separator none reads each line as one cell{advice}"),
            _ if !advice.is_empty() => advice.as_str(),
            _ if dialect.may_be_plain() && cells.iter().any(|cell| cell.is_quoted) => {
                "; if quotes are just text in this file, pass --quotes none"
            }

            count if count > *width && header.is_none() && self.is_declared && self.sink.rows() == 0 => {
                "; declare every column, or put a cell that holds the separator in quotes"
            }
            count if count > *width => "; a cell that holds the separator needs quotes",
            1 if dialect.separator == Separator::NONE => "; name the separator with --separator",
            1 => "; if it is a footnote, --odd-rows drop leaves it out",
            _ => "",
        };
        let count = if cells.len() == 1 { "1 cell".into() } else { format!("{} cells", cells.len()) };
        format!("this row has {count}, but {authority} {width}{cause}")
    }
}
