//! The parser's entry points, and its cursor over the tokens.

use super::lexer::tokenize;
use super::token::{KEYWORDS, Kind, Token};
use super::tree::{Expr, Name, Pattern, Program};
use crate::diagnostic::Diagnostic;
use crate::ir::Span;

/// How deep a syntax tree may be. Each bracket, operator of a chain, `let` and `else if` is a level.
pub const MAX_NESTING: usize = 500;

pub(super) type Parsed<T> = Result<T, Diagnostic>;

/// Adds the file that lies in `text` from `from` on to `program`. Only the main file has a solution.
pub(crate) fn parse_file(
    text: &str,
    from: usize,
    program: &mut Program,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Vec<Diagnostic>> {
    Parser::new(text, from, Some(warnings))?.file(program, from == 0)
}

pub(crate) fn parse_items(text: &str) -> Result<Vec<Expr>, Vec<Diagnostic>> {
    Parser::new(text, 0, None)?.whole(Parser::items)
}

pub(crate) fn parse_pattern(text: &str) -> Result<Pattern, Vec<Diagnostic>> {
    Parser::new(text, 0, None)?.whole(|parser| parser.pattern(true))
}

pub(super) struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    at: usize,
    depth: usize,
    /// The deepest level in the chain of operators being read, which sinks by one with each operator.
    deepest: usize,
    pub rules: usize,
    pub rule_names: Vec<String>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, from: usize, warnings: Option<&mut Vec<Diagnostic>>) -> Result<Self, Vec<Diagnostic>> {
        Ok(Parser {
            text,
            tokens: tokenize(text, from, warnings)?,
            at: 0,
            depth: 0,
            deepest: 0,
            rules: 0,
            rule_names: Vec::new(),
        })
    }

    fn whole<T>(mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Result<T, Vec<Diagnostic>> {
        let parsed = parse(&mut self).map_err(|error| vec![error])?;
        if *self.peek(0) == Kind::End { Ok(parsed) } else { Err(vec![self.expected("the end of the text")]) }
    }

    pub fn peek(&self, ahead: usize) -> &Kind {
        self.tokens.get(self.at + ahead).map_or(&Kind::End, |token| &token.kind)
    }

    /// The keyword or sign `ahead` tokens on, or "" for any other token.
    pub fn fixed(&self, ahead: usize) -> &'static str {
        if let Kind::Fixed(text) = self.peek(ahead) { text } else { "" }
    }

    /// The name `ahead` tokens on.
    pub fn word(&self, ahead: usize) -> Option<&str> {
        if let Kind::Name(text) = self.peek(ahead) { Some(text) } else { None }
    }

    pub fn span(&self) -> Span {
        self.tokens[self.at].span
    }

    /// From the start of `first` to the end of the last token read.
    pub fn since(&self, first: Span) -> Span {
        Span { start: first.start, end: self.tokens[self.at.saturating_sub(1)].span.end.max(first.start) }
    }

    pub fn starts_line(&self) -> bool {
        self.text[..self.span().start].ends_with(['\n', '\r'])
    }

    pub fn advance(&mut self) {
        self.at = (self.at + 1).min(self.tokens.len() - 1);
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.fixed(0) == text;
        if found {
            self.advance();
        }
        found
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        Diagnostic::error(self.span(), format!("expected {what}, found {}", self.peek(0).describe()))
    }

    pub fn expect(&mut self, text: &str, help: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`")).help(help)) }
    }

    /// Reads the bracket that closes the one at `open`.
    pub fn close(&mut self, bracket: &str, open: Span) -> Parsed<()> {
        if bracket == ">" && self.fixed(0) == ">=" {
            // `let <x>=s`: the token holds the bracket and the sign after it.
            self.tokens[self.at].kind = Kind::Fixed("=");
            return Ok(());
        }
        if self.eat(bracket) || bracket == ">" && self.eat("⟩") {
            return Ok(());
        }
        let error = self.expected(&format!("`,` or `{bracket}`")).also(open, "opened here");
        Err(match self.fixed(0) {
            "if" => error.help("only a rule has a condition; elsewhere write `if c then a else nothing`"),
            _ if bracket == ">" && *self.peek(0) == Kind::End => {
                error.help("close the solution with `>`; one that a value follows is read as \"greater than\"")
            }
            _ => error.help(format!("put `,` between two elements, and `{bracket}` after the last")),
        })
    }

    pub fn name(&mut self) -> Parsed<Name> {
        let Some(text) = self.word(0) else {
            let error = self.expected("a name");
            return Err(if KEYWORDS.contains(&self.fixed(0)) {
                error.help("a keyword cannot be a name")
            } else {
                error
            });
        };
        let name = Name { text: text.into(), span: self.span() };
        self.advance();
        Ok(name)
    }

    pub fn separated<T>(&mut self, sign: &str, mut element: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut elements = vec![element(self)?];
        while self.eat(sign) {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    /// Reads the opening bracket under the cursor, the `contents` unless there are none, and the `closing` bracket.
    pub fn bracketed<T: Default>(&mut self, closing: &str, contents: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let open = self.span();
        self.advance();
        let empty = self.fixed(0) == closing || closing == ">" && matches!(self.fixed(0), "⟩" | ">=");
        let contents = if empty { T::default() } else { contents(self)? };
        self.close(closing, open)?;
        Ok(contents)
    }

    /// Parses one level down.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.check_depth(self.depth + 1)?;
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        let parsed = crate::with_stack(|| parse(self));
        self.depth -= 1;
        parsed
    }

    /// Parses a chain of operators, which calls [`Self::sink`] for each.
    pub fn chain<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        let parsed = parse(self);
        self.deepest = self.deepest.max(outer);
        parsed
    }

    pub fn sink(&mut self) -> Parsed<()> {
        self.deepest += 1;
        self.check_depth(self.deepest)
    }

    fn check_depth(&self, depth: usize) -> Parsed<()> {
        if depth <= MAX_NESTING {
            return Ok(());
        }
        let error = Diagnostic::error(self.span(), format!("this is nested more than {MAX_NESTING} levels deep"));
        Err(error.help("move a part into a constant or a function, or use a list for a long chain"))
    }
}
