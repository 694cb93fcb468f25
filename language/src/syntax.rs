//! Text to a syntax tree. Names are not resolved here.

mod declarations;
mod expressions;
mod lexer;
mod parser;
mod patterns;
mod token;
pub(crate) mod tree;

pub(crate) use lexer::is_symbol;
pub use parser::MAX_NESTING;
pub(crate) use parser::{parse_file, parse_items, parse_pattern};
