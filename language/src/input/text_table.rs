//! A table whose columns are known only from its header, with every cell as text.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::SpooledTempFile;

use super::cells::quoted;
use super::decimals::{self, Survey};
use super::names::{self, Wanted};
use super::notes::Notes;
use super::sink::{self, Place, Sink};
use super::source::Source;
use super::split::Cell;
use super::text::Text;
use super::{Decimal, InputError, Separator, TableOptions, json};

/// Rows beyond this many bytes wait in a temporary file.
const KEPT_IN_MEMORY: usize = 1 << 20;
/// Every row is as wide as the table, so JSON rows that each bring new keys would take quadratic time.
const MAX_KEYS: usize = 10_000;

/// A table that has been checked to its end. Its rows wait in a temporary file, so they take little memory and stay the
/// same whatever happens to the source.
pub struct TextTable {
    columns: Vec<String>,
    notes: Vec<String>,
    parts: Arc<[Part]>,
    spool: Arc<Mutex<SpooledTempFile>>,
}

/// The rows of one file.
struct Part {
    /// The number of the first row after them.
    end: usize,
    /// The columns whose numbers are rewritten, which is known only at the end of the file, and their decimal mark.
    rewritten: Vec<usize>,
    mark: Decimal,
}

impl TextTable {
    /// `wanted` has the names by which the caller will ask for columns. They help to tell which row is the header.
    pub fn open(source: &str, options: &TableOptions, wanted: &[String]) -> Result<Self, InputError> {
        let mut names: Vec<_> = wanted.iter().map(String::as_str).collect();
        // A small number is more likely a position than a name.
        names.retain(|name| !name.is_empty() && name.parse::<u8>().is_err());
        names.sort_unstable();
        names.dedup();
        let mut writer = Writer::new();
        let wanted = Wanted { names, fields: None };
        let mut notes = sink::fill(&mut writer, &mut Source::find(source, options)?, &wanted)?;
        if writer.columns.is_empty() {
            return Err(InputError::new(format!("{source}: there is no table here: no header, and no rows")));
        }
        notes.insert(0, format!("the columns of {source} are {}", names::listed(&writer.columns)));
        let spool = writer.spool.into_inner().map_err(|error| InputError::new(unspooled(error.into_error())))?;
        Ok(Self { columns: writer.columns, notes, parts: writer.parts.into(), spool: Arc::new(Mutex::new(spool)) })
    }

    /// No name is empty or repeated. Without a header, they are `1`, `2` and so on.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// For the user: the columns that were found, the lines that were left out and the cells that were changed.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn len(&self) -> usize {
        self.parts.last().map_or(0, |part| part.end)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn rows(&self) -> TextRows {
        let spool = BufReader::with_capacity(64 << 10, Cursor { spool: self.spool.clone(), offset: 0 });
        TextRows { spool, width: self.columns.len(), parts: self.parts.clone(), part: 0, row: 0 }
    }
}

fn unspooled(cause: io::Error) -> String {
    format!("cannot keep the rows in {}: {cause}", std::env::temp_dir().display())
}

/// One reader's place in the spool.
struct Cursor {
    spool: Arc<Mutex<SpooledTempFile>>,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut spool = self.spool.lock().unwrap_or_else(PoisonError::into_inner);
        spool.seek(SeekFrom::Start(self.offset))?;
        spool.read(buffer).inspect(|count| self.offset += *count as u64)
    }
}

/// The rows of a [`TextTable`], each with a cell for every column.
pub struct TextRows {
    spool: BufReader<Cursor>,
    width: usize,
    parts: Arc<[Part]>,
    part: usize,
    row: usize,
}

impl TextRows {
    fn read_number(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.spool.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes) as usize)
    }

    /// A row is spooled as the number of its cells, and then each cell's length and text.
    fn read_row(&mut self) -> io::Result<Vec<String>> {
        let mut cells = Vec::with_capacity(self.width);
        for _ in 0..self.read_number()? {
            let mut bytes = vec![0; self.read_number()?];
            self.spool.read_exact(&mut bytes)?;
            cells.push(String::from_utf8(bytes).map_err(io::Error::other)?);
        }
        cells.resize(self.width, String::new());
        let Part { rewritten, mark, .. } = &self.parts[self.part];
        for &column in rewritten {
            if let Some(number) = decimals::with_point(&cells[column], *mark) {
                cells[column] = number;
            }
        }
        Ok(cells)
    }
}

impl Iterator for TextRows {
    type Item = Result<Vec<String>, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.parts.get(self.part)?.end == self.row {
            self.part += 1;
        }
        self.row += 1;
        Some(self.read_row().map_err(|cause| InputError::new(unspooled(cause))))
    }
}

struct Writer {
    spool: BufWriter<SpooledTempFile>,
    columns: Vec<String>,
    numbers: HashMap<String, usize>,
    parts: Vec<Part>,
    notes: Notes,
    /// The row that is being read, with a cell for each of the table's columns.
    row: Vec<String>,
    file: OpenFile,
}

/// What is known of the file that is being read. Its columns are numbered in its own order.
#[derive(Default)]
struct OpenFile {
    separator: Option<Separator>,
    mark: Option<Decimal>,
    /// For each column, its number in the table.
    columns: Vec<usize>,
    surveys: Vec<Survey>,
    sums: Vec<f64>,
    rows: usize,
}

impl Writer {
    fn new() -> Self {
        let spool = BufWriter::with_capacity(64 << 10, SpooledTempFile::new(KEPT_IN_MEMORY));
        let (columns, numbers, parts, notes, row, file) = Default::default();
        Self { spool, columns, numbers, parts, notes, row, file }
    }

    fn write_row(&mut self) -> io::Result<()> {
        self.spool.write_all(&(self.row.len() as u32).to_le_bytes())?;
        for cell in &mut self.row {
            self.spool.write_all(&(cell.len() as u32).to_le_bytes())?;
            self.spool.write_all(cell.as_bytes())?;
            cell.clear();
        }
        Ok(())
    }
}

impl Sink for Writer {
    fn begin_file(&mut self, text: &Text, separator: Option<Separator>) {
        self.file = OpenFile { separator, mark: text.options.decimal, ..OpenFile::default() };
    }

    fn name_columns(&mut self, names: &[String], are_keys: bool) -> Result<(), String> {
        let known = self.columns.len();
        let mut columns = Vec::with_capacity(names.len());
        for name in names {
            // Another file may spell a name in another way, unless this one has both spellings.
            let alike =
                || names::column_named(name, &self.columns[..known]).filter(|at| !names.contains(&self.columns[*at]));
            let number = self.numbers.get(name).copied().or_else(alike).filter(|number| !columns.contains(number));
            columns.push(match number {
                Some(number) => number,
                None if self.numbers.contains_key(name) => return Err(format!("two columns are called `{name}`")),
                None => {
                    self.numbers.insert(name.clone(), self.columns.len());
                    self.columns.push(name.clone());
                    self.columns.len() - 1
                }
            });
        }
        let is_late = known > 0 && self.columns.len() > known;
        if are_keys && is_late && self.columns.len() > MAX_KEYS {
            return Err(format!("the rows may have at most {MAX_KEYS} different keys"));
        }
        if !are_keys && known > 0 && (is_late || columns.len() < known) {
            let (own, first) = (names::listed(names), names::listed(&self.columns[..known]));
            return Err(format!("this file has the columns {own}, but the files before it have {first}"));
        }
        if is_late || columns.len() < known {
            self.notes.add("times", 0, || "some rows lack a key that others have, and their cells there are empty");
        }
        self.row.resize(self.columns.len(), String::new());
        self.file.surveys.resize_with(names.len(), Survey::default);
        self.file.sums.resize(names.len(), 0.0);
        self.file.columns = columns;
        Ok(())
    }

    fn push(&mut self, column: usize, cell: &Cell, place: Place) -> Result<(), String> {
        self.file.sums[column] += self.file.surveys[column].see(&cell.text, self.file.mark, place).unwrap_or(0.0);
        self.row[self.file.columns[column]].push_str(&cell.text);
        Ok(())
    }

    fn push_json(&mut self, column: usize, raw: Option<&str>, _: Place) -> Result<(), String> {
        self.row[self.file.columns[column]].push_str(&json::cell(raw.unwrap_or("null"))?.text);
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), String> {
        self.file.rows += 1;
        self.write_row().map_err(unspooled)
    }

    fn rows(&self) -> usize {
        self.file.rows
    }

    fn sums(&mut self) -> Vec<f64> {
        self.file.sums.clone()
    }

    fn held_bytes(&self) -> u64 {
        0
    }

    fn end_file(&mut self, _: &Text) -> Result<(), InputError> {
        let OpenFile { separator, mark, columns, surveys, rows, .. } = std::mem::take(&mut self.file);
        let mark = match (separator, mark) {
            (Some(separator), None) => decimals::settle(&surveys, separator)?,
            (_, mark) => mark.unwrap_or(Decimal::Keep),
        };
        let mut rewritten = Vec::new();
        for (survey, column) in surveys.iter().zip(columns).filter(|(survey, _)| survey.is_affected()) {
            if let Some((place, text)) = &survey.first
                && let Some(number) = decimals::with_point(text, mark)
            {
                let (name, text) = (&self.columns[column], quoted(text));
                let describe = || format!("{place}: in column `{name}`, {text} was changed to {number}");
                self.notes.add_many("cells", column, survey.count, describe);
                rewritten.push(column);
            }
        }
        self.parts.push(Part { end: self.parts.last().map_or(0, |part| part.end) + rows, rewritten, mark });
        Ok(())
    }

    fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }
}
