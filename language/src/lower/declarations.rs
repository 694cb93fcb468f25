//! Constants, parameters, inputs, functions and kernels.

use std::collections::BTreeMap;

use super::{Callee, Declared, Global, Lowering};
use crate::diagnostic::Diagnostic;
use crate::ir::{Constant, Definition, Extern, Field, Filter, Function, InputForm};
use crate::output::Names;
use crate::syntax::tree::{self, Declaration, Name, Typed};
use crate::value::Type;

/// Adds a name to a namespace, unless it is taken.
fn declare<T>(
    names: &mut BTreeMap<String, Declared<T>>,
    name: &Name,
    position: usize,
    meaning: T,
) -> Option<Diagnostic> {
    if let Some(first) = names.get(&name.text) {
        let error = Diagnostic::error(name.span, format!("`{}` is declared twice", name.text));
        return Some(error.also(first.span, "first declared here").help("rename one of the two"));
    }
    names.insert(name.text.clone(), Declared { meaning, span: name.span, position });
    None
}

/// Returns a counter's value, and then raises it.
fn next(counter: &mut usize) -> usize {
    std::mem::replace(counter, *counter + 1)
}

impl Lowering {
    /// Makes every declared name known, since declarations see one another in any order.
    pub(super) fn declare_all(&mut self, declarations: &[Declaration]) {
        let (mut constants, mut functions, mut externs) = (0, 0, 0);
        for (position, Declaration { name, kind }) in declarations.iter().enumerate() {
            let mut value = |global| declare(&mut self.globals, name, position, global);
            let mut callee = |callee, least, most| declare(&mut self.callees, name, position, (callee, least, most));
            let clash = match kind {
                tree::Declared::Constant(expr) => value(match expr.as_rule() {
                    Some(rule) => Global::Rule(rule.index, rule.name.as_ref().unwrap_or(name).text.as_str().into()),
                    None => Global::Constant(next(&mut constants), "constant"),
                }),
                tree::Declared::Param(_) => value(Global::Constant(next(&mut constants), "parameter")),
                tree::Declared::Lines | tree::Declared::Table(_) | tree::Declared::WholeFile(_) => {
                    value(Global::Constant(next(&mut constants), "input"))
                }
                tree::Declared::Function(all, _) => {
                    callee(Callee::Function(next(&mut functions)), all.len(), all.len())
                }
                tree::Declared::Extern { signature, .. } => {
                    let (least, most) = signature.as_ref().map_or((2, 4), |(all, _)| (all.len(), all.len()));
                    callee(Callee::Extern(next(&mut externs)), least, most)
                }
            };
            self.errors.extend(clash);
        }
    }

    pub(super) fn declarations(&mut self, all: &[Declaration]) -> (Vec<Function>, Vec<Constant>, Vec<Extern>) {
        let (mut functions, mut constants, mut externs) = (Vec::new(), Vec::new(), Vec::new());
        for Declaration { name, kind } in all {
            self.uses.push(Vec::new());
            let (name, span) = (name.text.as_str().into(), name.span);
            let definition = match kind {
                tree::Declared::Constant(expr) => {
                    let body = self.body(|lowering| lowering.expr(expr));
                    if expr.as_rule().is_some() {
                        continue;
                    }
                    Definition::Let(body)
                }
                tree::Declared::Param(expr) => Definition::Param(self.body(|lowering| lowering.expr(expr))),
                tree::Declared::Lines => Definition::Input(InputForm::Lines),
                tree::Declared::WholeFile(ty) => Definition::Input(InputForm::Whole(self.type_among(
                    ty,
                    &[Type::String, Type::Bytes],
                    "a whole file",
                ))),
                tree::Declared::Table(columns) => Definition::Input(InputForm::Rows(self.columns(columns))),
                tree::Declared::Function(parameters, expr) => {
                    let parameters = self.parameters(parameters);
                    functions.push(Function {
                        name,
                        span,
                        parameters,
                        body: self.body(|lowering| lowering.expr(expr)),
                    });
                    continue;
                }
                tree::Declared::Extern { signature, path } => {
                    let signature = signature.as_ref().map(|(parameters, result)| self.signature(parameters, result));
                    externs.push(Extern { name, span, path: path.clone(), signature });
                    continue;
                }
            };
            constants.push(Constant { name, span, definition });
        }
        (functions, constants, externs)
    }

    pub(super) fn outputs(&mut self, all: &[(Name, Vec<Name>)]) -> Names {
        let (mut tags, mut names) = (BTreeMap::new(), Names::default());
        for (tag, columns) in all {
            if !crate::syntax::is_symbol(&tag.text) {
                self.fail(
                    Diagnostic::error(tag.span, "a tag starts with a capital letter")
                        .help("write it as the molecules do"),
                );
            }
            let mut seen = BTreeMap::new();
            self.errors.extend(declare(&mut tags, tag, 0, ()));
            self.errors.extend(columns.iter().filter_map(|column| declare(&mut seen, column, 0, ())));
            if let Some(column) = columns.iter().find(|column| column.text == "tag") {
                self.fail(
                    Diagnostic::error(column.span, "the column `tag` holds the molecule's tag")
                        .help("choose another name"),
                );
            }
            names.0.insert(tag.text.clone(), columns.iter().map(|column| column.text.clone()).collect());
        }
        names
    }

    fn type_among(&mut self, name: &Name, allowed: &[Type], what: &str) -> Filter {
        let errors = self.errors.len();
        let filter = self.filter(name);
        if errors == self.errors.len() && !allowed.iter().any(|ty| filter == Filter::Type(*ty)) {
            let choices = allowed.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
            let error = Diagnostic::error(name.span, format!("{what} cannot have the type `{}`", name.text));
            self.fail(error.help(format!("use one of {choices}")));
        }
        filter
    }

    fn signature(&mut self, parameters: &[Typed], result: &Name) -> (Vec<Field>, Filter) {
        let mut number = |ty| self.type_among(ty, &[Type::Int, Type::Float], "a kernel function's argument or result");
        (
            parameters
                .iter()
                .map(|p| Field { name: p.name.text.clone(), filter: number(&p.ty), allows_missing: false })
                .collect(),
            number(result),
        )
    }

    fn columns(&mut self, columns: &[Typed]) -> Vec<Field> {
        const CELLS: [Type; 7] =
            [Type::Int, Type::Float, Type::String, Type::Bool, Type::Symbol, Type::List, Type::Map];
        let lists_files =
            matches!(columns, [name, contents] if name.ty.text == "String" && contents.ty.text == "Bytes");
        let mut seen = BTreeMap::new();
        let field = |Typed { name, ty, allows_missing }: &Typed| {
            if let Some(first) = seen.insert(name.text.to_lowercase(), name.span) {
                let error = Diagnostic::error(name.span, format!("there are two columns called `{}`", name.text));
                self.fail(error.also(first, "the first").help("rename one; a header's letter case does not count"));
            }
            let open = lists_files || matches!(&*ty.text, "Number" | "Object" | "Any");
            Field {
                name: name.text.clone(),
                filter: if open { self.filter(ty) } else { self.type_among(ty, &CELLS, "a column") },
                allows_missing: *allows_missing,
            }
        };
        columns.iter().map(field).collect()
    }
}
