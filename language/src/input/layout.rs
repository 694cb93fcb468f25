//! How a delimited file is written: its separator, its header and its columns. A file that can be read in two ways is
//! refused, and the message names the option that settles it.

use std::collections::HashSet;

use super::evidence::{self, Kind, Row, Verdict};
use super::names::{self, ROW_NAME, Wanted, listed};
use super::notes::Notes;
use super::sample::{MARKERS, Sample, Top, is_prose};
use super::split::{self, Dialect};
use super::text::Text;
use super::{Comments, InputError, Separator, cells, odd_rows};
use crate::ir::{Field, Filter};
use crate::value::Type;

pub(super) struct Layout {
    pub dialect: Dialect,
    /// The offset of the first row of data.
    pub start: usize,
    /// The header's cells, as the file has them.
    pub header: Option<Vec<String>>,
    /// The name of each column that is read, and its position in a row.
    pub names: Vec<String>,
    pub positions: Vec<usize>,
    /// The cells of a row. Further ones must be empty.
    pub width: usize,
    /// The positions that have neither a name nor, so far, any content.
    pub unused: Vec<usize>,
    /// The position where a row would say `Total`: the first that does not hold numbers.
    pub label: usize,
    pub starts_with_numbers: bool,
    pub has_comments: bool,
    /// What to add to the complaint about a row that does not fit.
    pub advice: String,
    /// If the first row may count the others, as in a graph file: its count, and the refusal if that proves right.
    pub size_line: Option<(usize, InputError)>,
}

impl Layout {
    /// `None` if the file has no rows.
    pub fn find(text: &mut Text, wanted: &Wanted, notes: &mut Notes) -> Result<Option<Self>, InputError> {
        let top = Top::read(text)?;
        let mut sample = best_sample(text, &top, wanted)?;
        if sample.rows.is_empty() && top.end == top.comments.end {
            return Ok(None);
        }
        if top.comment_lines(text).next().is_some_and(|(_, line)| line.contains("%MatrixMarket")) {
            skip_matrix_size(text, &top, &mut sample, notes);
        }
        drop_title(text, &mut sample, wanted, notes)?;

        let commented = commented_header(text, &top, &sample, wanted)?;
        let (header, mut data) = match (&commented, sample.table().first()) {
            (Some(header), _) => (Some(header), sample.first),
            (None, Some(first)) if sample.is_header_short || has_header(text, &sample, wanted)? => {
                (Some(first), sample.first + 1)
            }
            _ => (None, sample.first),
        };
        let mut start = sample.rows.get(sample.first).map_or(top.comments.end, |first| first.start);
        if data > sample.first {
            start = sample.rows[sample.first].end;
        }
        while header.is_some() && odd_rows::drops_units(text, &sample.rows[data..], notes)? {
            (start, data) = (sample.rows[data].end, data + 1);
        }
        if let Some(row) = sample.second_header(data.max(sample.first + 1)).filter(|_| text.options.odd_rows.is_none())
        {
            let skip = text.line(row.start) - 1;
            let advice = format!("--skip {skip} starts the table here, and --odd-rows keep reads this row as data");
            return Err(text.error(row.start, format!("this row looks like the header of another table; {advice}")));
        }

        let rows = &sample.rows[data..];
        let is_numeric = |position| evidence::column_kind(rows, position) == Some(Kind::Number);
        let width = match (header, wanted.fields) {
            (Some(header), _) if commented.is_none() && sample.is_header_short => header.cells.len() + 1,
            (Some(header), _) => rows.iter().map(Row::filled).fold(header.filled(), usize::max).min(header.cells.len()),
            (None, Some(fields)) => fields.len(),
            (None, None) => rows.first().map_or(1, |first| first.filled().max(sample.width.min(first.cells.len()))),
        };
        let mut layout = Layout {
            dialect: sample.dialect,
            start,
            header: header.map(|header| header.cells.iter().map(|cell| cell.text.to_string()).collect()),
            names: (1..=width).map(|number| number.to_string()).collect(),
            positions: (0..width).collect(),
            width,
            unused: Vec::new(),
            label: (0..width).find(|position| !is_numeric(*position)).unwrap_or(0),
            starts_with_numbers: is_numeric(0),
            has_comments: top.comment_lines(text).next().is_some(),
            advice: String::new(),
            size_line: size_line(text, &sample).filter(|_| header.is_none()),
        };
        if sample.run > sample.first + usize::from(sample.is_header_short) && !sample.is_named {
            let line = text.line(sample.rows[sample.run].start);
            layout.advice = format!("; if the table starts on line {line}, pass --skip {}", line - 1);
        }
        match header {
            Some(header) => layout.name_columns(text, header, rows, wanted, notes)?,
            None => {
                let names = wanted.fields.map_or_else(String::new, |_| format!(" as {}", listed(&wanted.names)));
                let describe = || format!("{} has no header, so its columns are taken in order{names}", text.name());
                notes.add("files", 0, describe);
            }
        }
        Ok(Some(layout))
    }

    fn name_columns(
        &mut self,
        text: &Text,
        header: &Row,
        rows: &[Row],
        wanted: &Wanted,
        notes: &mut Notes,
    ) -> Result<(), InputError> {
        let lacking = self.width.saturating_sub(header.cells.len());
        let written = std::iter::repeat_n("", lacking).chain(header.cells.iter().map(AsRef::as_ref));
        let mut names: Vec<String> = written.take(self.width).map(String::from).collect();
        let cells_at = |position: usize| rows.iter().filter_map(move |row| Some(&*row.cells.get(position)?.text));
        for (position, name) in names.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
            *name = if position == 0 { ROW_NAME.into() } else { format!("column{}", position + 1) };
            self.unused.extend(cells_at(position).all(str::is_empty).then_some(position));
        }
        let located = |(position, why)| text.cell_error(header.start, position, why);
        if wanted.fields.is_some() {
            self.unused.clear();
            self.positions =
                names::positions(&wanted.names, &names, text.options.header == Some(true)).map_err(located)?;
            let pair = |(name, position): (&&str, &usize)| match listed(&names[*position..=*position]) {
                own if names[*position] == *name => own,
                own => format!("{own} as `{name}`"),
            };
            if !self.positions.iter().map(|position| &names[*position]).eq(&wanted.names) {
                let pairs: Vec<_> = wanted.names.iter().zip(&self.positions).map(pair).collect();
                notes.add("files", 1, || format!("the columns read from {} are {}", text.name(), pairs.join(", ")));
            }
            return Ok(());
        }
        names::find_all(&wanted.names, &names).map_err(located)?;
        let numbers: Option<Vec<u64>> = cells_at(0).map(|cell| cell.parse().ok()).collect();
        let is_numbered = names[0] == ROW_NAME && self.width > 1 && !wanted.names.contains(&ROW_NAME);
        if is_numbered && header.cells[0].text != ROW_NAME && numbers.is_some_and(|all| all.is_sorted_by(|a, b| a < b))
        {
            notes.add("files", 2, || {
                format!("the first column of {} only numbers the rows, and is left out", text.name())
            });
            self.positions.remove(0);
        }
        self.positions.retain(|position| !self.unused.contains(position));
        let mut seen = HashSet::new();
        let unique = |position: &usize| match &names[*position] {
            name if seen.insert(name) => name.clone(),
            name => format!("{name}_{}", position + 1),
        };
        self.names = self.positions.iter().map(unique).collect();
        Ok(())
    }
}

fn fits(row: &Row, fields: &[Field]) -> bool {
    row.has_width(fields.len()) && row.cells.iter().zip(fields).all(|(cell, field)| cells::fits(cell, field))
}

/// How good a reading a sample is. Each field counts before the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    names: usize,
    is_named_and_even: bool,
    splits: bool,
    fitting_rows: usize,
    is_even: bool,
    /// Commas are common inside cells, and tabs are rare.
    rank: u8,
}

/// `None` if the separator is more likely part of the cells' text.
fn score(sample: &Sample, wanted: &Wanted) -> Option<Score> {
    let (separator, table, is_even) = (sample.dialect.separator, sample.table(), sample.is_even());
    let first = table.first()?;
    let splits = if sample.is_named && !sample.is_header_short { first.cells.len() > 1 } else { sample.width > 1 };
    let fitting_rows = wanted
        .fields
        .filter(|_| !sample.is_named)
        .map_or(0, |fields| table.iter().filter(|row| fits(row, fields)).count());
    let is_explained = sample.explains_other_separators();
    let is_wanted = wanted.names.len() > 1 && (sample.is_named || wanted.fields.is_some() && is_explained);
    let is_eligible = match separator {
        Separator::NONE => true,
        Separator::SPACE | Separator::BAR if is_wanted => splits,
        Separator::SPACE | Separator::BAR if wanted.fields.is_some() && !sample.is_named => false,
        Separator::SPACE => {
            let is_quoted = first.cells.iter().all(|cell| cell.is_quoted);
            splits && is_explained && (is_quoted || sample.numeric_columns() > usize::from(!is_even))
        }
        Separator::BAR => splits && is_even,
        _ => splits || first.cells.len() > 1 && wanted.fields.is_none_or(|fields| fields.len() > 1),
    };
    let rank = match separator {
        Separator::TAB => 3,
        Separator::COMMA => 1,
        Separator::NONE => 0,
        _ => 1 + u8::from(is_explained),
    };
    let names = if sample.is_named { wanted.names.len() } else { wanted.named_by(&first.cells) };
    let is_named_and_even = sample.is_named && is_even;
    let splits = separator != Separator::NONE;
    is_eligible.then_some(Score { names, is_named_and_even, splits, fitting_rows, is_even, rank })
}

fn best_sample<'a>(text: &'a Text, top: &Top, wanted: &Wanted) -> Result<Sample<'a>, InputError> {
    let sample = |separator| Sample::new(text, top, separator, wanted);
    if let Some(separator) = text.options.separator.or(top.separator) {
        return Ok(sample(separator));
    }
    let body = &text.window().as_bytes()[top.comments.end..top.end];
    let occurs = |separator: &Separator| match *separator {
        Separator::SPACE => body.contains(&b' ') || body.contains(&b'\t'),
        other => other == Separator::NONE || body.contains(&other.0),
    };
    let samples = Separator::NAMED.map(|(_, separator)| separator).into_iter().filter(occurs).map(sample);
    let mut scored: Vec<_> = samples.filter_map(|sample| Some((score(&sample, wanted)?, sample))).collect();
    scored.sort_by_key(|(score, _)| *score);
    let Some((score, best)) = scored.pop() else { return Ok(sample(Separator::NONE)) };
    let is_spaced_text = best.dialect.separator == Separator::SPACE
        && wanted.fields.is_none()
        && score.names == 0
        && best.numeric_columns() < 2
        && !best.table()[0].cells.iter().all(|cell| cell.is_quoted);
    match scored.pop() {
        Some((other, rival)) if other == score && score.is_even || is_spaced_text => {
            let (one, other) = (best.dialect.separator, rival.dialect.separator);
            let advice = format!("pass --separator {one} or --separator {other}");
            Err(text.error(best.table()[0].start, format!("these rows can be split in two ways; {advice}")))
        }
        _ => Ok(best),
    }
}

/// A Matrix Market file has its size on the line after its comments.
fn skip_matrix_size(text: &Text, top: &Top, sample: &mut Sample, notes: &mut Notes) {
    if sample.rows.len() > 1 {
        let size = sample.rows.remove(0);
        (sample.first, sample.run, sample.is_header_short) = (0, 0, false);
        sample.width = sample.rows[0].cells.len();
        notes.add("files", 3, || format!("{}: the size of the matrix is left out", text.place(size.start)));
    }
    if top.comment_lines(text).next().is_some_and(|(_, line)| line.contains("symmetric")) {
        notes.add("files", 4, || format!("{} is a symmetric matrix, and lists each pair only once", text.name()));
    }
}

/// Many graph files start with their numbers of nodes and edges, which look just like an edge.
fn size_line(text: &Text, sample: &Sample) -> Option<(usize, InputError)> {
    let (first, rest) = sample.table().split_first()?;
    let numbers = |row: &Row| row.cells.iter().map(|cell| cell.text.parse::<usize>().ok()).collect::<Vec<_>>();
    let (nodes, edges) = match numbers(first)[..] {
        [Some(nodes), Some(edges)] => (nodes, edges),
        [Some(rows), Some(columns), Some(entries)] if rows == columns => (rows, entries),
        _ => return None,
    };
    let are_nodes =
        rest.iter().flat_map(|row| numbers(row).into_iter().take(2)).all(|id| id.is_some_and(|id| id <= nodes));
    let is_settled = text.options.header.is_some() || text.options.skip.is_some();
    (sample.dialect.separator == Separator::SPACE && are_nodes && edges > 1 && !is_settled).then(|| {
        let advice = format!("--skip {} leaves it out, and --no-header reads it as data", text.line(first.start));
        (edges, text.error(first.start, format!("this row may be the numbers of nodes and edges; {advice}")))
    })
}

/// Leaves out the rows above the header, unless they could be data.
fn drop_title(text: &Text, sample: &mut Sample, wanted: &Wanted, notes: &mut Notes) -> Result<(), InputError> {
    let (above, table) = sample.rows.split_at(sample.first);
    let Some(first) = above.first() else { return Ok(()) };
    let (header, line) = (&table[0], text.line(table[0].start));
    let positions = names::find_all(&wanted.names, &header.cells).unwrap_or_default();
    let is_data = |row: &&Row| {
        let fits = |(field, at): (&Field, &Option<usize>)| at.is_some_and(|at| cells::fits(&row.cells[at], field));
        row.filled() == header.filled() && wanted.fields.unwrap_or_default().iter().zip(&positions).all(fits)
    };
    match above.iter().find(is_data).filter(|_| sample.is_named) {
        Some(_) if header.is_after_blank && header.filled() > 1 => {}
        // A list of words may have the column's own name among them.
        Some(_)
            if !header.is_after_blank
                && matches!(wanted.fields, Some([only]) if only.filter == Filter::Type(Type::String))
                && header.filled() == 1 =>
        {
            (sample.first, sample.is_named) = (0, false);
            return Ok(());
        }
        Some(row) => {
            let advice = format!("--skip {} leaves out what is above it, and --no-header reads all as data", line - 1);
            let message = format!("this row looks like data, but the header is on line {line}; {advice}");
            return Err(text.error(row.start, message));
        }
        None => {}
    }
    let place = text.place(first.start);
    notes.add("files", 5, || format!("{place}: the lines above the header, which is on line {line}, are left out"));
    Ok(())
}

/// The last comment above the table, if it is the header, as `# FromNodeId ToNodeId` and `#CHROM POS` are.
fn commented_header<'a>(
    text: &'a Text,
    top: &Top,
    sample: &Sample,
    wanted: &Wanted,
) -> Result<Option<Row<'a>>, InputError> {
    let last = top.comment_lines(text).filter(|(_, line)| line.contains(char::is_alphanumeric)).last();
    let Some((start, line)) = last.filter(|_| !sample.is_named && sample.first == 0) else { return Ok(None) };
    let bare = match &text.options.comments {
        Some(Comments::StartingWith(marker)) => line.strip_prefix(marker).unwrap_or(line),
        _ => line.trim_start_matches(MARKERS),
    };
    let mut cells = Vec::new();
    let is_sound = split::row(bare, 0, sample.dialect, &mut cells).is_ok();
    // In `#,Name`, the marker is the first column's name.
    if is_sound && cells[0].text.is_empty() {
        cells[0].text = line[..line.len() - bare.len()].into();
    }
    let row = Row::new(start, start, false, cells);
    let Some((first, below)) = sample
        .table()
        .split_first()
        .filter(|_| is_sound && row.has_width(sample.width) && row.filled() == sample.width)
    else {
        return Ok(None);
    };
    let (own, next) = (evidence::verdict(&row, sample.table()), evidence::verdict(first, below));
    let is_prose = is_prose(line) || text.options.comments.is_some();
    let is_header = match wanted.fields {
        _ if text.options.header == Some(false) => false,
        _ if wanted.are_all_in(&row.cells) => true,
        // Columns that the comment names are not taken in another order.
        Some(_) => {
            wanted
                .names
                .iter()
                .enumerate()
                .any(|(at, name)| names::positions_of(name, &row.cells).iter().any(|found| *found != at))
                && !is_prose
        }
        None if is_prose => next == Verdict::Data && row.cells.len() > 1 && row.count(Kind::Number) == 0,
        None => next != Verdict::Header && (own == Verdict::Header || text.options.header == Some(true)),
    };
    let is_data = !is_prose
        && next != Verdict::Header
        && own != Verdict::Header
        && wanted.fields.is_none_or(|fields| fits(&row, fields) && !names::is_numeric(&fields[0]));
    if !is_header && is_data {
        let advice = format!("pass --comment '{}' or --comment none", &line[..1]);
        return Err(text.error(start, format!("this line may be a comment or a row; {advice}")));
    }
    Ok(is_header.then_some(row))
}

fn has_header(text: &Text, sample: &Sample, wanted: &Wanted) -> Result<bool, InputError> {
    let (first, below) = (&sample.table()[0], &sample.table()[1..]);
    is_header(first, below, wanted, text.options.header).map_err(|why| {
        let later = sample.second_header(sample.first + 1).or(sample.rows.get(sample.run));
        let line = text.line(later.map_or(0, |row| row.start).max(first.end));
        text.error(first.start, format!("{why}; if the table starts on line {line}, pass --skip {}", line - 1))
    })
}

/// Whether a table's first row is its header. `stated` is what the user says.
pub(super) fn is_header(first: &Row, below: &[Row], wanted: &Wanted, stated: Option<bool>) -> Result<bool, String> {
    if let Some(stated) = stated {
        return Ok(stated);
    }
    if wanted.named_by(&first.cells) > 0 {
        return Ok(true);
    }
    let (verdict, shown) = (evidence::verdict(first, below), listed(&first.cells));
    let Some(fields) = wanted.fields else {
        return match verdict {
            Verdict::Header | Verdict::Data => Ok(verdict == Verdict::Header),
            _ => Err(format!("the first row, {shown}, may be a header or data; pass --header or --no-header")),
        };
    };
    let is_typed = |field: &&Field| !matches!(field.filter, Filter::Type(Type::String) | Filter::Any | Filter::Object);
    let is_doubtful = match fields.iter().any(|field| is_typed(&field)) {
        true if fits(first, fields) => {
            matches!(verdict, Verdict::Header | Verdict::Suspect) && first.count(Kind::Number) > 1
        }
        true => verdict == Verdict::Header,
        false => matches!(verdict, Verdict::Header | Verdict::Suspect),
    };
    if !is_doubtful {
        return Ok(false);
    }
    Err(format!(
        "the first row, {shown}, looks like a header, but the program declares {}; --header takes the columns below \
         it in order, and --no-header reads it as data",
        listed(&wanted.names)
    ))
}
