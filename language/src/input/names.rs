//! The names of columns: which are asked for, and where a header has them.

use super::cells;
use crate::ir::{Field, Filter};
use crate::value::Type;

/// The name of a first column that has none in the header, where R and pandas put the names of rows.
pub const ROW_NAME: &str = "row_name";
const NAMES_SHOWN: usize = 20;

/// The columns that the reader's caller is after.
pub(super) struct Wanted<'a> {
    pub names: Vec<&'a str>,
    /// What a program declares. Without this, every column is read as text and the names are only hints.
    pub fields: Option<&'a [Field]>,
}

impl<'a> Wanted<'a> {
    pub fn declared(fields: &'a [Field]) -> Self {
        Self { names: fields.iter().map(|field| field.name.as_str()).collect(), fields: Some(fields) }
    }

    /// How many of the names a row has. A row with a number in a numeric column has all or none.
    pub fn named_by(&self, row: &[impl AsRef<str>]) -> usize {
        let is_named = |name: &str| name == ROW_NAME || row.iter().any(|cell| closeness(cell.as_ref(), name).is_some());
        let count = self.names.iter().filter(|name| is_named(name)).count();
        let mut typed = self.fields.unwrap_or_default().iter().zip(row);
        let has_number = || typed.any(|(field, cell)| is_numeric(field) && cells::any_number(cell.as_ref()).is_some());
        let is_unproven = count == 1 && self.names.contains(&ROW_NAME) && !row.iter().any(|c| c.as_ref() == ROW_NAME);
        if is_unproven || count > 0 && count < self.names.len() && { has_number }() { 0 } else { count }
    }

    pub fn are_all_in(&self, row: &[impl AsRef<str>]) -> bool {
        !self.names.is_empty() && self.named_by(row) == self.names.len()
    }
}

pub(super) fn is_numeric(field: &Field) -> bool {
    matches!(field.filter, Filter::Number | Filter::Type(Type::Int | Type::Float))
}

/// How well a header's cell spells a name, 0 being best: exactly; but for letter case, spaces and punctuation; or
/// also without a unit in brackets.
fn closeness(cell: &str, name: &str) -> Option<u8> {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        // A separator counts, so that a row which was not split does not pass for one name.
        text.chars().filter(|c| c.is_alphanumeric() || matches!(c, ',' | ';' | '|' | '\t')).flat_map(char::to_lowercase)
    }
    let is_alike = |cell| letters(name).next().is_some() && letters(cell).eq(letters(name));
    let without_unit =
        || cell.strip_suffix([')', ']'])?.split_once(['(', '[']).filter(|(_, unit)| !unit.contains(['(', '[']));
    match () {
        _ if cell == name => Some(0),
        // `1.5` does not spell `15`.
        _ if !name.contains(char::is_alphabetic) => None,
        _ if is_alike(cell) => Some(1),
        _ => without_unit().filter(|(before, _)| is_alike(before)).map(|_| 2),
    }
}

/// The positions of the cells that spell `name` best.
pub(super) fn positions_of(name: &str, header: &[impl AsRef<str>]) -> Vec<usize> {
    let ranks: Vec<_> = header.iter().map(|cell| closeness(cell.as_ref(), name)).collect();
    let best = ranks.iter().flatten().min();
    (0..header.len()).filter(|at| best.is_some() && ranks[*at].as_ref() == best).collect()
}

/// The one column that `name` stands for, as `solar_r` does for `Solar.R`.
pub fn column_named(name: &str, columns: &[String]) -> Option<usize> {
    if let [only] = positions_of(name, columns)[..] { Some(only) } else { None }
}

/// Where each name is in a header, if it is there. The error has a position in the row, and a message.
pub(super) fn find_all(names: &[&str], header: &[impl AsRef<str>]) -> Result<Vec<Option<usize>>, (usize, String)> {
    let find = |name: &&str| match positions_of(name, header)[..] {
        [_, second, ..] => Err((second, format!("two columns are called `{name}`; rename one"))),
        ref found => Ok(found.first().copied()),
    };
    names.iter().map(find).collect()
}

/// Where each of the declared `names` is in a header. With `in_order`, those that it lacks take the columns that are
/// left over, if there are just as many.
pub(super) fn positions(
    names: &[&str],
    header: &[impl AsRef<str>],
    in_order: bool,
) -> Result<Vec<usize>, (usize, String)> {
    let found = find_all(names, header)?;
    let Some(absent) = found.iter().position(Option::is_none) else { return Ok(found.into_iter().flatten().collect()) };
    let mut spare: Vec<_> = (0..header.len()).filter(|at| !found.contains(&Some(*at))).collect();
    if header.len() == names.len() + 1 {
        spare.retain(|at| header[*at].as_ref() != ROW_NAME);
    }
    let could_go_in_order = spare.len() == found.iter().filter(|position| position.is_none()).count();
    if in_order && could_go_in_order {
        let mut spare = spare.into_iter();
        return Ok(found.into_iter().filter_map(|position| position.or_else(|| spare.next())).collect());
    }
    let advice = if could_go_in_order { ", or pass --header to take the columns in order" } else { "" };
    Err((absent, format!("{}{advice}", no_such_column(names[absent], header))))
}

pub(super) fn no_such_column(name: &str, header: &[impl AsRef<str>]) -> String {
    format!("there is no column `{name}` among {}; rename it in the file or in the program", listed(header))
}

pub(super) fn listed(names: &[impl AsRef<str>]) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(|name| {
        let name = name.as_ref();
        format!("`{}`", name[..name.floor_char_boundary(60)].replace(char::is_control, " "))
    });
    let shown = shown.collect::<Vec<_>>().join(", ");
    if names.len() > NAMES_SHOWN { format!("{shown} and {} more", names.len() - NAMES_SHOWN) } else { shown }
}
