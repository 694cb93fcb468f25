//! A program's declarations, and recovery from an error in one.

use super::parser::{Parsed, Parser};
use super::token::Kind;
use super::tree::{Declaration, Declared, Expr, Name, Program, Typed};
use crate::diagnostic::{Diagnostic, MAX_DIAGNOSTICS};
use crate::ir::Span;

impl Parser<'_> {
    pub(super) fn file(mut self, program: &mut Program, is_main: bool) -> Result<(), Vec<Diagnostic>> {
        let mut errors = Vec::new();
        self.rules = program.rules;
        while self.at_declaration() && errors.len() < MAX_DIAGNOSTICS {
            let parsed = match self.word(0) {
                Some("use") => self.library().map(|path| program.uses.push(path)),
                Some("output") => self.output().map(|output| program.outputs.push(output)),
                _ => self.declaration().map(|declaration| program.declarations.push(declaration)),
            };
            if let Err(error) = parsed {
                errors.push(error);
                if !self.skip_to_next_declaration() {
                    return Err(errors);
                }
            }
        }
        let end = match self.peek(0) {
            _ if is_main => self.first_solution().map(|first| (program.solution, program.solution_span) = first),
            Kind::End => Ok(()),
            _ => Err(self.expected("a declaration").help("a file that is brought in with `use` has no solution")),
        };
        errors.extend(end.err().filter(|_| errors.len() < MAX_DIAGNOSTICS));
        program.rules = self.rules;
        program.rule_names.append(&mut self.rule_names);
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    fn at_declaration(&self) -> bool {
        self.fixed(0) == "let" || matches!(self.word(0), Some("param" | "input" | "extern" | "use" | "output"))
    }

    fn library(&mut self) -> Parsed<Name> {
        let help = "write `use \"FILE.hocl\" in`, with a path relative to this file";
        self.advance();
        let path = match self.peek(0) {
            Kind::Str(path) if !path.contains(char::is_control) => Name { text: path.clone(), span: self.span() },
            _ => return Err(self.expected("a file's path").help(help)),
        };
        self.advance();
        self.expect("in", help).map(|()| path)
    }

    fn output(&mut self) -> Parsed<(Name, Vec<Name>)> {
        let help = "name a tag and its columns: `output Rain(town, mm) in`";
        self.advance();
        let tag = self.name()?;
        if self.fixed(0) != "(" {
            return Err(self.expected("`(`").help(help));
        }
        let columns = self.bracketed(")", |parser| parser.separated(",", Self::name))?;
        self.expect("in", help).map(|()| (tag, columns))
    }

    /// Goes to a line that starts, unindented, with a declaration or the solution. Tells whether there is one.
    fn skip_to_next_declaration(&mut self) -> bool {
        while *self.peek(0) != Kind::End {
            if self.starts_line() && (self.at_declaration() || matches!(self.fixed(0), "<" | "⟨")) {
                return true;
            }
            self.advance();
        }
        false
    }

    fn first_solution(&mut self) -> Parsed<(Vec<Expr>, Span)> {
        let start = self.span();
        if !matches!(self.fixed(0), "<" | "⟨") {
            let help =
                "a program is declarations, each closed by `in`, and then one solution, such as `< rule, 1, 2 >`";
            return Err(self.expected("a declaration or the solution").help(help));
        }
        let items = self.bracketed(">", Self::items)?;
        if *self.peek(0) != Kind::End {
            return Err(self.expected("the end of the program").help("declarations go before the solution"));
        }
        Ok((items, self.since(start)))
    }

    fn declaration(&mut self) -> Parsed<Declaration> {
        let keyword = self.word(0).unwrap_or("let").to_owned();
        self.advance();
        if keyword == "let" {
            self.eat("rec");
        }
        let name = self.name()?;
        let kind = match &*keyword {
            "let" => self.definition(&name)?,
            "param" => {
                self.expect("=", "a parameter needs a default: `param n = 100 in`")?;
                Declared::Param(self.item()?)
            }
            "input" => self.input()?,
            _ => self.kernel()?,
        };
        self.expect("in", "every declaration ends with `in`, the last one before the solution too")
            .map_err(|e| e.also(name.span, "in this declaration"))?;
        Ok(Declaration { name, kind })
    }

    fn definition(&mut self, name: &Name) -> Parsed<Declared> {
        let help = "write `let name = value in`, or `let name(x, y) = value in` for a function";
        if self.fixed(0) == "(" {
            let parameters = self.bracketed(")", |p| p.separated(",", |p| p.pattern(true)))?;
            self.expect("=", help)?;
            return Ok(Declared::Function(parameters, self.item()?));
        }
        self.expect("=", help)?;
        Ok(Declared::Constant(self.value_named(name)?))
    }

    fn input(&mut self) -> Parsed<Declared> {
        if self.eat("::") {
            return Ok(Declared::WholeFile(self.name()?));
        }
        if self.fixed(0) != "(" {
            return Ok(Declared::Lines);
        }
        let start = self.span();
        let columns = self.typed_names(true)?;
        if columns.is_empty() {
            let error = Diagnostic::error(self.since(start), "a table needs at least one column");
            return Err(error.help("leave out the parentheses to read the file's lines"));
        }
        Ok(Declared::Table(columns))
    }

    fn kernel(&mut self) -> Parsed<Declared> {
        let mut signature = None;
        if self.fixed(0) == "(" {
            let parameters = self.typed_names(false)?;
            self.expect("::", "give the result's type: `extern f(x::Int)::Int from \"f.wasm\" in`")?;
            signature = Some((parameters, self.name()?));
        }
        let (Some("from"), Kind::Str(path)) = (self.word(0), self.peek(1)) else {
            return Err(self.expected("`from \"FILE.wasm\"`").help("name the module, relative to the program"));
        };
        let path = path.clone();
        self.advance();
        self.advance();
        Ok(Declared::Extern { signature, path })
    }

    fn typed_names(&mut self, are_columns: bool) -> Parsed<Vec<Typed>> {
        let typed = |parser: &mut Self| {
            let name = parser.name()?;
            parser.expect("::", &format!("give it a type, as in `{}::Int`", name.text))?;
            Ok(Typed { name, ty: parser.name()?, allows_missing: are_columns && parser.eat("?") })
        };
        self.bracketed(")", |parser| parser.separated(",", typed))
    }
}
