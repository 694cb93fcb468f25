//! A program's files as one text, which is what spans point into and what travels with a job.
//!
//! The main file comes first. Each library follows a line that has the byte 1 and its path from the main file's folder.

use std::ops::Range;
use std::path::Path;

use crate::ir::Span;

const MARK: &str = "\n\u{1}";

pub(crate) struct Section<'a> {
    /// `None` for the main file.
    pub path: Option<&'a str>,
    pub range: Range<usize>,
}

impl Section<'_> {
    /// What messages call it, given what they call the main file.
    pub fn name(&self, main: &str) -> String {
        self.path
            .map_or_else(|| main.into(), |path| Path::new(main).with_file_name("").join(path).display().to_string())
    }
}

/// The file that starts at `start`, which is 0 or the end of another.
pub(crate) fn section_at(text: &str, start: usize, is_main: bool) -> Option<Section<'_>> {
    let (path, start) = if is_main {
        (None, 0)
    } else {
        let (path, rest) = text[start..].strip_prefix(MARK)?.split_once('\n')?;
        (Some(path), text.len() - rest.len())
    };
    Some(Section { path, range: start..text[start..].find(MARK).map_or(text.len(), |length| start + length) })
}

pub(crate) fn sections(text: &str) -> impl Iterator<Item = Section<'_>> {
    std::iter::successors(section_at(text, 0, true), |last| section_at(text, last.range.end, false))
}

/// The file in which `span` starts.
pub(crate) fn section_of(text: &str, span: Span) -> Section<'_> {
    let found = sections(text).take_while(|section| section.range.start <= span.start).last();
    found.unwrap_or(Section { path: None, range: 0..text.len() })
}

pub(crate) fn append(text: &mut String, path: &str, library: &str) {
    text.extend([MARK, path, "\n", library]);
}

/// The path of the file that `written` names in the file at `from`, spelt the same way by every file that uses it.
pub(crate) fn resolve(from: Option<&str>, written: &str) -> String {
    let folder = from.and_then(|from| from.rsplit_once('/')).filter(|_| !Path::new(written).is_absolute());
    let whole = folder.map_or_else(|| written.into(), |(folder, _)| format!("{folder}/{written}"));
    let mut names = Vec::new();
    for (place, name) in whole.split('/').enumerate() {
        match (name, names.last()) {
            ("", _) if place > 0 => {}
            (".", _) => {}
            ("..", Some(&last)) if !matches!(last, ".." | "") => _ = names.pop(),
            _ => names.push(name),
        }
    }
    names.join("/")
}
