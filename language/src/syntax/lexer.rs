//! Text to tokens.

use super::token::{KEYWORDS, Kind, PAPER_SIGNS, SIGNS, Token};
use crate::diagnostic::{Diagnostic, MAX_DIAGNOSTICS};
use crate::ir::Span;

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether `text` is one capitalised name.
pub(crate) fn is_symbol(text: &str) -> bool {
    text.starts_with(char::is_uppercase) && text.chars().all(continues_name)
}

/// The tokens of `text` from `from` on, closed by [`Kind::End`]. With `warnings` to add to, it is a file, whose leading
/// `package` and `import` lines are dropped.
pub(super) fn tokenize(
    text: &str,
    from: usize,
    mut warnings: Option<&mut Vec<Diagnostic>>,
) -> Result<Vec<Token>, Vec<Diagnostic>> {
    let mut lexer = Lexer { text, at: from, errors: Vec::new() };
    let mut tokens = Vec::<Token>::new();
    while lexer.skip_blanks() && lexer.errors.len() < MAX_DIAGNOSTICS {
        let start = lexer.at;
        match lexer.token() {
            Ok(Kind::Name(word))
                if tokens.is_empty()
                    && matches!(&*word, "package" | "import")
                    && let Some(warnings) = &mut warnings =>
            {
                lexer.skip_header(start, warnings);
            }
            Ok(kind) => tokens.push(Token { kind, span: lexer.since(start) }),
            Err(error) => lexer.errors.push(error),
        }
    }
    let end = tokens.last().map_or(from, |token| token.span.end);
    tokens.push(Token { kind: Kind::End, span: Span { start: end, end } });
    if lexer.errors.is_empty() { Ok(tokens) } else { Err(lexer.errors) }
}

struct Lexer<'a> {
    text: &'a str,
    at: usize,
    errors: Vec<Diagnostic>,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn since(&self, start: usize) -> Span {
        Span { start, end: self.at }
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !wanted(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn take(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    fn next_char(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|c| self.at += c.len_utf8())
    }

    /// Skips white space and comments, and tells whether any text is left.
    fn skip_blanks(&mut self) -> bool {
        loop {
            self.take_while(|c| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
            let start = self.at;
            if self.take("//") {
                self.take_while(|c| c != '\n' && c != '\r');
            } else if self.take("/*") {
                let Some(length) = self.rest().find("*/") else {
                    let error = Diagnostic::error(self.since(start), "this comment never ends");
                    self.errors.push(error.help("close it with `*/`"));
                    return false;
                };
                self.at += length + 2;
            } else {
                return !self.rest().is_empty();
            }
        }
    }

    fn skip_header(&mut self, start: usize, warnings: &mut Vec<Diagnostic>) {
        let word = self.since(start);
        if self.take_while(|c| c != ';').trim_start().starts_with('"') {
            let warning =
                Diagnostic::warning(word, "this line is ignored, as Java's headers are, and brings in no file");
            warnings.push(warning.help("to bring in a file's declarations, write `use \"FILE.hocl\" in`"));
        }
        if !self.take(";") {
            self.errors.push(Diagnostic::error(word, "this header never ends").help("close it with `;`"));
        }
    }

    fn token(&mut self) -> Result<Kind, Diagnostic> {
        let (start, rest) = (self.at, self.rest());
        if rest.starts_with(|c: char| c.is_ascii_digit()) {
            return self.number();
        }
        if rest.starts_with(starts_name) {
            return Ok(self.word());
        }
        if self.take("\"") {
            return self.string(start);
        }
        // In `<1>==s` the `>` closes a solution.
        let sign = if rest.starts_with(">==") { Some(">") } else { SIGNS.into_iter().find(|s| rest.starts_with(s)) };
        if let Some(sign) = sign {
            self.at += sign.len();
            return Ok(Kind::Fixed(sign));
        }
        let c = self.next_char().unwrap_or_default();
        match PAPER_SIGNS.iter().find(|(paper, _)| *paper == c) {
            Some((_, sign)) => Ok(Kind::Fixed(sign)),
            None => Err(self.stray(c, start)),
        }
    }

    fn stray(&mut self, c: char, start: usize) -> Diagnostic {
        let shown = if c == '\'' || c == '\\' { c.to_string() } else { c.escape_debug().to_string() };
        let error = Diagnostic::error(self.since(start), format!("unexpected character `{shown}`"));
        let help = match c {
            '\'' | '“' | '”' | '„' | '‘' | '’' | '`' => {
                "write strings between straight double quotes: \"text\""
            }
            '#' => "a comment starts with `//`",
            '&' => "write `&&` for \"and\", or `band(a, b)` for bits",
            '|' => "write `||` for \"or\", or `bor(a, b)` for bits",
            '^' => "write `pow(a, b)` for a power, or `bxor(a, b)` for bits",
            '–' | '—' => "write the minus sign as `-`",
            '…' => "write three dots, `...`",
            '\0' | '\u{fffd}' => "save the program as UTF-8 text",
            _ => "remove it, or put it in a string",
        };
        // What follows on the line would only give more errors of the same cause.
        self.take_while(|c| c != '\n');
        error.help(help)
    }

    fn word(&mut self) -> Kind {
        let word = self.take_while(continues_name);
        if word == "replace" && self.rest().strip_prefix("-one").is_some_and(|r| !r.starts_with(continues_name)) {
            self.take("-one");
            return Kind::Fixed("replace-one");
        }
        KEYWORDS.into_iter().find(|keyword| *keyword == word).map_or_else(|| Kind::Name(word.into()), Kind::Fixed)
    }

    /// Takes one of `prefixes` and the digits after it, if there are any.
    fn digits_after(&mut self, prefixes: &[&str]) -> bool {
        let rest = self.rest();
        let leads =
            |prefix: &&&str| rest.strip_prefix(**prefix).is_some_and(|r| r.starts_with(|c: char| c.is_ascii_digit()));
        let Some(prefix) = prefixes.iter().find(leads) else { return false };
        self.at += prefix.len();
        self.take_while(|c| c.is_ascii_digit() || c == '_');
        true
    }

    fn number(&mut self) -> Result<Kind, Diagnostic> {
        let start = self.at;
        let hex = self.take("0x") || self.take("0X");
        let first_digit = self.at;
        let radix = if hex { 16 } else { 10 };
        self.take_while(|c| c.is_digit(radix) || c == '_');
        let fraction = !hex && self.digits_after(&["."]);
        let exponent = !hex && self.digits_after(&["e", "E", "e-", "E-", "e+", "E+"]);
        let digits = self.text[first_digit..self.at].replace('_', "");
        let suffix = self.take_while(continues_name);
        let error = |message: &str| Diagnostic::error(self.since(start), message);
        match (suffix, fraction || exponent) {
            ("" | "l" | "L", false) if !digits.is_empty() => {
                u64::from_str_radix(&digits, radix).map(Kind::Int).map_err(|_| too_large(self.since(start)))
            }
            ("" | "f" | "F" | "d" | "D", _) if !hex => match digits.parse::<f64>() {
                Ok(number) if number.is_finite() => Ok(Kind::Float(number)),
                _ => Err(error("this number is too large for a Float").help("infinity is written `inf`")),
            },
            _ => Err(error("this is not a number").help("numbers look like `42`, `1_000`, `0xff`, `2.5` or `1e9`")),
        }
    }

    fn string(&mut self, start: usize) -> Result<Kind, Diagnostic> {
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|c| !matches!(c, '"' | '\\' | '\n' | '\r')));
            let escape = self.at;
            if self.take("\"") {
                return Ok(Kind::Str(text));
            }
            if !self.take("\\") {
                let error = Diagnostic::error(self.since(start), "this string never ends");
                return Err(error.help("close it with `\"` on the same line; a line break is written `\\n`"));
            }
            match self.next_char() {
                Some('n') => text.push('\n'),
                Some('t') => text.push('\t'),
                Some('r') => text.push('\r'),
                Some(c @ ('"' | '\\')) => text.push(c),
                _ if self.errors.len() >= MAX_DIAGNOSTICS => {}
                _ => self.errors.push(
                    Diagnostic::error(self.since(escape), "unknown escape in a string")
                        .help(r#"the escapes are \" \\ \n \t and \r; write a backslash as \\"#),
                ),
            }
        }
    }
}

pub(super) fn too_large(span: Span) -> Diagnostic {
    Diagnostic::error(span, "this number does not fit an Int")
        .help("an Int has 64 bits, so it is at most 9223372036854775807; add `.0` for a Float")
}
