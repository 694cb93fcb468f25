//! The ways in: a whole program, and items or a pattern that refer to one.

use std::io::{self, Read};
use std::path::Path;

use crate::diagnostic::{Diagnostic, Diagnostics, MAX_DIAGNOSTICS};
use crate::ir::{Body, Pattern, Program, Span};
use crate::lower::Lowering;
use crate::{input, syntax, warnings};

/// The longest program. Data belongs in an `input`.
pub const MAX_PROGRAM_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Compiled {
    pub program: Program,
    pub warnings: Vec<Diagnostic>,
}

/// A pattern on its own, with the size of its frame.
#[derive(Clone, Debug)]
pub struct Query {
    pub slots: usize,
    pub pattern: Pattern,
}

/// Reads a program's text: UTF-8, or UTF-16 with a byte-order mark.
pub fn read_program(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_PROGRAM_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_PROGRAM_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, too_long()));
    }
    let unreadable = |line| {
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not UTF-8; save the program as UTF-8 text"))
    };
    let text = input::decode(&bytes).map_err(unreadable)?;
    // Diagnostics count only `\n` as the end of a line.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn too_long() -> String {
    format!("a program may have at most {} MiB; read its data with `input`", MAX_PROGRAM_BYTES >> 20)
}

/// Runs one compilation of `text`, and renders its errors.
fn attempt<T>(file: &str, text: &str, run: impl FnOnce() -> Result<T, Vec<Diagnostic>>) -> Result<T, Diagnostics> {
    let outcome = if text.len() > MAX_PROGRAM_BYTES {
        Err(vec![Diagnostic::error(Span::default(), too_long())])
    } else {
        // Dropping and walking a tree of the greatest depth takes this much in an unoptimised build.
        stacker::maybe_grow(1 << 20, 4 << 20, run)
    };
    outcome.map_err(|errors| Diagnostics::new(file, text, errors))
}

/// Checks a program. `file` is only what diagnostics call it.
pub fn compile(file: &str, text: &str) -> Result<Compiled, Diagnostics> {
    attempt(file, text, || {
        let tree = syntax::parse_program(text)?;
        let (program, mut findings) = Lowering::new(&tree).program(&tree, file, text)?;
        let mut warnings = warnings::find(&program, &findings.inline_rules);
        warnings.append(&mut findings.warnings);
        warnings.sort_by_key(|warning| warning.span.start);
        warnings.truncate(MAX_DIAGNOSTICS);
        Ok(Compiled { program, warnings })
    })
}

/// Checks items that may use the declarations of `program`, but define no rule. The body is a solution of them, and its
/// spans refer to `text`.
pub fn compile_items(program: &Program, text: &str) -> Result<Body, Diagnostics> {
    attempt("items", text, || {
        Lowering::new(&syntax::parse_program(&program.source)?).injection(&syntax::parse_items(text)?, text.len())
    })
}

/// Checks a pattern as a reactant of a rule of `program`.
pub fn compile_pattern(program: &Program, text: &str) -> Result<Query, Diagnostics> {
    attempt("pattern", text, || {
        Lowering::new(&syntax::parse_program(&program.source)?).query(&syntax::parse_pattern(text)?)
    })
}
