//! A module against the `extern` that declares it.

use std::sync::Arc;

use files::Files;
use language::ir::{Extern, Field, Filter};
use language::value::Type;
use wasmparser::ValType;

use super::call::WasiCommand;
use super::fitness::Offer;
use super::module::{self, Compiled, Flavour};
use super::native::NativeCommand;
use super::{Command, Unfit};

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
    fn of(ty: &ValType) -> Option<Self> {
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
    let Some((fields, result)) = &declared.signature else {
        let (module, ()) = module::compiled(blob, files, Flavour::Command, check_command)?;
        return Ok(Kind::Command(Box::new(WasiCommand { name, module })));
    };
    let check = |offer: &Offer| check_function(offer, &name, fields, result);
    let (module, parameters) = module::compiled(blob, files, Flavour::Function, check)?;
    let is_pure = module.pure_exports.iter().any(|pure| **pure == *name);
    Ok(Kind::Function(Function { name, module, parameters, is_pure }))
}

fn check_command(offer: &Offer) -> Result<(), Unfit> {
    if offer.function(START).is_some_and(|ty| ty.params().is_empty() && ty.results().is_empty()) {
        return Ok(());
    }
    let help = format!("build it with a `main`, or declare one of its functions with its types; {}", offer.describe());
    Err(Unfit::new("is not a WASI command", help))
}

fn check_function(
    offer: &Offer,
    name: &str,
    fields: &[Field],
    result: &Filter,
) -> Result<Vec<(String, Number)>, Unfit> {
    let Some(ty) = offer.function(name) else {
        let advice = match offer.function(START) {
            Some(_) => "to run it as a command, declare it with no parameters".into(),
            None => format!("link it with `-Wl,--export={name}`"),
        };
        return Err(Unfit::new(format!("exports no function `{name}`"), format!("{}; {advice}", offer.describe())));
    };
    let parameters: Option<Vec<_>> = ty.params().iter().map(Number::of).collect();
    let results: Option<Vec<_>> = ty.results().iter().map(Number::of).collect();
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
