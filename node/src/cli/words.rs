//! Numbers, times and lists as people read and write them.

use std::time::{Duration, SystemTime};

pub use indicatif::{HumanCount, HumanDuration};

/// `1 step`, `1,200 steps`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b and c`.
pub fn all_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// At most `limit` characters of a text.
pub fn shortened(text: &str, limit: usize) -> String {
    text.char_indices().nth(limit).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// How far from now a time is, given in seconds since 1970.
pub fn when(seconds: u64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let gap = HumanDuration(Duration::from_secs(seconds.abs_diff(now).min(u32::MAX.into())));
    if seconds > now { format!("in {gap}") } else { format!("{gap} ago") }
}

/// Reads seconds, or a time with units.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let usable = duration.filter(|duration| (1..=u128::from(u32::MAX) * 1000).contains(&duration.as_millis()));
    usable.ok_or_else(|| "write a time above zero, in seconds or like 90m, 12h or 7d".into())
}

/// Reads a count that may be written as in a program: `1000000`, `1_000_000` or `1e6`.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let digits = text.replace('_', "");
    let whole = |number: &f64| number.fract() == 0.0 && (0.0..1e19).contains(number);
    let count = digits.parse().ok().or_else(|| digits.parse().ok().filter(whole).map(|number| number as u64));
    count.ok_or_else(|| "write a whole number, like 5000 or 1e9".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_counts_are_read_as_people_type_them() {
        assert_eq!(parse_duration("0.25"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_duration("1h 30m"), Ok(Duration::from_secs(5400)));
        assert!(["0", "-1", "nan", "inf", "1e18", "soon"].iter().all(|text| parse_duration(text).is_err()));
        assert_eq!(["1_000", "1e3", "1000"].map(parse_count), [Ok(1000), Ok(1000), Ok(1000)]);
        assert!(["1.5", "-1", "1e30", ""].iter().all(|text| parse_count(text).is_err()));
    }
}
