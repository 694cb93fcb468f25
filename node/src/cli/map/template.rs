//! A tool's argument, with holes for a row's cells.

#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    Column(usize),
    RowNumber,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Template(pub Vec<Part>);

impl Template {
    /// `{{` and `}}` stand for braces.
    pub fn parse(argument: &str, columns: &[String]) -> Result<Self, String> {
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), argument);
        while let Some(next) = rest.chars().next() {
            if rest.starts_with("{{") || rest.starts_with("}}") {
                text.push(next);
                rest = &rest[2..];
            } else if let Some(inside) = rest.strip_prefix('{') {
                let unclosed = || format!("`{argument}` has a `{{` with no `}}`; write `{{{{` for a brace");
                let (name, after) = inside.split_once('}').ok_or_else(unclosed)?;
                parts.extend((!text.is_empty()).then(|| Part::Text(std::mem::take(&mut text))));
                parts.push(hole(name.trim(), columns)?);
                rest = after;
            } else {
                text.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        parts.extend((!text.is_empty() || parts.is_empty()).then_some(Part::Text(text)));
        Ok(Self(parts))
    }

    pub fn has_holes(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    pub fn fill(&self, number: usize, cells: &[String]) -> String {
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Column(column) => cells[*column].clone(),
            Part::RowNumber => number.to_string(),
        };
        self.0.iter().map(text).collect()
    }
}

fn hole(name: &str, columns: &[String]) -> Result<Part, String> {
    let where_named = |is_named: &dyn Fn(&str) -> bool| -> Vec<_> {
        (0..columns.len()).filter(|&column| is_named(columns[column].trim())).collect()
    };
    let mut found = where_named(&|column| column == name);
    if found.is_empty() {
        found = where_named(&|column| column.to_lowercase() == name.to_lowercase());
    }
    match (name, &found[..], name.parse::<usize>()) {
        ("#", ..) => Ok(Part::RowNumber),
        ("", ..) if !columns.is_empty() => Ok(Part::Column(0)),
        (_, [column], _) => Ok(Part::Column(*column)),
        (_, [], Ok(number)) if (1..=columns.len()).contains(&number) => Ok(Part::Column(number - 1)),
        (_, [], _) => Err(format!("{{{name}}} names no column; the header has {}", columns.join(", "))),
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
    fn holes_take_cells_by_name_or_place() {
        assert_eq!(fill("é{beta RATE}-{x}{X}/{2}{}{#}").unwrap(), "éa-bc/ba7");
        assert_eq!(fill("{{\"k\":{x}}}").unwrap(), "{\"k\":b}");
        assert_eq!(fill("").unwrap(), "");
    }

    #[test]
    fn mistakes_are_named() {
        assert!(fill("{seed}").unwrap_err().contains("Beta rate, x, X"));
        assert!(fill("{4}").is_err() && fill("{0}").is_err());
        assert!(fill("{x").unwrap_err().contains("no `}`"));
    }
}
