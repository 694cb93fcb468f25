//! The ways in: a whole program, and items or a pattern that refer to one.

use std::collections::BTreeSet;
use std::io::{self, Read as _};
use std::path::Path;

use crate::diagnostic::{Diagnostic, Diagnostics, MAX_DIAGNOSTICS};
use crate::ir::{Body, Pattern, Program, Span};
use crate::lower::Lowering;
use crate::sources::{self, Section};
use crate::syntax::tree;
use crate::{input, syntax, warnings};

/// The longest program, with its libraries. Data belongs in an `input`.
pub const MAX_PROGRAM_BYTES: usize = 16 << 20;
const MAX_LIBRARIES: usize = 1000;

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

/// Runs the compilation of a text of this length.
fn guarded<T>(length: usize, run: impl FnOnce() -> Result<T, Vec<Diagnostic>>) -> Result<T, Vec<Diagnostic>> {
    if length > MAX_PROGRAM_BYTES {
        return Err(vec![Diagnostic::error(Span::default(), too_long())]);
    }
    // Dropping and walking a tree of the greatest depth takes this much in an unoptimised build.
    stacker::maybe_grow(1 << 20, 4 << 20, run)
}

/// Runs one compilation of `text`, and renders its errors.
fn attempt<T>(file: &str, text: &str, run: impl FnOnce() -> Result<T, Vec<Diagnostic>>) -> Result<T, Diagnostics> {
    guarded(text.len(), run).map_err(|errors| Diagnostics::new(file, text, errors))
}

/// Gives the text of a library, by its path from the main file's folder.
type Read<'a> = &'a dyn Fn(&str) -> io::Result<String>;

fn no_files(_: &str) -> io::Result<String> {
    Err(io::Error::other("only a program that is read from a file can use others"))
}

/// Parses each file in `text`, and appends those that they use and that are not there yet.
fn parse(text: &mut String, read: Read, warnings: &mut Vec<Diagnostic>) -> Result<tree::Program, Vec<Diagnostic>> {
    let (mut tree, mut errors, mut end) = (tree::Program::default(), Vec::new(), None);
    let mut known: BTreeSet<_> = sources::sections(text).filter_map(|section| section.path.map(String::from)).collect();
    while let Some(Section { path, range }) = sources::section_at(text, end.unwrap_or(0), end.is_none()) {
        let from = path.map(String::from);
        errors
            .extend(syntax::parse_file(&text[..range.end], range.start, &mut tree, warnings).err().unwrap_or_default());
        for used in std::mem::take(&mut tree.uses) {
            let path = sources::resolve(from.as_deref(), &used.text);
            match known.insert(path.clone()).then(|| read(&path)) {
                Some(Ok(library))
                    if text.len() + library.len() + path.len() < MAX_PROGRAM_BYTES && known.len() <= MAX_LIBRARIES =>
                {
                    sources::append(text, &path, &library)
                }
                Some(Ok(_)) => {
                    let limit = format!("{}; it may use at most {MAX_LIBRARIES} files", too_long());
                    return Err(vec![Diagnostic::error(used.span, limit)]);
                }
                Some(Err(why)) => {
                    let error = Diagnostic::error(used.span, format!("cannot read {}: {why}", used.text));
                    errors.push(error.note("the path is relative to this file"));
                }
                None => {}
            }
        }
        end = Some(range.end);
    }
    if errors.is_empty() { Ok(tree) } else { Err(errors) }
}

fn compile_with(file: &str, mut text: String, read: Read) -> Result<Compiled, Diagnostics> {
    let mut warnings = Vec::new();
    let outcome = guarded(text.len(), || {
        let tree = parse(&mut text, read, &mut warnings)?;
        let (program, mut findings) = Lowering::new(&tree).program(&tree, file, &text)?;
        warnings.extend(warnings::find(&program, &findings.inline_rules, &tree.outputs));
        warnings.append(&mut findings.warnings);
        Ok(program)
    });
    warnings.sort_by_key(|warning| warning.span.start);
    warnings.truncate(MAX_DIAGNOSTICS);
    match outcome {
        Ok(program) => Ok(Compiled { program, warnings }),
        // An `import` that brought in nothing may be the cause of the errors.
        Err(errors) => Err(Diagnostics::new(file, &text, [warnings, errors].concat())),
    }
}

/// Checks a program that is whole in `text`, such as [`Program::source`]. `file` is only what diagnostics call it.
pub fn compile(file: &str, text: &str) -> Result<Compiled, Diagnostics> {
    compile_with(file, text.into(), &no_files)
}

/// Checks the program whose main file at `path` has this `text`, and reads the libraries that it uses.
pub fn compile_file(path: &Path, text: String) -> Result<Compiled, Diagnostics> {
    compile_with(&path.to_string_lossy(), text, &|library| read_program(&path.with_file_name("").join(library)))
}

/// The names that `program` declares, ready to check more text against.
fn declarations(program: &Program) -> Result<Lowering, Vec<Diagnostic>> {
    Ok(Lowering::new(&parse(&mut program.source.clone(), &no_files, &mut Vec::new())?))
}

/// Checks items that may use the declarations of `program`, but define no rule. The body is a solution of them, and its
/// spans refer to `text`.
pub fn compile_items(program: &Program, text: &str) -> Result<Body, Diagnostics> {
    attempt("items", text, || declarations(program)?.injection(&syntax::parse_items(text)?, text.len()))
}

/// Checks a pattern as a reactant of a rule of `program`.
pub fn compile_pattern(program: &Program, text: &str) -> Result<Query, Diagnostics> {
    attempt("pattern", text, || declarations(program)?.query(&syntax::parse_pattern(text)?))
}
