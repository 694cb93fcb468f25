//! Whether a row is a header, judged by how its cells compare with those below.

use super::cells;
use super::split::{Cell, filled};

/// A row is compared with this many below it.
const ROWS_COMPARED: usize = 30;

/// Words that often end a column's name, and seldom are a value.
const HEADINGS: &str = "accession address age alpha amount args argument arguments author barcode batch beta category \
    city class code col colour color column command comment condition config count country dataset date day \
    description destination dir directory dose dst email experiment fasta fastq field file filename folder format from \
    gender gene genotype group host id identifier index input item key kind label lane language level link location \
    method mode model month name note number option organism output param parameter path patient plate price product \
    prompt query reads reference region replicate run sample score seed sentence sequence sex site size source \
    species src state station status strain subject tag target task term text time tissue title to token town \
    treatment type unit uri url user username value var variable version weight well word year";

/// What a cell looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Missing,
    Number,
    /// Starts like a number: a date, a time, or an amount with its unit.
    Figure,
    Bool,
    Path,
    /// Has a digit after a letter, as `S101` does.
    Code,
    Word,
}

impl Kind {
    pub fn of(text: &str) -> Self {
        let has_extension = || {
            text.rsplit_once('.').is_some_and(|(_, end)| {
                (1..=5).contains(&end.len()) && end.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
            })
        };
        match () {
            // A comment among the rows says nothing of their first column.
            _ if cells::is_missing_number(text) || text == "#" || text.starts_with("# ") => Self::Missing,
            _ if cells::any_number(text).is_some() => Self::Number,
            _ if text.trim_start_matches(['-', '$', '€', '£', '<', '>']).starts_with(|c: char| c.is_ascii_digit()) => {
                Self::Figure
            }
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Self::Bool,
            _ if text.contains(['/', '\\']) || has_extension() => Self::Path,
            _ if text.bytes().any(|byte| byte.is_ascii_digit()) => Self::Code,
            _ => Self::Word,
        }
    }
}

/// A row near the top of a file.
pub(super) struct Row<'a> {
    pub start: usize,
    pub end: usize,
    pub is_after_blank: bool,
    pub cells: Vec<Cell<'a>>,
    pub kinds: Vec<Kind>,
}

impl<'a> Row<'a> {
    pub fn new(start: usize, end: usize, is_after_blank: bool, cells: Vec<Cell<'a>>) -> Self {
        Self { start, end, is_after_blank, kinds: cells.iter().map(|cell| Kind::of(&cell.text)).collect(), cells }
    }

    pub fn filled(&self) -> usize {
        filled(&self.cells)
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.kinds.iter().filter(|other| **other == kind).count()
    }

    /// Whether the row has `width` cells, and perhaps empty ones after them.
    pub fn has_width(&self, width: usize) -> bool {
        self.cells.len() >= width && self.filled() <= width
    }
}

/// The cells at one position of the first rows, without the missing ones.
fn column<'r>(rows: &'r [Row], position: usize) -> impl Iterator<Item = (&'r str, Kind)> + Clone {
    let cells = rows.iter().take(ROWS_COMPARED).filter(move |row| position < row.cells.len());
    cells.map(move |row| (&*row.cells[position].text, row.kinds[position])).filter(|(_, kind)| *kind != Kind::Missing)
}

/// The kind that three in four of a column's cells have, if any.
pub(super) fn column_kind(rows: &[Row], position: usize) -> Option<Kind> {
    let mut counts = [0; Kind::Word as usize + 1];
    column(rows, position).for_each(|(_, kind)| counts[kind as usize] += 1);
    let total: usize = counts.iter().sum();
    let kinds = column(rows, position).map(|(_, kind)| kind);
    // The first row may hold units.
    if total > 2 && kinds.clone().skip(1).all(|kind| kind == Kind::Number) {
        return Some(Kind::Number);
    }
    { kinds }.find(|kind| 4 * counts[*kind as usize] >= 3 * total)
}

/// Whether a text ends with a word such as `name` or `id`, as `Sample ID`, `file_name` and `FromNodeId` do.
pub(super) fn is_heading(text: &str) -> bool {
    let mut last = text.rsplit([' ', '_', '.']).next().unwrap_or(text);
    if text.len() > 30 || text.matches(' ').count() > 2 || text.contains(['/', '\\']) {
        return false;
    }
    if let Some(hump) = last.rfind(|c: char| c.is_ascii_uppercase()).filter(|_| last.contains(char::is_lowercase)) {
        last = &last[hump..];
    }
    let singular = last.strip_suffix(['s', 'S']).unwrap_or(last);
    HEADINGS.split(' ').any(|word| word.eq_ignore_ascii_case(last) || word.eq_ignore_ascii_case(singular))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Header,
    /// Somewhat unlike the rows below, but not enough to leave it out of the data.
    Suspect,
    Unknown,
    Data,
}

/// How many of a row's cells speak for each reading.
#[derive(Default)]
pub(super) struct Evidence {
    /// Words above numbers, dates, Bools or paths.
    pub contrasts: usize,
    pub headings: usize,
    /// Texts that lack what all those below have, such as a digit or a capital.
    hints: usize,
    /// Texts, dates and paths like those below.
    likenesses: usize,
    /// Numbers above numbers.
    numbers: usize,
    /// Whether those numbers are years, or pandas' `0,1,2`, and the ones below are not.
    are_labels: bool,
    /// Whether they rise from left to right, and none is as long as the numbers below it.
    may_be_labels: bool,
    has_nameless_first: bool,
}

impl Evidence {
    pub fn of(row: &Row, below: &[Row]) -> Self {
        let mut evidence = Self::default();
        let mut numbers = Vec::new();
        for (position, (cell, &kind)) in row.cells.iter().zip(&row.kinds).enumerate() {
            let (text, mut others) = (&*cell.text, column(below, position).map(|(other, _)| other));
            match (kind, column_kind(below, position)) {
                (Kind::Missing, _) => continue,
                (Kind::Number, None | Some(Kind::Number)) => numbers.push((position, text)),
                (_, Some(Kind::Number)) | (Kind::Word, Some(Kind::Figure | Kind::Bool)) => evidence.contrasts += 1,
                (Kind::Code, Some(Kind::Bool)) => evidence.contrasts += 1,
                // `Makefile` may well be the first of a list of files.
                (Kind::Word | Kind::Code, Some(Kind::Path)) if row.cells.len() > 1 => evidence.contrasts += 1,
                (Kind::Number | Kind::Figure | Kind::Bool, _) | (Kind::Path, Some(Kind::Path)) => {
                    evidence.likenesses += 1
                }
                _ if others.clone().any(|other| other == text) && !is_heading(text) => evidence.likenesses += 1,
                (Kind::Code, _) if others.any(|other| without_digits(other).eq(without_digits(text))) => {
                    evidence.likenesses += 1;
                }
                _ => {
                    let others = column(below, position).map(|(other, _)| other);
                    evidence.hints += usize::from(stands_out(text, others, row.cells.len() > 1));
                }
            }
            evidence.headings +=
                usize::from(is_heading(text) && column(below, position).all(|(other, _)| other != text));
        }
        evidence.weigh_numbers(&numbers, below);
        evidence.has_nameless_first = row.cells.len() > 1
            && row.cells[0].text.is_empty()
            && row.cells[1..].iter().all(|cell| !cell.text.is_empty())
            && !below.is_empty()
            && below.iter().all(|row| !row.cells[0].text.is_empty());
        evidence
    }

    fn weigh_numbers(&mut self, numbers: &[(usize, &str)], below: &[Row]) {
        let year = |text: &str| text.parse::<u16>().is_ok_and(|year| (1800..2200).contains(&year));
        let none_below = |test: &dyn Fn(&str, &str) -> bool| {
            numbers.iter().all(|(position, text)| !column(below, *position).any(|(other, _)| test(text, other)))
        };
        let rise = numbers.is_sorted_by(|a, b| cells::any_number(a.1) < cells::any_number(b.1));
        let are_years = rise && numbers.iter().all(|(_, text)| year(text)) && none_below(&|_, other| year(other));
        let count_up = numbers.iter().enumerate().all(|(index, (_, text))| text.parse() == Ok(index));
        let is_index = |other: &Row| other.cells[0].text.parse::<usize>().is_ok();
        let are_positions = count_up
            && (numbers.first().is_some_and(|(position, _)| *position == 1)
                && below.first().is_some_and(|first| first.cells[0].text == "0")
                && below.iter().all(is_index)
                || numbers.len() > 1 && below.len() > 1 && none_below(&|_, other| cells::is_whole(other)));
        self.numbers = numbers.len();
        self.are_labels = !below.is_empty() && (numbers.len() > 1 && are_years || !numbers.is_empty() && are_positions);
        self.may_be_labels = rise && none_below(&|text, other| text.len() == other.len());
    }

    /// `has_words` tells whether the row has anything but numbers.
    fn verdict(&self, has_words: bool) -> Verdict {
        let (words, alike) = (self.contrasts + self.headings, self.likenesses + self.numbers);
        match () {
            _ if alike == 0 && (words > 0 || self.hints > 1 || self.has_nameless_first) => Verdict::Header,
            _ if alike == 0 && self.hints > 0 => Verdict::Suspect,
            _ if alike == 0 => Verdict::Unknown,
            _ if self.are_labels
                && self.likenesses == 0
                && (words > 0 || self.has_nameless_first || !has_words && self.numbers > 2) =>
            {
                Verdict::Header
            }
            _ if self.are_labels => Verdict::Suspect,
            _ if self.likenesses == 0 && self.may_be_labels && words > 0 => Verdict::Header,
            _ if self.contrasts > 0 && words > alike.min(2) => Verdict::Header,
            _ if words > 0 || self.has_nameless_first => Verdict::Unknown,
            _ => Verdict::Data,
        }
    }
}

pub(super) fn verdict(row: &Row, below: &[Row]) -> Verdict {
    Evidence::of(row, below).verdict(row.count(Kind::Number) < row.cells.len())
}

fn without_digits(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| !c.is_ascii_digit())
}

/// Whether a text lacks something that all of several others have.
fn stands_out<'t>(text: &str, others: impl Iterator<Item = &'t str> + Clone, has_neighbours: bool) -> bool {
    let features: [fn(&str) -> bool; 7] = [
        |text| text.contains(|c: char| c.is_ascii_digit()),
        |text| text.starts_with(char::is_uppercase),
        |text| text.starts_with(char::is_lowercase),
        |text| !text.contains(char::is_lowercase),
        |text| text.contains(['.', '/', '@']),
        // These two set `node1` and `x` apart, but sorted lists of words start so too.
        |text| !text.contains(|c: char| c.is_ascii_digit()),
        |text| text.chars().nth(1).is_some(),
    ];
    let features = &features[..if has_neighbours { 7 } else { 5 }];
    others.clone().nth(1).is_some() && features.iter().any(|has| !has(text) && others.clone().all(has))
}
