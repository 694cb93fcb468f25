//! The times of the week at which a node may work.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

const DAY: u16 = 24 * 60;
const WEEK: u16 = 7 * DAY;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Written like `22:00-07:00` or `Mon-Fri 18-8, Sat-Sun`. A span that passes midnight belongs to the day it starts on.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Hours {
    text: String,
    /// Each span's start, in minutes since Monday began, and its length.
    spans: Vec<(u16, u16)>,
}

impl Hours {
    pub fn contain(&self, minute_of_week: u16) -> bool {
        self.spans.iter().any(|&(start, length)| (minute_of_week + WEEK - start) % WEEK < length)
    }

    /// The hours in full, so that `9-5` is seen to run through the night.
    pub fn in_words(&self) -> String {
        let clock = |minute: u16| format!("{:02}:{:02}", minute % DAY / 60, minute % 60);
        let name = |start: u16| {
            format!("{}{}", DAYS[usize::from(start / DAY)][..1].to_uppercase(), &DAYS[usize::from(start / DAY)][1..])
        };
        let runs = self.spans.chunk_by(|one, next| ((one.0 + DAY) % WEEK, one.1) == *next);
        let runs = runs.map(|run| {
            let (start, length) = run[0];
            let days = match run.len() {
                1 => name(start),
                7.. => "every day".into(),
                count => format!("{} to {}", name(start), name(run[count - 1].0)),
            };
            let (from, to, hours) = (clock(start), clock(start + length), f64::from(length / 6) / 10.0);
            match start % DAY + length {
                DAY if length == DAY => format!("{days}, all day"),
                ..=DAY => format!("{days} from {from} to {to}"),
                _ => format!("{days} from {from} to {to} the next day ({hours} hours)"),
            }
        });
        runs.collect::<Vec<_>>().join("; ")
    }
}

fn day(name: &str) -> Option<u16> {
    let name = name.trim();
    (0..).zip(DAYS).find(|(_, day)| name.len() >= 3 && day.starts_with(name)).map(|(number, _)| number)
}

fn minute(time: &str) -> Option<u16> {
    let (hour, minute) = time.trim().split_once(':').unwrap_or((time.trim(), "0"));
    let (hour, minute) = (u16::from(hour.parse::<u8>().ok()?), u16::from(minute.parse::<u8>().ok()?));
    Some(hour * 60 + minute).filter(|&time| minute < 60 && time <= DAY)
}

fn spans(part: &str) -> Option<impl Iterator<Item = (u16, u16)> + use<>> {
    let (days, times) = part.split_at(part.find(|c: char| c.is_ascii_digit()).unwrap_or(part.len()));
    let (first, last) = match days.split_once('-') {
        Some((first, last)) => (day(first)?, day(last)?),
        None if days.trim().is_empty() && !times.is_empty() => (0, 6),
        None => (day(days)?, day(days)?),
    };
    let (from, to) = if times.is_empty() { ("0", "24") } else { times.split_once('-')? };
    let (from, to) = (minute(from)?, minute(to)?);
    let length = if to > from { to - from } else { to + DAY - from };
    let days = first..=first + (last + 7 - first) % 7;
    (from != to).then(|| days.map(move |day| ((day % 7 * DAY + from) % WEEK, length)))
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.to_lowercase().replace('–', "-");
        let parts: Option<Vec<_>> = plain.split([',', ';']).map(spans).collect();
        let parts = parts.ok_or_else(|| {
            format!(
                "`{text}` gives no hours; use the 24-hour clock, as in \"22:00-07:00\" or \"Mon-Fri 18-8, Sat-Sun\""
            )
        })?;
        Ok(Self { text: text.trim().into(), spans: parts.into_iter().flatten().collect() })
    }
}

impl TryFrom<String> for Hours {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contain(text: &str, name: &str, time: &str) -> bool {
        text.parse::<Hours>().unwrap().contain(day(name).unwrap() * DAY + minute(time).unwrap())
    }

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_starts() {
        let office = "Mon-Fri 18:30 – 8, SATURDAY";
        for (day, time) in [("mon", "18:30"), ("tue", "7:59"), ("sat", "3"), ("sat", "23:59")] {
            assert!(contain(office, day, time), "{day} {time}");
        }
        for (day, time) in [("mon", "3"), ("mon", "18:29"), ("tue", "8"), ("sun", "0")] {
            assert!(!contain(office, day, time), "{day} {time}");
        }
        assert!(contain("22-7", "mon", "1") && contain("sat-mon", "mon", "12") && !contain("sat-mon", "tue", "0"));
    }

    #[test]
    fn hours_are_said_back_in_full() {
        for (text, words) in [
            ("9-5", "every day from 09:00 to 05:00 the next day (20 hours)"),
            ("fri-mon 9-17:30, wed", "Friday to Monday from 09:00 to 17:30; Wednesday, all day"),
        ] {
            assert_eq!(text.parse::<Hours>().unwrap().in_words(), words);
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["", "9", "9-9", "9am-5pm", "25-3", "9:75-10", "t 9-17", "mon,", "night"] {
            assert!(text.parse::<Hours>().unwrap_err().contains("24-hour"), "{text}");
        }
    }
}
