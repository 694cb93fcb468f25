//! Values into a kernel, and values out.

use std::sync::Arc;

use language::Value;
use language::ops::{as_float, brief};
use smallvec::SmallVec;
use wasmtime::{Func, Val};

use crate::ExternError::{self, Failed};
use crate::account::{Account, Bounds};
use crate::interface::{Function, Number, START};
use crate::module::Compiled;
use crate::sandbox::{Sandbox, enter};
use crate::wasi::World;
use crate::{Call, Command, Context, Meter, Outcome, Poll};

/// An instance with the function to call in it.
pub(super) struct Ready {
    sandbox: Sandbox,
    function: Func,
}

/// The error of a function whose run ended so.
fn failure(sandbox: Sandbox, error: wasmtime::Error) -> ExternError {
    let described = sandbox.finish(Err(error)).and_then(|(outcome, _)| Ok(outcome.describe()?));
    described.map_or_else(|error| error, Failed)
}

impl Function {
    fn instantiate(&self, arguments: &[Value], context: &mut Context) -> Result<Ready, ExternError> {
        let call = Call { arguments: arguments.iter().map(Value::to_string).collect(), ..Call::default() };
        let account =
            Account::new(context.limits, Bounds { disk_cap: Some(context.records.disk_cap()), ..Bounds::default() });
        let mut sandbox = Sandbox::new(&self.module, World::new(&self.name, call, context)?, account);
        // Which call makes a kept instance depends on the thread, so making it must count for none.
        let meter = if self.is_pure { &mut Unmetered } else { &mut *context.meter };
        match enter(self.module.flavour, meter, || sandbox.start(&self.module, &self.name)) {
            Ok(function) => Ok(Ready { sandbox, function }),
            Err(error) => Err(failure(sandbox, error)),
        }
    }

    /// A function that may change its instance gets a new one each time, so that no call sees another.
    pub fn call(
        &self,
        values: &[Value],
        context: &mut Context,
        kept: &mut Option<Ready>,
    ) -> Result<Value, ExternError> {
        let arguments = self.parameters.iter().zip(values).map(|((name, number), value)| to_wasm(name, *number, value));
        let arguments = arguments.collect::<Result<SmallVec<[Val; 6]>, _>>()?;
        let Ready { mut sandbox, function } = kept.take().map_or_else(|| self.instantiate(values, context), Ok)?;
        sandbox.account().instructions = 0;
        let mut result = [Val::I32(0)];
        if let Err(error) = enter(self.module.flavour, context.meter, || sandbox.run(function, &arguments, &mut result))
        {
            return Err(failure(sandbox, error));
        }
        *kept = self.is_pure.then_some(Ready { sandbox, function });
        Ok(from_wasm(result[0]))
    }
}

fn from_wasm(result: Val) -> Value {
    let float = |number: f64| Value::Float(if number.is_nan() { f64::NAN } else { number });
    match result {
        Val::I32(number) => Value::Int(number.into()),
        Val::F32(bits) => float(f32::from_bits(bits).into()),
        Val::F64(bits) => float(f64::from_bits(bits)),
        other => Value::Int(other.unwrap_i64()),
    }
}

struct Unmetered;

impl Meter for Unmetered {
    fn spend(&mut self, _: u64) -> Poll {
        Poll::Continue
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
    pub name: Arc<str>,
    pub module: Arc<Compiled>,
}

impl Command for WasiCommand {
    fn run(&self, call: &Call, context: &mut Context) -> Result<Outcome, ExternError> {
        let world = World::new(&self.name, call.clone(), context)?;
        let begun = context.records.begin_call(&self.name, call, context.wanted);
        let mut sandbox = Sandbox::new(&self.module, world, Account::new(context.limits, begun.bounds));
        let run = enter(self.module.flavour, context.meter, || {
            let start = sandbox.start(&self.module, START)?;
            sandbox.run(start, &[], &mut [])
        });
        let Account { instructions, elapsed, .. } = *sandbox.account();
        let (outcome, cut) = sandbox.finish(run)?;
        Ok(Outcome { elapsed: context.records.end_call(begun, instructions, elapsed, cut), ..outcome })
    }
}
