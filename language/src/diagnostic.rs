//! Errors and warnings about a place in a program.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use codespan_reporting::diagnostic::{self as report, Label};
use codespan_reporting::files::{Files, SimpleFile, SimpleFiles};
use codespan_reporting::term;

use crate::ir::Span;
use crate::sources::section_of;

/// How many errors, or warnings, one compilation reports.
pub(crate) const MAX_DIAGNOSTICS: usize = 20;

/// A longer source line, as generated programs have, is not shown.
const MAX_SHOWN_LINE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub span: Span,
    pub message: String,
    /// Other places that bear on it, each with its label.
    pub related: Vec<(Span, String)>,
    /// Lines that follow the source.
    pub notes: Vec<String>,
    /// A warning that does not hold for an open job, which may be given any molecule later.
    pub assumes_closed_job: bool,
}

impl Diagnostic {
    pub fn error(span: Span, message: impl Into<String>) -> Self {
        Diagnostic {
            severity: Severity::Error,
            span,
            message: message.into(),
            related: Vec::new(),
            notes: Vec::new(),
            assumes_closed_job: false,
        }
    }

    pub fn warning(span: Span, message: impl Into<String>) -> Self {
        Diagnostic { severity: Severity::Warning, ..Self::error(span, message) }
    }

    /// Says what to do about it.
    pub fn help(self, advice: impl fmt::Display) -> Self {
        self.note(format!("help: {advice}"))
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Points at a second place.
    pub fn also(mut self, span: Span, label: impl Into<String>) -> Self {
        self.related.push((span, label.into()));
        self
    }

    /// The message, its place as `FILE:LINE:COLUMN`, the source line and the notes; with no final line break.
    pub fn render(&self, file: &str, text: &str) -> String {
        let severity = match self.severity {
            Severity::Error => report::Severity::Error,
            Severity::Warning => report::Severity::Warning,
            Severity::Note => report::Severity::Note,
        };
        let mut report = report::Diagnostic::new(severity).with_message(&self.message).with_notes(self.notes.clone());
        let (mut files, mut known) = (SimpleFiles::new(), BTreeMap::new());
        let mut place = |span| {
            let (name, own, span) = within_file(file, text, span);
            (*known.entry(name.clone()).or_insert_with(|| files.add(name, own)), first_line(own, span))
        };
        if is_shown(text, self.span) {
            let (id, range) = place(self.span);
            report.labels.push(Label::primary(id, range));
            let related = self.related.iter().filter(|(span, _)| is_shown(text, *span));
            let places = related.map(|(span, label)| (place(*span), label));
            report.labels.extend(places.map(|((id, range), label)| Label::secondary(id, range).with_message(label)));
        } else {
            report.message = format!("{}: {}", locate(file, text, self.span), self.message);
        }
        let config = term::Config { chars: term::Chars::ascii(), ..term::Config::default() };
        let rendered = term::emit_into_string(&config, &files, &report);
        let rendered = rendered.unwrap_or_else(|_| format!("{}: {}", locate(file, text, self.span), self.message));
        // A program may come from another member, and must not steer the terminal.
        rendered.trim_end().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
    }
}

/// The part of `span` that is on its first line.
fn first_line(text: &str, span: Span) -> std::ops::Range<usize> {
    let start = text.floor_char_boundary(span.start);
    let end = text.floor_char_boundary(span.end).max(start);
    start..text[start..end].find(['\r', '\n']).map_or(end, |length| start + length)
}

fn is_shown(text: &str, span: Span) -> bool {
    let (before, after) = text.split_at(first_line(text, span).start);
    let length = before.rsplit('\n').next().map_or(0, str::len) + after.find('\n').unwrap_or(after.len());
    length <= MAX_SHOWN_LINE
}

/// The name and the text of the program's file in which `span` starts, and the span within that.
fn within_file<'a>(file: &str, text: &'a str, span: Span) -> (String, &'a str, Span) {
    let section = section_of(text, span);
    let [start, end] = [span.start, span.end].map(|at| at.saturating_sub(section.range.start));
    (section.name(file), &text[section.range], Span { start, end })
}

/// The path of the program's file in which `span` starts, given that of the main file.
pub fn file_of(main: &Path, text: &str, span: Span) -> PathBuf {
    section_of(text, span).path.map_or_else(|| main.into(), |path| main.with_file_name("").join(path))
}

/// The start of `span` as `FILE:LINE:COLUMN`.
pub fn locate(file: &str, text: &str, span: Span) -> String {
    let (file, text, span) = within_file(file, text, span);
    match SimpleFile::new(&file, text).location((), first_line(text, span).start) {
        Ok(place) => format!("{file}:{}:{}", place.line_number, place.column_number),
        Err(_) => file,
    }
}

/// Why a text does not compile. It displays as its errors, rendered.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rendered}")]
pub struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    rendered: String,
}

impl Diagnostics {
    pub fn new(file: &str, text: &str, mut errors: Vec<Diagnostic>) -> Self {
        errors.sort_by_key(|error| error.span.start);
        errors.dedup();
        errors.truncate(MAX_DIAGNOSTICS);
        let rendered = errors.iter().map(|error| error.render(file, text)).collect::<Vec<_>>().join("\n\n");
        Diagnostics { errors, rendered }
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let folded = name.to_lowercase();
    let allowed = name.chars().count() / 3;
    let near = candidates
        .into_iter()
        .filter(|other| *other != name && other.len().abs_diff(name.len()) <= 3 && other.len() < 100);
    let scored = near.map(|other| (strsim::osa_distance(&folded, &other.to_lowercase()), other));
    scored.filter(|(distance, _)| *distance <= allowed).min().map(|(_, other)| other)
}
