//! The text of one cell as a value. An error says what is wrong, and its caller says where.

use crate::ir::Filter;
use crate::ops::brief;
use crate::syntax::is_symbol;
use crate::value::{Type, Value};

fn quoted(text: &str) -> String {
    brief(&Value::string(text)).replace(char::is_control, "\u{fffd}")
}

#[cold]
pub(super) fn misfit(text: &str, wanted: &str) -> String {
    let has_digit = text.contains(|c: char| c.is_ascii_digit());
    match text {
        "" => format!("the cell is empty, but should be {wanted}"),
        _ if has_digit && (wanted == "an Int" || wanted == "a number") => {
            format!(
                "{} is not {wanted}; write plain digits, with no unit and nothing between the thousands",
                quoted(text)
            )
        }
        _ => format!("{} is not {wanted}", quoted(text)),
    }
}

#[inline]
pub(super) fn int(text: &str) -> Result<i64, String> {
    text.parse().or_else(|_| unusual_int(text))
}

/// Reads `12.0` and `1e6`, but not `12.000`, which may be thousands, nor `1.23457E+11`, which has lost digits.
#[cold]
fn unusual_int(text: &str) -> Result<i64, String> {
    let plain = text.replace('−', "-");
    let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((&plain, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exact = || {
        let digits: i128 = [whole, fraction].concat().parse().ok()?;
        let shift = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
        let scale = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        match shift {
            _ if mantissa == plain && may_group_thousands(mantissa, '.') => None,
            1.. => digits.checked_mul(scale).filter(|_| fraction.len() <= 2),
            _ => (digits % scale == 0).then_some(digits / scale),
        }
    };
    match exact().map(i64::try_from) {
        Some(Ok(number)) => Ok(number),
        Some(Err(_)) => Err(format!("{} does not fit the 64 bits of an Int", quoted(text))),
        None if plain.parse::<f64>().is_ok_and(|x| x.is_finite() && x.fract() != 0.0) => {
            Err(format!("{} is not an Int; declare a Float for fractions", quoted(text)))
        }
        None => Err(misfit(text, "an Int")),
    }
}

fn may_group_thousands(text: &str, mark: char) -> bool {
    let groups = text.trim_start_matches(['-', '+']).split_once(mark);
    groups.is_some_and(|(whole, rest)| (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3)
}

/// A number with a decimal point, or `inf`.
#[inline]
pub(super) fn float(text: &str) -> Option<f64> {
    let number: f64 = text.parse().or_else(|_| text.replace('−', "-").parse()).ok()?;
    (number.is_finite() || number.is_infinite() && text.ends_with(char::is_alphabetic)).then_some(number)
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    let is = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match (is(["true", "yes", "1"]), is(["false", "no", "0"])) {
        (false, false) => Err(misfit(text, "`true` or `false`")),
        (truth, _) => Ok(truth),
    }
}

pub(super) fn check_symbol(text: &str) -> Result<(), String> {
    if is_symbol(text) { Ok(()) } else { Err(misfit(text, "a Symbol: one word that starts with a capital letter")) }
}

/// What one file has shown of its decimal mark. A comma is one only if the file leaves no doubt.
#[derive(Default)]
pub(super) struct Decimals {
    has_point: bool,
    has_comma: bool,
    /// The first number such as `1,234` that came before any sure decimal comma, with its caller's note of the place.
    doubtful: Option<(String, (usize, usize))>,
    is_sure: bool,
}

impl Decimals {
    #[inline]
    pub fn float(&mut self, text: &str, place: (usize, usize)) -> Result<f64, String> {
        let number = match float(text) {
            Some(number) => {
                self.has_point = self.has_point || text.contains('.');
                number
            }
            None => self.with_comma(text, place)?,
        };
        if self.has_point && self.has_comma {
            return Err(format!(
                "with {}, some numbers have a comma and some a point; use only decimal points",
                quoted(text)
            ));
        }
        Ok(number)
    }

    #[cold]
    fn with_comma(&mut self, text: &str, place: (usize, usize)) -> Result<f64, String> {
        let number = float(&text.replace(',', ".")).ok_or_else(|| misfit(text, "a number"))?;
        self.has_comma = true;
        if may_group_thousands(text, ',') {
            self.doubtful.get_or_insert_with(|| (text.into(), place));
        } else {
            self.is_sure = true;
        }
        Ok(number)
    }

    /// At the end of a file: the place of a number that can be read two ways, and the message.
    pub fn doubt(self) -> Option<((usize, usize), String)> {
        let (text, place) = self.doubtful.filter(|_| !self.is_sure)?;
        Some((
            place,
            format!("the comma in {} may mark decimals or thousands; write a decimal point, or no mark", quoted(&text)),
        ))
    }
}

/// The value of a cell in a column of any type.
pub(super) fn value(
    text: &str,
    filter: &Filter,
    decimals: &mut Decimals,
    place: (usize, usize),
) -> Result<Value, String> {
    Ok(match filter {
        Filter::Type(Type::Int) => Value::Int(int(text)?),
        Filter::Type(Type::Float) => Value::Float(decimals.float(text, place)?),
        Filter::Type(Type::Bool) => Value::Bool(boolean(text)?),
        Filter::Type(Type::Symbol) => check_symbol(text).map(|()| Value::symbol(text))?,
        Filter::Type(Type::List) if text.starts_with('[') => super::json::nested(text)?,
        Filter::Type(Type::List) => return Err(misfit(text, "a list such as [1, 2]")),
        Filter::Number => text.parse().map(Value::Int).or_else(|_| decimals.float(text, place).map(Value::Float))?,
        // What JSON would not call a number or a Bool, such as `007`, stays text.
        Filter::Any | Filter::Object => {
            let scalar = super::json::nested(text).ok().filter(|value| value.type_of() < Type::String);
            scalar.unwrap_or_else(|| Value::string(text))
        }
        _ => Value::string(text),
    })
}

/// Rewrites the columns of numbers that have decimal commas, which a program would read wrongly in silence.
pub(super) fn use_decimal_points(rows: &mut [Vec<String>], names: &[String]) -> Result<(), String> {
    let mut decimals = Decimals::default();
    for (column, name) in names.iter().enumerate() {
        let is_number = |cell: &String| cell.is_empty() || float(&cell.replace(',', ".")).is_some();
        if !rows.iter().all(|row| is_number(&row[column])) || !rows.iter().any(|row| row[column].contains(',')) {
            continue;
        }
        for cell in rows.iter_mut().map(|row| &mut row[column]).filter(|cell| !cell.is_empty()) {
            decimals.float(cell, (0, column)).map_err(|why| format!("column `{name}`: {why}"))?;
            *cell = cell.replace(',', ".");
        }
    }
    decimals.doubt().map_or(Ok(()), |((_, column), why)| Err(format!("column `{}`: {why}", names[column])))
}
