//! The top of a delimited file: the comments above its table, and its first rows as each separator would cut them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use super::evidence::{self, Evidence, Kind, Row, Verdict};
use super::names::Wanted;
use super::split::{self, BadQuote, Dialect, filled, trim};
use super::text::{Text, line_at, lines};
use super::{Comments, InputError, Quotes, Separator, cells};

/// The layout is worked out from this many lines after the comments.
const SAMPLE_LINES: usize = 200;
/// Long lines end the sample sooner, once it has this many bytes.
const SAMPLE_BYTES: usize = 256 << 10;
/// What comments start with, unless the user says otherwise.
pub(super) const MARKERS: [char; 2] = ['#', '%'];

/// Whether a line that starts with a marker reads as a comment, unlike `#ff0000` or `#id,name`.
pub(super) fn is_prose(line: &str) -> bool {
    line.strip_prefix(MARKERS).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '#', '%', '!', '-', '=']))
}

/// The lines at the top of the window.
pub(super) struct Top {
    /// What Excel's first line `sep=;` says.
    pub separator: Option<Separator>,
    /// The comments and empty lines above the table.
    pub comments: Range<usize>,
    pub end: usize,
    /// Whether the file ends there.
    is_whole: bool,
}

impl Top {
    /// Passes the lines that the user skips, and makes the window hold the sample.
    pub fn read(text: &mut Text) -> Result<Self, InputError> {
        let (mut start, mut to_skip) = (0, text.options.skip.unwrap_or(0));
        loop {
            let whole = text.whole_lines();
            while to_skip > 0 && start < whole.len() {
                (start, to_skip) = (line_at(whole, start).1, to_skip - 1);
            }
            let top = Self::within(text, start);
            if text.is_at_end() || top.end < whole.len() {
                return Ok(top);
            }
            text.advance(std::mem::take(&mut start))?;
        }
    }

    fn within(text: &Text, mut start: usize) -> Self {
        let whole = text.whole_lines();
        let (first, second) = line_at(whole, start);
        let named = first.trim_matches('"').split_at_checked(4).filter(|(key, _)| key.eq_ignore_ascii_case("sep="));
        let separator = named.filter(|(_, mark)| mark.len() == 1).and_then(|(_, mark)| mark.parse().ok());
        if separator.is_some() {
            start = second;
        }
        let is_marked = |line: &str| match &text.options.comments {
            None => line.starts_with(MARKERS) && !line.starts_with("#N/A"),
            Some(Comments::None) => false,
            Some(Comments::StartingWith(marker)) => line.starts_with(marker),
        };
        let from = |start: usize| lines(&whole[start..]).map(move |(offset, line)| (start + offset, line));
        let first_row = from(start).find(|(_, line)| !is_marked(line) && !trim(line).is_empty());
        let mut body = first_row.map_or(whole.len(), |(offset, _)| offset);
        let is_past = |(count, (offset, _)): &(usize, (usize, &str))| {
            *count >= SAMPLE_LINES || *count >= 4 && offset - body > SAMPLE_BYTES
        };
        let end = from(body).enumerate().find(is_past).map_or(whole.len(), |(_, (offset, _))| offset);
        // Hashtags and colours start like comments, but do not stop after the first lines.
        let is_marked_data = text.options.comments.is_none()
            && !lines(&whole[start..body]).any(|(_, line)| is_prose(line))
            && (body == whole.len() && text.is_at_end()
                || lines(&whole[body..end]).any(|(_, line)| is_marked(line) && !is_prose(line)));
        let is_endless = body - start > 64 * SAMPLE_BYTES && text.options.comments.is_none();
        if is_marked_data || is_endless {
            body = start;
        }
        let end = if body == start {
            from(body).enumerate().find(|line| line.0 >= SAMPLE_LINES).map_or(end, |(_, (offset, _))| offset.min(end))
        } else {
            end
        };
        Self { separator, comments: start..body, end, is_whole: text.is_at_end() && end == whole.len() }
    }

    pub fn comment_lines<'t>(&self, text: &'t Text) -> impl Iterator<Item = (usize, &'t str)> {
        let start = self.comments.start;
        let all = lines(&text.window()[self.comments.clone()]);
        all.filter(|(_, line)| !trim(line).is_empty()).map(move |(offset, line)| (start + offset, line))
    }
}

/// The first rows that are not empty, as one separator cuts them, and the table among them.
pub(super) struct Sample<'a> {
    pub dialect: Dialect,
    pub rows: Vec<Row<'a>>,
    /// The table's first row. Those above it are a title or settings.
    pub first: usize,
    /// The number of columns that most rows have.
    pub width: usize,
    /// Whether the first row is a header that leaves out the column of row names, as R's does.
    pub is_header_short: bool,
    /// Whether the first row has all the wanted names.
    pub is_named: bool,
    /// The first of the longest run of rows that have the usual width.
    pub run: usize,
}

impl<'a> Sample<'a> {
    pub fn new(text: &'a Text, top: &Top, separator: Separator, wanted: &Wanted) -> Self {
        let (dialect, rows) = cut(text, top, separator);
        let mut sample = Self { dialect, rows, first: 0, width: 0, is_header_short: false, is_named: false, run: 0 };
        if !sample.rows.is_empty() {
            sample.find_table(text, wanted);
        }
        sample
    }

    pub fn table(&self) -> &[Row<'a>] {
        &self.rows[self.first..]
    }

    fn verdict(&self, at: usize) -> Verdict {
        evidence::verdict(&self.rows[at], &self.rows[at + 1..])
    }

    fn find_table(&mut self, text: &Text, wanted: &Wanted) {
        let rows = &self.rows;
        let lower = &rows[rows.len() / 2..];
        let often = |length: &usize| (lower.iter().filter(|row| row.cells.len() == *length).count(), *length);
        let usual = lower.iter().map(|row| row.cells.len()).collect::<HashSet<_>>().into_iter().max_by_key(often);
        let (usual, last) = (usual.unwrap_or(1), rows[rows.len() - 1].cells.len());
        (self.width, self.run) = self.longest_run(usual);

        let is_headed = text.options.header != Some(false);
        let searched = if text.options.skip.is_some() { 1 } else { rows.len() };
        let named = || (0..searched).filter(|at| is_headed && wanted.are_all_in(&rows[*at].cells));
        // A setting such as `beta,0.5` has a wanted name too.
        let has_only_words = |at: &usize| rows[*at].count(Kind::Number) == 0;
        let is_plausible = |at: &usize| wanted.fields.is_some() || *at == 0 || self.verdict(*at) != Verdict::Data;
        let is_as_wide = |at: &usize| rows[*at].cells.len() + 1 >= usual;
        let best = named().find(|at| has_only_words(at) && is_as_wide(at)).or_else(|| named().find(has_only_words));
        if let Some(at) = best.or_else(|| named().find(is_plausible)) {
            (self.first, self.is_named) = (at, true);
        } else if text.options.skip.is_none() && is_headed {
            // The settings may be more lines than the table has.
            let wider = || Some(self.longest_run(last)).filter(|_| last > usual);
            if let Some(at) = self.header_of_run(self.width, self.run) {
                self.first = at;
            } else if let Some((at, width)) =
                wider().and_then(|(width, run)| Some((self.header_of_run(width, run)?, width)))
            {
                (self.first, self.width) = (at, width);
            }
        }
        let is_sure = self.is_named || text.options.header == Some(true);
        self.is_header_short = is_headed && self.lacks_row_names(self.first, is_sure);
    }

    /// The columns of the rows that have `length` cells, and where the longest run of such rows starts.
    fn longest_run(&self, length: usize) -> (usize, usize) {
        let width = self.rows.iter().filter(|row| row.cells.len() == length).map(Row::filled).max().unwrap_or(length);
        let runs = self.rows.chunk_by(|a, b| a.has_width(width) == b.has_width(width));
        let placed = runs.scan(0, |next, run| Some((std::mem::replace(next, *next + run.len()), run)));
        let longest =
            placed.filter(|(_, run)| run[0].has_width(width)).max_by_key(|(at, run)| (run.len(), Reverse(*at)));
        (width, longest.map_or(0, |(at, _)| at))
    }

    /// The header of a run of rows, if there is a sure one and what stands above it is no data.
    fn header_of_run(&self, width: usize, run: usize) -> Option<usize> {
        let rows = &self.rows;
        let used = |row: &Row| row.cells.iter().filter(|cell| !cell.text.is_empty()).count();
        // A spreadsheet pads its titles and settings to the table's width.
        let is_title = |at: &usize| {
            let (own, most) = (used(&rows[*at]), rows[*at + 1..].iter().map(used).max().unwrap_or(0));
            let has_first = !rows[*at].cells[0].text.is_empty();
            own < most && (has_first && own == rows[*at].filled() || own + 1 < most && 2 * own <= most)
        };
        let unpadded = (run..rows.len()).find(|at| !is_title(at))?;
        let at = match run.checked_sub(1).filter(|above| self.lacks_row_names(*above, false)) {
            Some(above) if self.has_sure_row_names(above) || self.verdict(run) != Verdict::Header => above,
            _ if unpadded + 1 < rows.len() && self.verdict(unpadded) == Verdict::Header => unpadded,
            _ => return None,
        };
        let is_data = |row: &&Row| row.kinds[0] == Kind::Number || row.count(Kind::Number) > 1;
        let is_full = |row: &Row| row.has_width(width) && used(row) == width && row.count(Kind::Number) > 0;
        (rows[..at].iter().filter(is_data).count() < 2 && !rows[..at].iter().any(is_full)).then_some(at)
    }

    /// Whether the rows below start with row names as R writes them: in quotes, or counting from 1.
    fn has_sure_row_names(&self, header: usize) -> bool {
        let (names, below) = (&self.rows[header], &self.rows[header + 1..]);
        let are_quoted = names.cells.iter().chain(below.iter().map(|row| &row.cells[0])).all(|cell| cell.is_quoted);
        let count_up = below.iter().zip(1..).all(|(row, number)| row.cells[0].text.parse() == Ok(number));
        // Under a header of one name, `1,5` and `2,5` are more likely two numbers.
        are_quoted || count_up && (names.cells.len() > 1 || self.dialect.separator != Separator::COMMA)
    }

    /// Whether every row below has one cell more than this one, because it starts with its own name. One word
    /// above two columns may be a title, unless it `is_sure` to be a header.
    fn lacks_row_names(&self, header: usize, is_sure: bool) -> bool {
        let (names, below) = (&self.rows[header], &self.rows[header + 1..]);
        let (width, mut seen) = (names.cells.len() + 1, HashSet::new());
        // Beside commas, a cell too many is more likely a comma that lacks its quotes.
        let is_aligned = match self.dialect.separator {
            Separator::SPACE => {
                below.iter().all(|row| row.kinds[0] != Kind::Number && row.count(Kind::Number) + 1 == width)
            }
            other => other == Separator::TAB,
        };
        below.iter().all(|row| row.cells.len() == width && seen.insert(&row.cells[0].text))
            && below.iter().any(|row| row.filled() == width)
            && names.filled() == names.cells.len()
            && (self.has_sure_row_names(header)
                || (width > 2 || is_sure && self.dialect.separator == Separator::TAB)
                    && names.count(Kind::Number) == 0
                    && is_aligned)
    }

    /// Whether all the table's rows are as wide as its first.
    pub fn is_even(&self) -> bool {
        let Some((first, rest)) = self.table().split_first() else { return true };
        self.is_header_short
            || rest.iter().all(|row| row.cells.len() >= first.filled() && row.filled() <= first.cells.len())
    }

    /// Whether the other separators are only found in quotes, or as decimal commas.
    pub fn explains_other_separators(&self) -> bool {
        let cells = self.table().iter().flat_map(|row| &row.cells);
        let mut suspects = cells.filter(|cell| !cell.is_quoted && cell.text.contains([',', ';', '|']));
        // `Area 51,3` is a name and a number.
        let may_be_decimal =
            self.dialect.separator != Separator::SPACE || self.is_named || self.numeric_columns() == self.width;
        suspects.all(|cell| may_be_decimal && cells::any_number(&cell.text).is_some())
    }

    pub fn numeric_columns(&self) -> usize {
        let rows = self.table().get(1..).filter(|rows| !rows.is_empty()).unwrap_or(self.table());
        (0..self.width).filter(|position| evidence::column_kind(rows, *position) == Some(Kind::Number)).count()
    }

    /// A row below the first that looks like the header of a table of its own.
    pub fn second_header(&self, data: usize) -> Option<&Row<'a>> {
        let header = self.rows.get(self.first)?;
        (data..self.rows.len().saturating_sub(1)).find_map(|at| {
            let row = &self.rows[at];
            let is_words =
                row.filled() > 1 && row.kinds.iter().all(|kind| !matches!(kind, Kind::Number | Kind::Figure));
            let is_repeat = || row.cells.iter().map(|cell| &cell.text).eq(header.cells.iter().map(|cell| &cell.text));
            if !is_words
                || is_repeat()
                || row.cells[0].text.starts_with(MARKERS)
                || self.is_named && !row.is_after_blank
            {
                return None;
            }
            let Evidence { contrasts, headings, .. } = Evidence::of(row, &self.rows[at + 1..]);
            let is_sure = contrasts > 0 && (row.is_after_blank || contrasts + headings > 1);
            (is_sure && self.verdict(at) == Verdict::Header).then_some(row)
        })
    }
}

/// Cuts the sample into rows, with the kind of quotes under which it has no fault.
fn cut<'a>(text: &'a Text, top: &Top, separator: Separator) -> (Dialect, Vec<Row<'a>>) {
    let attempt = |quotes| {
        let dialect = Dialect { separator, quotes };
        let (rows, is_sound) = rows(text, top, dialect);
        (dialect, rows, is_sound)
    };
    let (dialect, rows, is_sound) = attempt(text.options.quotes.unwrap_or(Quotes::Doubled));
    let cells = || rows.iter().flat_map(|row| &row.cells);
    let may_be_plain =
        dialect.may_be_plain() && !rows.first().is_some_and(|row| row.cells.iter().all(|cell| cell.is_quoted));
    // A writer that quotes cells would have quoted one that has a quote inside.
    let is_plain = may_be_plain && cells().any(|cell| !cell.is_quoted && cell.text.contains('"'));
    if text.options.quotes.is_some() || is_sound && !is_plain {
        return (dialect, rows);
    }
    match attempt(Quotes::Backslash) {
        (dialect, rows, true) if !is_sound => (dialect, rows),
        _ if may_be_plain => {
            let (dialect, rows, _) = attempt(Quotes::None);
            (dialect, rows)
        }
        _ => (dialect, rows),
    }
}

/// The rows, and whether their quotes are sound. A line whose quotes are not is cut as if they were text.
fn rows<'a>(text: &'a Text, top: &Top, dialect: Dialect) -> (Vec<Row<'a>>, bool) {
    let (sample, mut at) = (&text.window()[..top.end], top.comments.end);
    let (mut rows, mut is_after_blank, mut is_sound) = (Vec::new(), false, true);
    while at < sample.len() {
        let (line, next_line) = line_at(sample, at);
        let is_comment = match &text.options.comments {
            None => !top.comments.is_empty() && is_prose(line),
            Some(Comments::None) => false,
            Some(Comments::StartingWith(marker)) => line.starts_with(marker),
        };
        let mut cells = Vec::new();
        let end = match split::row(sample, at, dialect, &mut cells) {
            _ if is_comment => next_line,
            Ok(end) => end,
            Err(BadQuote::Unclosed) if !top.is_whole => break,
            Err(_) => {
                is_sound = false;
                split::row(sample, at, Dialect { quotes: Quotes::None, ..dialect }, &mut cells).unwrap_or(next_line)
            }
        };
        let is_blank = filled(&cells) == 0;
        if !is_blank && !is_comment && !is_rule(line) {
            rows.push(Row::new(at, end, is_after_blank, cells));
        }
        (at, is_after_blank) = (end, is_blank);
    }
    (rows, is_sound)
}

/// Whether a line is drawn under a header, as in Markdown and the output of SQL shells, or is Markdown's code fence.
pub(super) fn is_rule(line: &str) -> bool {
    line.strip_prefix("```").is_some_and(|language| language.bytes().all(|byte| byte.is_ascii_alphabetic()))
        || line.contains("---") && line.bytes().all(|byte| b"-:+|, \t".contains(&byte))
}
