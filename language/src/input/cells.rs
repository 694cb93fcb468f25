//! The text of one cell as a value. An error says what is wrong, and its caller says where.

use super::decimals::with_point;
use super::split::Cell;
use super::{Decimal, json};
use crate::ir::{Field, Filter};
use crate::ops::brief;
use crate::syntax::is_symbol;
use crate::value::{Type, Value};

/// The symbol that stands for a missing value in a column that allows one.
pub const MISSING: &str = "Missing";

/// How R, pandas, spreadsheets and databases write a missing value in any column.
const MISSING_TEXTS: [&str; 6] = ["", "NA", "<NA>", "#N/A", "NULL", "\\N"];
/// What else stands for one where no word could be meant, in any letter case.
const MISSING_NUMBERS: [&str; 9] = ["na", "n/a", "nan", "-nan", "null", "none", ".", "-", "?"];

pub(super) fn is_missing_text(text: &str) -> bool {
    MISSING_TEXTS.contains(&text)
}

pub(super) fn is_missing_number(text: &str) -> bool {
    text.len() <= 4 && (is_missing_text(text) || MISSING_NUMBERS.iter().any(|word| word.eq_ignore_ascii_case(text)))
}

pub(super) fn quoted(text: &str) -> String {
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
        Some(Err(_)) => Err(too_long(text)),
        None if plain.parse::<f64>().is_ok_and(|x| x.is_finite() && x.fract() != 0.0) => {
            Err(format!("{} is not an Int; declare a Float for fractions", quoted(text)))
        }
        None if is_whole(text) => Err(too_long(text)),
        None => Err(misfit(text, "an Int")),
    }
}

/// Whether a text is nothing but digits after its sign.
pub(super) fn is_whole(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+', '−']).unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn too_long(text: &str) -> String {
    format!("{} does not fit the 64 bits of an Int; a String keeps its digits, and a Float rounds it", quoted(text))
}

pub(super) fn may_group_thousands(text: &str, mark: char) -> bool {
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

/// The number that a text may be, whichever mark its decimals have. This serves as evidence, and never as a value.
pub(super) fn any_number(text: &str) -> Option<f64> {
    float(text)
        .or_else(|| [Decimal::Comma, Decimal::Point].into_iter().find_map(|mark| float(&with_point(text, mark)?)))
}

/// Whether a cell stands for a missing value in this column. Quotes make a text of `"NA"`, but not a number.
pub(super) fn is_missing(cell: &Cell, field: &Field) -> bool {
    match field.filter {
        Filter::Type(Type::String | Type::Symbol) | Filter::Any | Filter::Object => {
            !cell.is_quoted && is_missing_text(&cell.text)
        }
        _ => is_missing_number(&cell.text),
    }
}

/// Whether a cell could be a value of this column, with either decimal mark.
pub(super) fn fits(cell: &Cell, field: &Field) -> bool {
    field.allows_missing && is_missing(cell, field)
        || match field.filter {
            Filter::Number | Filter::Type(Type::Int | Type::Float) => any_number(&cell.text).is_some(),
            _ => value(&cell.text, &field.filter).is_ok(),
        }
}

/// The value of a cell in a column that is not declared as numbers.
pub(super) fn value(text: &str, filter: &Filter) -> Result<Value, String> {
    Ok(match filter {
        Filter::Type(Type::Bool) => Value::Bool(boolean(text)?),
        Filter::Type(Type::Symbol) => check_symbol(text).map(|()| Value::symbol(text))?,
        Filter::Type(Type::List) if text.starts_with('[') => json::nested(text)?,
        Filter::Type(Type::List) => return Err(misfit(text, "a list such as [1, 2]")),
        Filter::Type(Type::Map) if text.starts_with('{') => json::nested(text)?,
        Filter::Type(Type::Map) => return Err(misfit(text, r#"a map such as {"a": 1}"#)),
        // What JSON would not call a number or a Bool, such as `007`, stays text.
        Filter::Any | Filter::Object => match serde_json::from_str(text) {
            Ok(serde_json::Value::Number(_) | serde_json::Value::Bool(_)) => json::nested(text)?,
            _ => Value::string(text),
        },
        _ => Value::string(text),
    })
}
