//! A module against the `extern` that declares it.

use std::sync::Arc;

use files::Files;
use language::ir::{Extern, Field, Filter};
use language::value::Type;
use wasmtime::{ExternType, FuncType, Module, ValType};

use super::call::WasiCommand;
use super::module::{self, Compiled, Flavour};
use super::native::NativeCommand;
use super::{Command, Unfit, instrument};

/// A command's entry point.
pub(super) const START: &str = "_start";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Number {
    I32,
    I64,
    F32,
    F64,
}

impl Number {
    fn of(ty: ValType) -> Option<Self> {
        match ty {
            ValType::I32 => Some(Number::I32),
            ValType::I64 => Some(Number::I64),
            ValType::F32 => Some(Number::F32),
            ValType::F64 => Some(Number::F64),
            _ => None,
        }
    }

    pub fn declared_as(self) -> Type {
        if matches!(self, Number::I32 | Number::I64) { Type::Int } else { Type::Float }
    }
}

pub(super) struct Function {
    pub name: Arc<str>,
    pub module: Arc<Compiled>,
    pub parameters: Vec<(String, Number)>,
    /// Whether a call leaves its instance as it was.
    pub is_pure: bool,
}

pub(super) struct Kernel {
    pub name: Arc<str>,
    pub kind: Kind,
}

pub(super) enum Kind {
    Function(Function),
    Command(Box<dyn Command>),
}

impl Kernel {
    /// `blob` is the kernel's part of the job's package.
    pub fn load(declared: &Extern, blob: &[u8], files: &Files) -> Result<Self, Unfit> {
        let kind = match NativeCommand::load(blob, files) {
            None => load_module(declared, blob, files)?,
            Some(command) if declared.signature.is_none() => Kind::Command(Box::new(command?)),
            Some(_) => {
                return Err(Unfit::new(
                    "is not a WebAssembly module",
                    "to run it as a command, declare it with no parameters",
                ));
            }
        };
        Ok(Kernel { name: declared.name.clone(), kind })
    }
}

fn load_module(declared: &Extern, blob: &[u8], files: &Files) -> Result<Kind, Unfit> {
    let name = declared.name.clone();
    let flavour = if declared.signature.is_some() { Flavour::Function } else { Flavour::Command };
    let module = module::compiled(blob, files, flavour)?;
    let exports = module.linked.module();
    match &declared.signature {
        Some((fields, result)) => {
            let parameters = check_function(exports, &name, fields, result)?;
            let is_pure = module.pure_exports.iter().any(|pure| **pure == *name);
            Ok(Kind::Function(Function { name, module, parameters, is_pure }))
        }
        None if exported(exports, START).is_some_and(|ty| ty.params().len() + ty.results().len() == 0) => {
            Ok(Kind::Command(Box::new(WasiCommand { name, module })))
        }
        None => {
            let help =
                format!("build it with a `main`, or declare one of its functions with its types; {}", offer(exports));
            Err(Unfit::new("is not a WASI command", help))
        }
    }
}

fn exported(module: &Module, name: &str) -> Option<FuncType> {
    if let ExternType::Func(ty) = module.get_export(name)? { Some(ty) } else { None }
}

fn offer(module: &Module) -> String {
    let is_callable = |name: &&str| {
        !name.starts_with('_') && !name.starts_with(instrument::PREFIX) && exported(module, name).is_some()
    };
    let names = module.exports().map(|export| export.name()).filter(is_callable).take(12);
    let names: Vec<_> = names.map(|name| format!("`{}`", name.escape_debug())).collect();
    if names.is_empty() { "it exports no function by name".into() } else { format!("it exports {}", names.join(", ")) }
}

fn check_function(
    module: &Module,
    name: &str,
    fields: &[Field],
    result: &Filter,
) -> Result<Vec<(String, Number)>, Unfit> {
    let Some(ty) = exported(module, name) else {
        let advice = match exported(module, START) {
            Some(_) => "to run it as a command, declare it with no parameters".into(),
            None => format!("link it with `-Wl,--export={name}`"),
        };
        return Err(Unfit::new(format!("exports no function `{name}`"), format!("{}; {advice}", offer(module))));
    };
    let parameters: Option<Vec<_>> = ty.params().map(Number::of).collect();
    let results: Option<Vec<_>> = ty.results().map(Number::of).collect();
    let (Some(parameters), Some(&[returned])) = (parameters, results.as_deref()) else {
        return Err(Unfit::new(
            format!("exports `{name}` as {ty}"),
            "a kernel function takes numbers and returns one number",
        ));
    };
    let declared = fields.iter().map(|field| field.filter.clone()).chain([result.clone()]);
    if declared.eq(parameters.iter().chain([&returned]).map(|number| Filter::Type(number.declared_as()))) {
        return Ok(fields.iter().map(|field| field.name.clone()).zip(parameters).collect());
    }
    let typed = |(at, number): (usize, &Number)| {
        format!(
            "{}::{}",
            fields.get(at).map_or_else(|| format!("arg{}", at + 1), |field| field.name.clone()),
            number.declared_as()
        )
    };
    let typed = parameters.iter().enumerate().map(typed).collect::<Vec<_>>().join(", ");
    Err(Unfit::new(
        format!("exports `{name}` with other types"),
        format!("declare it as `{name}({typed})::{}`", returned.declared_as()),
    ))
}
