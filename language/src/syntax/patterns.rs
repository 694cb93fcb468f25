//! Patterns and reactants.

use super::parser::{Parsed, Parser};
use super::tree::{Name, Pattern, PatternKind};

impl Parser<'_> {
    pub(super) fn reactants(&mut self) -> Parsed<Vec<Pattern>> {
        self.separated(",", |parser| {
            let start = parser.span();
            let omega =
                parser.word(0).is_some_and(|word| word.starts_with('ω')) && !matches!(parser.fixed(1), ":" | "::");
            if !omega && !parser.eat("?") {
                return parser.pattern(true);
            }
            Ok(Pattern { kind: PatternKind::Rest(parser.name()?), span: parser.since(start) })
        })
    }

    /// Without `equals`, an `=` outside brackets ends the pattern, as a `let` needs.
    pub(super) fn pattern(&mut self, equals: bool) -> Parsed<Pattern> {
        let start = self.span();
        let mut fields = self.nested(|parser| parser.separated(":", |parser| parser.simple_pattern(equals)))?;
        if fields.len() == 1 {
            return Ok(fields.remove(0));
        }
        Ok(Pattern { kind: PatternKind::Tuple(fields), span: self.since(start) })
    }

    fn simple_pattern(&mut self, equals: bool) -> Parsed<Pattern> {
        let start = self.span();
        let kind = match self.fixed(0) {
            "<" | "⟨" => PatternKind::Solution(self.bracketed(">", Self::reactants)?),
            "[" => {
                let (elements, tail) = self.bracketed("]", Self::list_pattern)?;
                PatternKind::List(elements, tail)
            }
            "(" => {
                self.advance();
                let inner = self.pattern(true)?;
                self.close(")", start)?;
                inner.kind
            }
            _ if self.word(0).is_some() => {
                let name = self.name()?;
                if equals && self.eat("=") {
                    PatternKind::Rule(name, self.name()?)
                } else {
                    PatternKind::Name(name, if self.eat("::") { Some(self.name()?) } else { None })
                }
            }
            sign => match self.literal()? {
                Some(value) => PatternKind::Literal(value),
                None if sign == "?" => {
                    return Err(self.expected("a pattern").help("a rest stands among reactants or inside `< >`"));
                }
                None => return Err(self.expected("a pattern").help("a pattern looks like `x`, `x::Int` or `Tag:x:y`")),
            },
        };
        Ok(Pattern { kind, span: self.since(start) })
    }

    fn list_pattern(&mut self) -> Parsed<(Vec<Pattern>, Option<Name>)> {
        let mut elements = vec![self.pattern(true)?];
        while self.eat(",") {
            if self.eat("...") {
                return Ok((elements, Some(self.name()?)));
            }
            elements.push(self.pattern(true)?);
        }
        Ok((elements, None))
    }
}
