//! Calls of functions, kernels and built-ins, in both notations.

use super::patterns::{built_in_type, is_capitalised};
use super::{Callee, Lowering};
use crate::builtin::BUILTINS;
use crate::diagnostic::{Diagnostic, closest};
use crate::ir::{BinaryOp, Builtin, ExprKind, Filter, Literal};
use crate::syntax::tree::{self, Name};
use crate::value::Type;

/// Classes whose static methods could pass for one of our functions applied to a symbol.
const UTILITY_CLASSES: [&str; 7] = ["Arrays", "Collections", "Objects", "Character", "System", "Files", "StrictMath"];

/// What other languages call our built-ins.
const FOREIGN_NAMES: [(&str, &str); 14] = [
    ("size", "length"),
    ("len", "length"),
    ("toUpperCase", "upper"),
    ("toLowerCase", "lower"),
    ("parseInt", "int"),
    ("parseLong", "int"),
    ("parseDouble", "float"),
    ("ln", "log"),
    ("isNaN", "isnan"),
    ("average", "mean"),
    ("gauss", "normal"),
    ("containsKey", "contains"),
    ("reversed", "reverse"),
    ("sorted", "sort"),
];

#[derive(Clone, Copy)]
enum Target {
    Declared(Callee, usize),
    Builtin(Builtin),
    Try,
    Equals,
}

pub(crate) fn java_class(class: &Name) -> Diagnostic {
    Diagnostic::error(class.span, format!("the Java class `{}` is not available here", class.text))
        .help("use a built-in, or compile the code to a WebAssembly kernel and declare it with `extern`")
}

/// A built-in, with the least and the most arguments that it takes.
fn predefined(name: &str) -> Option<(Target, usize, usize)> {
    let name = match name {
        "try" => return Some((Target::Try, 1, 1)),
        "equals" => return Some((Target::Equals, 2, 2)),
        "intValue" | "longValue" => "int",
        "doubleValue" | "floatValue" => "float",
        "toString" => "str",
        "substring" => "slice",
        "indexOf" => "find",
        "replace" => "replaceAll",
        "round" => return Some((Target::Builtin(Builtin::Round), 1, 2)),
        _ => name,
    };
    BUILTINS
        .iter()
        .find(|entry| entry.0 == name)
        .map(|(_, builtin, least, most)| (Target::Builtin(*builtin), *least, *most))
}

impl Lowering {
    fn target(&self, name: &str) -> Option<(Target, usize, usize)> {
        let Some(declared) = self.callees.get(name) else { return predefined(name) };
        let (callee, least, most) = declared.meaning;
        Some((Target::Declared(callee, declared.position), least, most))
    }

    pub(super) fn is_function(&self, name: &str) -> bool {
        self.target(name).is_some()
    }

    pub(super) fn call(&mut self, name: &Name, arguments: &[tree::Expr]) -> ExprKind {
        self.apply(self.target(&name.text), name, arguments)
    }

    fn apply(&mut self, target: Option<(Target, usize, usize)>, name: &Name, arguments: &[tree::Expr]) -> ExprKind {
        let mut arguments = self.exprs(arguments);
        let Some((target, least, most)) = target else {
            let error = Diagnostic::error(name.span, format!("unknown function `{}`", name.text));
            return self.fail(error.help(self.advice_on_function(&name.text)));
        };
        if !(least..=most).contains(&arguments.len()) {
            return self.fail(self.wrong_count(name, least, most, arguments.len()));
        }
        match target {
            Target::Declared(Callee::Function(index), position) => {
                self.depend_on(position);
                ExprKind::Call(index, arguments)
            }
            Target::Declared(Callee::Extern(index), _) => ExprKind::Extern(index, arguments),
            Target::Builtin(Builtin::Round) if arguments.len() == 2 => ExprKind::Builtin(Builtin::RoundTo, arguments),
            Target::Builtin(builtin) => ExprKind::Builtin(builtin, arguments),
            Target::Try => ExprKind::Try(arguments.remove(0).into()),
            Target::Equals => ExprKind::Binary(BinaryOp::Equal, arguments.remove(0).into(), arguments.remove(0).into()),
        }
    }

    fn wrong_count(&self, name: &Name, least: usize, most: usize, given: usize) -> Diagnostic {
        let wanted = match (least, most) {
            (1, 1) => "1 argument".into(),
            (_, usize::MAX) => format!("{least} or more arguments"),
            _ if least == most => format!("{least} arguments"),
            _ if least + 1 == most => format!("{least} or {most} arguments"),
            _ => format!("{least} to {most} arguments"),
        };
        let error = Diagnostic::error(name.span, format!("`{}` takes {wanted}, but is given {given}", name.text));
        match self.callees.get(&name.text) {
            Some(declared) if least < most => error
                .also(declared.span, "declared here")
                .help("a command takes its arguments, its standard input, and optionally files and options"),
            Some(declared) => error.also(declared.span, "declared here"),
            None => error,
        }
    }

    fn advice_on_function(&self, name: &str) -> String {
        let known = self.callees.keys().map(String::as_str).chain(BUILTINS.iter().map(|entry| entry.0));
        let foreign = FOREIGN_NAMES.iter().find(|(foreign, _)| *foreign == name).map(|(_, ours)| *ours);
        if self.visible(name).is_some() || self.globals.contains_key(name) {
            format!("`{name}` is a value; index a list with `{name}[i]`, and put a rule in a solution to make it react")
        } else if let Some(other) = foreign.or_else(|| self.reports_more().then(|| closest(name, known))?) {
            format!("did you mean `{other}`?")
        } else if is_capitalised(name) {
            format!("a tagged molecule is written `{name}:a:b`")
        } else {
            format!("declare it with `let {name}(x) = ... in`, or as a kernel with `extern`")
        }
    }

    /// The name that `expr` is, if nothing binds it.
    fn unbound(&self, expr: &tree::Expr) -> Option<Name> {
        let tree::ExprKind::Name(text) = &expr.kind else { return None };
        (self.visible(text).is_none() && !self.globals.contains_key(text))
            .then(|| Name { text: text.clone(), span: expr.span })
    }

    pub(super) fn method(&mut self, name: &Name, arguments: &[tree::Expr]) -> ExprKind {
        if let (tree::ExprKind::Field(owner, field), false) = (&arguments[0].kind, self.is_function(&name.text)) {
            // In `System.out.println(x)`, the class is the cause.
            let errors = self.errors.len();
            let value = self.field(owner, field);
            if self.errors.len() > errors {
                return value;
            }
        }
        let Some(class) = self.unbound(&arguments[0]).filter(|class| is_capitalised(&class.text)) else {
            return self.call(name, arguments);
        };
        let target = self.target(&name.text);
        if class.text == "Math" {
            // `let abs(x) = Math.abs(x)` wraps the built-in.
            let is_own = matches!(target, Some((Target::Declared(_, position), ..)) if position + 1 == self.uses.len());
            return self.apply(predefined(&name.text).filter(|_| is_own).or(target), name, &arguments[1..]);
        }
        let is_class = built_in_type(&class.text).is_some() || UTILITY_CLASSES.contains(&&*class.text);
        match target {
            Some((_, least, most)) if !is_class && (least..=most).contains(&arguments.len()) => {
                self.call(name, arguments)
            }
            _ => self.fail(java_class(&class)),
        }
    }

    pub(super) fn field(&mut self, owner: &tree::Expr, name: &Name) -> ExprKind {
        if let tree::ExprKind::Field(outer, package) = &owner.kind {
            return crate::with_stack(|| self.field(outer, package));
        }
        let Some(class) = self.unbound(owner) else {
            let error = Diagnostic::error(name.span, format!("values have no fields, so there is no `.{}`", name.text));
            return self
                .fail(error.help("call a function with parentheses, `a.f()`, or take a tuple's field with `a[0]`"));
        };
        ExprKind::Literal(match (&*class.text, &*name.text) {
            ("Integer", "MAX_VALUE") => Literal::Int(i32::MAX.into()),
            ("Integer", "MIN_VALUE") => Literal::Int(i32::MIN.into()),
            ("Long", "MAX_VALUE") => Literal::Int(i64::MAX),
            ("Long", "MIN_VALUE") => Literal::Int(i64::MIN),
            ("Math", "PI") => Literal::Float(std::f64::consts::PI),
            ("Math", "E") => Literal::Float(std::f64::consts::E),
            _ => return self.fail(java_class(&Name { text: format!("{}.{}", class.text, name.text), ..class })),
        })
    }

    pub(super) fn conversion(&mut self, ty: &Name, arguments: &[tree::Expr]) -> ExprKind {
        let builtin = match built_in_type(&ty.text) {
            Some(Filter::Type(Type::Int)) => Builtin::Int,
            Some(Filter::Type(Type::Float)) => Builtin::Float,
            Some(Filter::Type(Type::String)) => Builtin::Str,
            None if !is_capitalised(&ty.text) && !matches!(&*ty.text, "short" | "byte" | "char") => {
                let error = Diagnostic::error(ty.span, format!("`{}` is not a number type to convert to", ty.text));
                return self.fail(error.help("use `int` or `float`; or is a comma or an operator missing after this?"));
            }
            _ => return self.fail(java_class(ty)),
        };
        self.apply(Some((Target::Builtin(builtin), 1, 1)), ty, arguments)
    }
}
