//! The words and signs of HOCL.

use crate::ir::Span;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// Without its sign, so that the smallest Int can be written.
    Int(u64),
    Float(f64),
    Str(String),
    Name(String),
    /// A keyword or a sign, in its ASCII spelling; `⟨` and `⟩` keep theirs, since they never compare.
    Fixed(&'static str),
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub span: Span,
}

pub(super) const KEYWORDS: [&str; 16] = [
    "let",
    "rec",
    "in",
    "replace",
    "by",
    "if",
    "then",
    "else",
    "for",
    "yield",
    "nothing",
    "true",
    "false",
    "mod",
    "new",
    "instanceof",
];

/// Longer signs stand before their prefixes.
pub(super) const SIGNS: [&str; 32] = [
    "...", "..", "::", "==", "!=", "<=", ">=", "&&", "||", "(", ")", "[", "]", "<", ">", "⟨", "⟩", ",", ":", "=", "+",
    "-", "*", "/", "%", "@", "!", "?", ".", ";", "{", "}",
];

/// Signs of the papers, with what they stand for. Typesetters use three code points for each angle bracket.
pub(super) const PAPER_SIGNS: [(char, &str); 11] = [
    ('≤', "<="),
    ('≥', ">="),
    ('≠', "!="),
    ('∧', "&&"),
    ('∨', "||"),
    ('¬', "!"),
    ('−', "-"),
    ('\u{2329}', "⟨"),
    ('\u{232a}', "⟩"),
    ('\u{3008}', "⟨"),
    ('\u{3009}', "⟩"),
];

impl Kind {
    /// Whether a `>` before this token compares.
    pub fn starts_operand(&self) -> bool {
        match self {
            Kind::Fixed(text) => matches!(*text, "true" | "false" | "new" | "(" | "[" | "-" | "!"),
            Kind::End => false,
            _ => true,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Kind::Int(_) | Kind::Float(_) => "a number".into(),
            Kind::Str(_) => "a string".into(),
            Kind::Name(name) => format!("`{name}`"),
            Kind::Fixed(text) if KEYWORDS.contains(text) => format!("the keyword `{text}`"),
            Kind::Fixed(text) => format!("`{text}`"),
            Kind::End => "the end of the text".into(),
        }
    }
}
