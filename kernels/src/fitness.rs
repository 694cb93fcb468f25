//! Whether a module can run here, found in one quick pass before the long work of compiling it.

use std::fmt::Display;

use wasmparser::types::EntityType;
use wasmparser::{FuncType, Parser, Validator, WasmFeatures};

use super::{Unfit, instrument, wasi};

/// What gives the same bytes on every machine. `GC_TYPES` allows the reference to an exception, and no struct or array.
pub(super) const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::EXCEPTIONS)
    .union(WasmFeatures::GC_TYPES);

/// The least that builds a plain C program with a safe stack. `docs/kernels.md` has the whole recipe.
const RECIPE: &str = "zig cc -target wasm32-wasi -O2 -Wl,-z,stack-size=8388608 tool.c -o tool.wasm";

/// The functions that a module exports.
pub(super) struct Offer(Vec<(String, FuncType)>);

impl Offer {
    pub fn function(&self, name: &str) -> Option<&FuncType> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, ty)| ty)
    }

    /// For a message.
    pub fn describe(&self) -> String {
        let names = self.0.iter().map(|(name, _)| name).filter(|name| !name.starts_with('_')).take(12);
        let names: Vec<_> = names.map(|name| format!("`{}`", name.escape_debug())).collect();
        if names.is_empty() {
            "it exports no function by name".into()
        } else {
            format!("it exports {}", names.join(", "))
        }
    }
}

pub(super) fn invalid(error: impl Display) -> Unfit {
    let help = "a kernel is a 32-bit module with no threads or relaxed SIMD; if it is one, copy the file again";
    Unfit::new(format!("is not a module that can run here: {error:#}"), help)
}

pub(super) fn examine(bytes: &[u8]) -> Result<Offer, Unfit> {
    if Parser::is_component(bytes) {
        return Err(Unfit::new(
            "is a WebAssembly component",
            "build it for WASI preview 1: the target `wasm32-wasip1`",
        ));
    }
    if !Parser::is_core_wasm(bytes) {
        let help = format!(
            "compile the source to WebAssembly, as in `{RECIPE}`; `brownian example epidemic --copy .` gives kernels/wasi-cc.sh, which also builds real programs"
        );
        return Err(Unfit::new("is not a WebAssembly module", help));
    }
    let validate = |features| Validator::new_with_features(features).validate_all(bytes);
    let types = validate(FEATURES).map_err(|error| match validate(FEATURES | WasmFeatures::LEGACY_EXCEPTIONS) {
        Ok(_) => Unfit::new(
            "uses the old encoding of exceptions",
            "compile it with `-mllvm -wasm-use-legacy-eh=false`, or convert it with `wasm-opt --translate-to-exnref`",
        ),
        Err(_) => invalid(error),
    })?;
    let types = types.as_ref();
    let function = |entity| if let EntityType::Func(id) = entity { Some(types[id].unwrap_func()) } else { None };
    for (module, name, entity) in types.core_imports().into_iter().flatten() {
        if !function(entity).is_some_and(|ty| wasi::has(module, name, ty)) {
            let help =
                "a kernel can import only WASI preview 1; link everything else into it, for the target `wasm32-wasi`";
            return Err(Unfit::new(
                format!("imports `{}` from `{}`", name.escape_debug(), module.escape_debug()),
                help,
            ));
        }
    }
    let exports = || types.core_exports().into_iter().flatten();
    if let Some((name, _)) = exports().find(|(name, _)| name.starts_with(instrument::PREFIX)) {
        return Err(Unfit::new(format!("exports `{}`", name.escape_debug()), "give that export another name"));
    }
    Ok(Offer(exports().filter_map(|(name, entity)| Some((name.into(), function(entity)?.clone()))).collect()))
}
