//! Values into a kernel, and values out.

use language::Value;
use language::ops::{as_float, brief};
use smallvec::SmallVec;
use wasmtime::{Func, Val};

use super::Limits;
use super::interface::{Function, Kernel, Number, START};
use super::sandbox::Sandbox;
use super::wasi::World;
use crate::host::ExternError::{self, Failed};

/// An instance with the function to call in it.
pub(super) struct Ready {
    sandbox: Sandbox,
    function: Func,
}

impl Ready {
    fn new(kernel: &Kernel, export: &str, world: World, limits: Limits) -> Result<Self, ExternError> {
        let mut sandbox = Sandbox::new(&kernel.module, world, limits)?;
        let function = sandbox.export(export).expect("loading a kernel checks its export");
        Ok(Ready { sandbox, function })
    }
}

/// A function that may change its instance gets a new one each time, so that no call sees another.
pub(super) fn function(
    kernel: &Kernel,
    function: &Function,
    arguments: &[Value],
    limits: Limits,
    kept: &mut Option<Ready>,
) -> Result<Value, ExternError> {
    let arguments =
        function.parameters.iter().zip(arguments).map(|((name, number), value)| to_wasm(name, *number, value));
    let arguments = arguments.collect::<Result<SmallVec<[Val; 6]>, _>>()?;
    let new = || Ready::new(kernel, &kernel.name, World::new(&kernel.name, limits), limits);
    let mut fresh;
    let ready = match kept {
        Some(ready) => ready,
        // Which call makes the instance depends on the thread, so making it must count for none.
        None if function.is_pure => kept.insert(super::sandbox::enter(kernel.module.flavour, &mut Unmetered, new)?),
        None => {
            fresh = new()?;
            &mut fresh
        }
    };
    ready.sandbox.reset_account();
    let mut result = [Val::I32(0)];
    if let Err(error) = ready.sandbox.run(ready.function, &arguments, &mut result) {
        *kept = None;
        return Err(error);
    }
    let float = |number: f64| Value::Float(if number.is_nan() { f64::NAN } else { number });
    Ok(match result[0] {
        Val::I32(number) => Value::Int(number.into()),
        Val::F32(bits) => float(f32::from_bits(bits).into()),
        Val::F64(bits) => float(f64::from_bits(bits)),
        other => Value::Int(other.unwrap_i64()),
    })
}

struct Unmetered;

impl crate::host::Meter for Unmetered {
    fn spend(&mut self, _: u64) -> crate::host::Poll {
        crate::host::Poll::Continue
    }
}

fn to_wasm(name: &str, number: Number, value: &Value) -> Result<Val, ExternError> {
    let unfit = |wanted: &str| Failed(format!("takes {wanted} for `{name}`, not {}", brief(value)));
    match (number, value, as_float(value)) {
        (Number::I64, Value::Int(n), _) => Ok(Val::I64(*n)),
        (Number::I32, Value::Int(n), _) => i32::try_from(*n).map(Val::I32).map_err(|_| unfit("an Int of 32 bits")),
        (Number::I32 | Number::I64, ..) => Err(unfit("an Int")),
        (_, _, None) => Err(unfit("a number")),
        (Number::F32, _, Some(x)) => Ok(Val::from(if x.is_nan() { f32::NAN } else { x as f32 })),
        (Number::F64, _, Some(x)) => Ok(Val::from(if x.is_nan() { f64::NAN } else { x })),
    }
}

pub(super) fn command(kernel: &Kernel, arguments: &[Value], limits: Limits) -> Result<Value, ExternError> {
    let mut world = World::new(&kernel.name, limits);
    let unfit = |wanted: &str, value: &Value| Failed(format!("takes {wanted}, not {}", brief(value)));
    let is_contents = |value: &Value| matches!(value, Value::String(_) | Value::Bytes(_));
    let [Value::List(words), input, files @ ..] = arguments else {
        return Err(unfit("a list of strings as its arguments", arguments.first().unwrap_or(&Value::list([]))));
    };
    for word in words.iter() {
        match &word {
            Value::String(text) => world.add_argument(text).map_err(Failed)?,
            _ => return Err(unfit("strings as its arguments, which `str` makes of any value", &word)),
        }
    }
    if !is_contents(input) {
        return Err(unfit("a String or Bytes as its standard input", input));
    }
    world.set_input(input.clone());
    for files in files {
        let Value::List(files) = files else { return Err(unfit("a list of name:contents as its files", files)) };
        for file in files.iter() {
            match if let Value::Tuple(fields) = &file { &fields[..] } else { &[] } {
                [Value::String(name), contents] if is_contents(contents) => {
                    world.add_file(name, contents.clone()).map_err(Failed)?
                }
                _ => return Err(unfit("each file as name:contents, a String and a String or Bytes", &file)),
            }
        }
    }

    let Ready { mut sandbox, function } = Ready::new(kernel, START, world, limits)?;
    sandbox.run(function, &[], &mut [])?;
    let (printed, written) = sandbox.into_world().finish();
    let printed = String::from_utf8(printed)
        .map_or_else(|error| Value::bytes(error.into_bytes()), |text| Value::String(text.into()));
    let written = written.into_iter().map(|(name, bytes)| Value::tuple([Value::string(&name), Value::bytes(bytes)]));
    Ok(if files.is_empty() { printed } else { Value::tuple([printed, Value::list(written)]) })
}
