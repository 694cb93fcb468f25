//! Text with placeholders for a row's cells: an argument, the path of a row's own file, or the name of its output.

use language::input::column_named;

/// The part of a path that a placeholder stands for, as in GNU parallel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathPart {
    Whole,
    WithoutExtension,
    Directory,
    FileName,
    FileStem,
}

/// Longer suffixes come first, since `/.` also ends in `.`.
const SUFFIXES: [(&str, PathPart); 5] = [
    ("", PathPart::Whole),
    ("//", PathPart::Directory),
    ("/.", PathPart::FileStem),
    ("/", PathPart::FileName),
    (".", PathPart::WithoutExtension),
];

impl PathPart {
    fn of(self, path: &str) -> &str {
        let trimmed = path.trim_end_matches('/');
        let (directory, name) = trimmed.rsplit_once('/').unwrap_or((".", trimmed));
        let extension = name.rfind('.').map_or(0, |dot| name.len() - dot);
        match self {
            Self::Whole => path,
            Self::WithoutExtension => &trimmed[..trimmed.len() - extension],
            Self::Directory if directory.is_empty() => "/",
            Self::Directory => directory,
            Self::FileName => name,
            Self::FileStem => &name[..name.len() - extension],
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    Column(usize, PathPart),
    RowNumber,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Template(pub Vec<Part>);

impl Template {
    pub fn parse(text: &str, columns: &[String]) -> Result<Self, String> {
        Self::parse_with(text, |name| placeholder(name, columns))
    }

    /// The columns that the placeholders of `text` ask for by name, which helps to find a table's header.
    pub fn names_in(text: &str) -> Vec<String> {
        let mut names = Vec::new();
        // A mistake is reported once the columns are known.
        _ = Self::parse_with(text, |name| {
            names.push(name.trim_end_matches(['/', '.']).to_owned());
            Ok(Part::RowNumber)
        });
        names.retain(|name| !name.chars().all(|c| c.is_ascii_digit() || c == '#'));
        names
    }

    /// `{{` and `}}` stand for braces.
    fn parse_with(whole: &str, mut placeholder: impl FnMut(&str) -> Result<Part, String>) -> Result<Self, String> {
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), whole);
        while let Some(next) = rest.chars().next() {
            if rest.starts_with("{{") || rest.starts_with("}}") {
                text.push(next);
                rest = &rest[2..];
            } else if let Some(inside) = rest.strip_prefix('{') {
                let unclosed = || format!("`{whole}` has a `{{` with no `}}`; write `{{{{` for a brace");
                let (name, after) = inside.split_once('}').ok_or_else(unclosed)?;
                parts.extend((!text.is_empty()).then(|| Part::Text(std::mem::take(&mut text))));
                parts.push(placeholder(name.trim())?);
                rest = after;
            } else {
                text.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        parts.extend((!text.is_empty() || parts.is_empty()).then_some(Part::Text(text)));
        Ok(Self(parts))
    }

    pub fn has_placeholders(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    pub fn uses_an_empty_cell(&self, cells: &[String]) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Column(column, _) if cells[*column].is_empty()))
    }

    pub fn fill(&self, number: u64, cells: &[String]) -> String {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled += text,
                Part::Column(column, part) => filled += part.of(&cells[*column]),
                Part::RowNumber => filled += &number.to_string(),
            }
        }
        filled
    }
}

/// A column whose own name ends in `.` or `/` is taken before a part of another column.
fn placeholder(text: &str, columns: &[String]) -> Result<Part, String> {
    if text == "#" {
        return Ok(Part::RowNumber);
    }
    for (suffix, part) in SUFFIXES {
        if let Some(column) = text.strip_suffix(suffix).map(|name| column(name, columns)).transpose()?.flatten() {
            return Ok(Part::Column(column, part));
        }
    }
    Err(format!("{{{text}}} names no column; the columns are {}. Write {{{{ and }}}} for braces", columns.join(", ")))
}

fn column(name: &str, columns: &[String]) -> Result<Option<usize>, String> {
    let where_named = |is_named: &dyn Fn(&str) -> bool| -> Vec<_> {
        (0..columns.len()).filter(|&column| is_named(columns[column].trim())).collect()
    };
    let mut found = where_named(&|column| column == name);
    if found.is_empty() {
        found = where_named(&|column| column.to_lowercase() == name.to_lowercase());
    }
    match (name, &found[..], name.parse::<usize>()) {
        ("", ..) => Ok((!columns.is_empty()).then_some(0)),
        (_, [column], _) => Ok(Some(*column)),
        (_, [], Ok(number)) => Ok((1..=columns.len()).contains(&number).then(|| number - 1)),
        (_, [], _) => Ok(column_named(name, columns).filter(|_| !name.ends_with(['/', '.']))),
        _ => Err(format!("several columns are named {name}; use a number, like {{{}}}", found[0] + 1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(argument: &str) -> Result<String, String> {
        let columns = ["Beta rate", "x", "X"].map(String::from);
        Template::parse(argument, &columns).map(|template| template.fill(7, &["a", "b", "c"].map(String::from)))
    }

    #[test]
    fn placeholders_take_cells_by_name_or_place() {
        assert_eq!(fill("é{beta RATE}-{x}{X}/{2}{}{#}").unwrap(), "éa-bc/ba7");
        assert_eq!(fill("{{\"k\":{x}}}").unwrap(), "{\"k\":b}");
        assert_eq!(fill("").unwrap(), "");
        assert_eq!(Template::names_in("{a/.}-{}{2}{#}{{b}}{c}"), ["a", "c"]);
    }

    #[test]
    fn placeholders_take_parts_of_a_path() {
        let template = Template::parse("{.} {/} {//} {/.} {reads/} {1.}", &["reads".into()]).unwrap();
        for (path, parts) in [
            ("in/a.fq.gz", "in/a.fq a.fq.gz in a.fq a.fq.gz in/a.fq"),
            ("v1.2/a", "v1.2/a a v1.2 a a v1.2/a"),
            ("é.x", "é é.x . é é.x é"),
            ("/run.1/", "/run run.1 / run run.1 /run"),
        ] {
            assert_eq!(template.fill(1, &[path.into()]), parts);
        }
        let dotted = Template::parse("{n.}", &["n".into(), "n.".into()]).unwrap();
        assert_eq!(dotted.0, [Part::Column(1, PathPart::Whole)]);
    }

    #[test]
    fn mistakes_are_named() {
        assert!(fill("{seed}").unwrap_err().contains("Beta rate, x, X"));
        assert!(fill("{4}").is_err() && fill("{0}").is_err());
        assert!(fill("{x").unwrap_err().contains("no `}`"));
    }
}
