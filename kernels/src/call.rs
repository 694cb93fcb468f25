//! Values into a kernel, and values out.

use language::Value;
use language::ops::{as_float, brief};
use smallvec::SmallVec;
use wasmtime::{Func, Val};

use super::interface::{Function, Number, START};
use super::module::Compiled;
use super::sandbox::Sandbox;
use super::wasi::World;
use super::{Call, Command, Context, Limits, Outcome};
use crate::host::ExternError::{self, Failed};

/// An instance with the function to call in it.
pub(super) struct Ready {
    sandbox: Sandbox,
    function: Func,
}

impl Ready {
    fn new(module: &Compiled, export: &str, world: World, limits: Limits) -> Result<Self, ExternError> {
        let mut sandbox = Sandbox::new(module, world, limits)?;
        let function = sandbox.export(export).expect("loading a kernel checks its export");
        Ok(Ready { sandbox, function })
    }
}

impl Function {
    pub fn call(
        &self,
        arguments: &[Value],
        context: &mut Context,
        kept: &mut Option<Ready>,
    ) -> Result<Value, ExternError> {
        let limits = context.limits;
        super::sandbox::enter(self.module.flavour, context.meter, || call_function(self, arguments, limits, kept))
    }
}

/// A function that may change its instance gets a new one each time, so that no call sees another.
fn call_function(
    function: &Function,
    arguments: &[Value],
    limits: Limits,
    kept: &mut Option<Ready>,
) -> Result<Value, ExternError> {
    let arguments =
        function.parameters.iter().zip(arguments).map(|((name, number), value)| to_wasm(name, *number, value));
    let arguments = arguments.collect::<Result<SmallVec<[Val; 6]>, _>>()?;
    let new = || Ready::new(&function.module, &function.name, World::new(&function.name, limits), limits);
    let mut fresh;
    let ready = match kept {
        Some(ready) => ready,
        // Which call makes the instance depends on the thread, so making it must count for none.
        None if function.is_pure => kept.insert(super::sandbox::enter(function.module.flavour, &mut Unmetered, new)?),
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

pub(super) struct WasiCommand {
    pub name: std::sync::Arc<str>,
    pub module: std::sync::Arc<Compiled>,
}

impl Command for WasiCommand {
    fn run(&self, call: &Call, context: &mut Context) -> Result<Outcome, ExternError> {
        let (limits, start) = (context.limits, std::time::Instant::now());
        let mut world = World::new(&self.name, limits);
        call.arguments.iter().try_for_each(|argument| world.add_argument(argument)).map_err(Failed)?;
        world.set_input(Value::bytes(call.stdin.to_vec()?));
        for (name, contents) in &call.files {
            world.add_file(name, Value::bytes(contents.to_vec()?)).map_err(Failed)?;
        }
        super::sandbox::enter(self.module.flavour, context.meter, || {
            let Ready { mut sandbox, function } = Ready::new(&self.module, START, world, limits)?;
            let ending = sandbox.run_to_end(function, &[], &mut [])?;
            let ([stdout, stderr], written) = sandbox.into_world().finish();
            Ok(Outcome { ending, stdout: stdout.into(), stderr: stderr.into(), written, elapsed: start.elapsed() })
        })
    }
}
