//! The options that say how a table is written, for `map` and for a program's inputs.

use std::str::FromStr;

use clap::Args;
use language::input::{Comments, Decimal, Encoding, OddRows, Quotes, Separator, TableOptions};

use crate::cli::problem::{Problem, Result};

const HEADING: &str = "Tables that leave doubt (NAME picks one input of several)";

/// An option's value, for the input that it names or else for all.
#[derive(Clone)]
struct Scoped<T> {
    input: Option<String>,
    value: T,
}

impl<T: FromStr> FromStr for Scoped<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let (input, value) = match text.split_once('=').filter(|(name, _)| is_name(name)) {
            Some((name, value)) => (Some(name.into()), value),
            None => (None, text),
        };
        Ok(Self { input, value: value.parse()? })
    }
}

#[derive(Args, Clone, Default)]
pub struct TableArgs {
    /// The first row names the columns; where those are not the declared names, columns are taken in order
    #[arg(long, help_heading = HEADING, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    header: Vec<String>,
    /// The first row is data
    #[arg(long, help_heading = HEADING, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    no_header: Vec<String>,
    /// What stands between cells: comma, tab, semicolon, bar, space, none, or a character
    #[arg(long, help_heading = HEADING, value_name = "[NAME=]WHAT")]
    separator: Vec<Scoped<Separator>>,
    /// The table starts after this many lines
    #[arg(long, help_heading = HEADING, value_name = "[NAME=]N")]
    skip: Vec<Scoped<usize>>,
    /// What a line of comment starts with, or none
    #[arg(long, help_heading = HEADING, value_name = "[NAME=]TEXT")]
    comment: Vec<Scoped<Comments>>,
    /// How a quote is written inside quotes: doubled or backslash; with none, quotes are just text
    #[arg(long, help_heading = HEADING, value_name = "[NAME=]HOW")]
    quotes: Vec<Scoped<Quotes>>,
    /// The decimal mark, point or comma, while the other groups thousands; keep changes no cell
    #[arg(long, help_heading = HEADING, value_name = "[NAME=]MARK")]
    decimal: Vec<Scoped<Decimal>>,
    /// Whether to drop or keep the rows that look like units, totals or footnotes
    #[arg(long, help_heading = HEADING, value_name = "[NAME=]CHOICE")]
    odd_rows: Vec<Scoped<OddRows>>,
    /// The encoding of a file that is not UTF-8, such as windows-1252
    #[arg(long, help_heading = HEADING, value_name = "[NAME=]LABEL")]
    encoding: Vec<Scoped<Encoding>>,
}

/// Picks the values of options for one input.
struct Picker<'a> {
    input: &'a str,
    all: &'a [&'a str],
}

impl Picker<'_> {
    /// A value that names the input beats one for all.
    fn pick<T: Clone + PartialEq>(&self, option: &str, given: &[Scoped<T>]) -> Result<Option<T>> {
        if let Some(name) = given.iter().filter_map(|one| one.input.as_deref()).find(|name| !self.all.contains(name)) {
            return Err(Problem::wrong(format!("{option}: there is no table called `{name}`")));
        }
        let among = |input| given.iter().filter(|one| one.input.as_deref() == input).map(|one| &one.value).collect();
        let own: Vec<_> = among(Some(self.input));
        let values = if own.is_empty() { among(None) } else { own };
        if values.iter().any(|value| *value != values[0]) {
            return Err(Problem::wrong(format!("{option} is given twice, in ways that disagree")));
        }
        Ok(values.first().copied().cloned())
    }
}

impl TableArgs {
    /// For a command that reads just one table.
    pub fn options(&self) -> Result<TableOptions> {
        self.options_of("", &[])
    }

    /// For one `input` of a program. `all` has the names of those that are tables.
    pub fn options_of(&self, input: &str, all: &[&str]) -> Result<TableOptions> {
        let picker = Picker { input, all };
        let stated = [(&self.header, true), (&self.no_header, false)].into_iter().flat_map(|(names, value)| {
            names.iter().map(move |name| Scoped { input: Some(name.clone()).filter(|name| !name.is_empty()), value })
        });
        Ok(TableOptions {
            header: picker.pick("--header or --no-header", &stated.collect::<Vec<_>>())?,
            separator: picker.pick("--separator", &self.separator)?,
            skip: picker.pick("--skip", &self.skip)?,
            comments: picker.pick("--comment", &self.comment)?,
            quotes: picker.pick("--quotes", &self.quotes)?,
            decimal: picker.pick("--decimal", &self.decimal)?,
            odd_rows: picker.pick("--odd-rows", &self.odd_rows)?,
            encoding: picker.pick("--encoding", &self.encoding)?,
            ..TableOptions::default()
        })
    }
}
