//! Numbers with commas in them. A comma marks decimals only if the user says so, or if the file leaves no doubt.

use super::cells::{self, may_group_thousands, quoted};
use super::sink::Place;
use super::{Decimal, InputError, Separator};

/// A number whose decimals follow `mark` and whose thousands may be grouped, with a decimal point and no grouping.
pub(super) fn with_point(text: &str, mark: Decimal) -> Option<String> {
    let (decimal, grouping) = match mark {
        Decimal::Point => ('.', ','),
        Decimal::Comma => (',', '.'),
        Decimal::Keep => return None,
    };
    let unsigned = text.strip_prefix(['-', '+', '−']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit()) || !unsigned.ends_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let is_grouping = |c: char| c == grouping || matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’');
    let (whole, fraction) = unsigned.split_once(decimal).unwrap_or((unsigned, ""));
    if let Some((first, rest)) = whole.split_once(is_grouping) {
        let is_group = |group: &str| group.len() == 3 && cells::is_whole(group);
        if first.len() > 3 || first.starts_with('0') || !rest.split(is_grouping).all(is_group) {
            return None;
        }
    }
    let number = text.replace(is_grouping, "").replace(decimal, ".");
    (!fraction.contains(is_grouping) && cells::float(&number).is_some()).then_some(number)
}

/// What to say of a cell that is no number as it stands, but would be one if the user named its marks.
pub(super) fn advice(text: &str) -> Option<String> {
    let reading = |mark, name| Some(format!("--decimal {name} reads it as {}", with_point(text, mark)?));
    let readings: Vec<_> =
        [reading(Decimal::Point, "point"), reading(Decimal::Comma, "comma")].into_iter().flatten().collect();
    (!readings.is_empty()).then(|| readings.join(", and "))
}

/// The number `2,5`, but not `1.250,5`, as it is written with a point.
fn with_one_comma(text: &str) -> Option<String> {
    Some(text.replace(',', ".")).filter(|number| text.contains(',') && cells::float(number).is_some())
}

/// What the numeric columns of one file have shown of its decimal mark, where the user has not named it.
#[derive(Default)]
pub(super) struct Marks {
    has_point: bool,
    has_comma: bool,
    /// The refusal of the first number such as `1,234`, which stands unless a sure decimal comma turns up.
    doubt: Option<InputError>,
    is_sure: bool,
}

impl Marks {
    /// Takes note of a number that was read as it stands.
    #[inline]
    pub fn see(&mut self, text: &str) -> Result<(), String> {
        self.has_point = self.has_point || text.contains('.');
        if self.has_point && self.has_comma { Err(mixed(text)) } else { Ok(()) }
    }

    /// Rewrites a number that has a decimal comma, if this is one.
    pub fn rewrite(&mut self, text: &str, place: Place) -> Result<Option<String>, String> {
        let Some(number) = with_one_comma(text) else { return Ok(None) };
        self.has_comma = true;
        if may_group_thousands(text, ',') {
            self.doubt.get_or_insert_with(|| {
                let (text, advice) = (quoted(text), advice(text).unwrap_or_default());
                InputError::new(format!("{}: the comma in {text} may mark decimals or thousands; {advice}", place()))
            });
        } else {
            self.is_sure = true;
        }
        self.see(text).map(|()| Some(number))
    }

    pub fn finish(self) -> Result<(), InputError> {
        self.doubt.filter(|_| !self.is_sure).map_or(Ok(()), Err)
    }
}

#[cold]
fn mixed(text: &str) -> String {
    let advice = "--decimal point or --decimal comma says which marks decimals, and the other then groups thousands";
    format!("with {}, some numbers have a comma and some a point; {advice}", quoted(text))
}

/// What one file has shown of a column that has no declared type.
#[derive(Default)]
pub(super) struct Survey {
    has_words: bool,
    has_point: bool,
    has_sure_comma: bool,
    /// Whether some number has marks between its thousands.
    is_grouped: bool,
    /// How many cells would be rewritten, and the place and the text of the first.
    pub count: u64,
    pub first: Option<(String, String)>,
}

impl Survey {
    /// Takes note of a cell, and gives its value if it may be a number.
    pub fn see(&mut self, text: &str, mark: Option<Decimal>, place: Place) -> Option<f64> {
        if self.has_words || cells::is_missing_number(text) {
            return None;
        }
        let plain = cells::float(text);
        let rewritten = match mark {
            Some(mark) => with_point(text, mark).filter(|number| number != text),
            None if plain.is_some() || !text.contains(',') => None,
            None => with_one_comma(text).or_else(|| {
                self.is_grouped = true;
                with_point(text, Decimal::Point).or_else(|| with_point(text, Decimal::Comma))
            }),
        };
        let Some(rewritten) = rewritten else {
            self.has_words = plain.is_none() && cells::any_number(text).is_none();
            self.has_point = self.has_point || text.contains('.');
            return plain;
        };
        self.count += 1;
        self.has_sure_comma = self.has_sure_comma || !may_group_thousands(text, ',');
        self.first.get_or_insert_with(|| (place(), text.into()));
        cells::float(&rewritten)
    }

    /// Whether the column is nothing but numbers, some of which a program would not read as they stand.
    pub fn is_affected(&self) -> bool {
        !self.has_words && self.first.is_some()
    }
}

/// The mark by which to rewrite the affected columns of a file. A tool would read `2,5` as 2 in silence, but `64,32`
/// may just as well be a list, so the comma is taken for a decimal mark only beside semicolons.
pub(super) fn settle(surveys: &[Survey], separator: Separator) -> Result<Decimal, InputError> {
    let numeric = || surveys.iter().filter(|survey| !survey.has_words);
    let affected = || surveys.iter().filter(|survey| survey.is_affected());
    let Some((place, text)) = affected().find_map(|survey| survey.first.as_ref()) else { return Ok(Decimal::Keep) };
    let (has_point, is_grouped) =
        (numeric().any(|survey| survey.has_point), affected().any(|survey| survey.is_grouped));
    let are_lists = has_point && affected().all(|survey| survey.has_sure_comma && !survey.has_point);
    match separator {
        Separator::SEMICOLON if !has_point && !is_grouped && affected().any(|survey| survey.has_sure_comma) => {
            Ok(Decimal::Comma)
        }
        Separator::COMMA | Separator::TAB | Separator::SPACE if are_lists && !is_grouped => Ok(Decimal::Keep),
        _ => Err(InputError::new(format!(
            "{place}: the comma in {} may mark decimals or thousands, or be part of a text; {}, and --decimal keep \
             leaves every cell as it is",
            quoted(text),
            advice(text).unwrap_or_else(|| "--decimal comma rewrites such numbers".into())
        ))),
    }
}
