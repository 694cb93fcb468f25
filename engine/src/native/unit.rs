//! A function and all that it calls, typed for one list of argument types.

use language::value::{Type, Value};

use crate::eval::{Context, Fault, Outcome};
use crate::scalar::{Environment, Register, Term, Typed, Typer};

/// Typing gives up after this many bodies, which bounds both the guessing and the module.
const MOST_BODIES: usize = 400;

/// A function with the types of its arguments.
pub(super) struct Instance {
    pub function: usize,
    pub arguments: Vec<Type>,
    pub result: Type,
    pub cost: u64,
    pub parameters: Vec<Register>,
    pub body: Term,
    /// Whether a call was typed with `result` while that was still a guess.
    relied_on: bool,
}

pub(super) struct Unit {
    /// The first is the entry.
    pub instances: Vec<Instance>,
    pub variables: Vec<Type>,
}

struct Builder<'a, 'c> {
    unit: Unit,
    context: &'a mut Context<'c>,
    bodies: usize,
    interruption: Option<Box<Fault>>,
}

impl Unit {
    /// `None` unless every value in it is a number or a Bool, of one type.
    pub fn new(function: usize, arguments: &[Type], context: &mut Context) -> Outcome<Option<Self>> {
        let unit = Self { instances: Vec::new(), variables: Vec::new() };
        let mut builder = Builder { unit, context, bodies: 0, interruption: None };
        let typed = builder.function(function, arguments);
        builder.interruption.map_or(Ok(typed.map(|_| builder.unit)), Err)
    }
}

impl Builder<'_, '_> {
    fn body(&mut self, index: usize, arguments: &[Type]) -> Option<(Vec<Register>, Typed)> {
        self.bodies += 1;
        if self.bodies > MOST_BODIES {
            return None;
        }
        let function = &self.context.machine.program().functions[index];
        let mut typer = Typer { locals: vec![None; function.body.slots], environment: self };
        let parameters = function.parameters.iter().zip(arguments).map(|(pattern, found)| typer.bind(pattern, *found));
        Some((parameters.collect::<Option<_>>()?, typer.term(&function.body.expr)?))
    }
}

impl Environment for Builder<'_, '_> {
    fn constant(&mut self, index: usize) -> Option<Value> {
        self.context.constant_if_sound(index, &mut self.interruption)
    }

    fn intern(&mut self, _text: &Value) -> Option<i64> {
        None
    }

    fn variable(&mut self, found: Type) -> Option<Register> {
        self.unit.variables.push(found);
        Some(self.unit.variables.len() - 1)
    }

    /// A recursive function's result is guessed, and the guess checked against its body.
    fn function(&mut self, function: usize, arguments: &[Type]) -> Option<(usize, Type)> {
        let instances = &mut self.unit.instances;
        if let Some(place) =
            instances.iter().position(|known| known.function == function && known.arguments == arguments)
        {
            instances[place].relied_on = true;
            return Some((place, instances[place].result));
        }
        let (place, cost) = (instances.len(), self.context.machine.callee(function).cost);
        for result in [Type::Int, Type::Float, Type::Bool] {
            let (arguments, parameters, body) = (arguments.to_vec(), Vec::new(), Term::Word(0));
            self.unit.instances.push(Instance {
                function,
                arguments,
                result,
                cost,
                parameters,
                body,
                relied_on: false,
            });
            let typed = self.body(function, &self.unit.instances[place].arguments.clone());
            let instance = &mut self.unit.instances[place];
            let guess_mattered = instance.relied_on;
            if let Some((parameters, Typed(body, found))) =
                typed.filter(|(_, typed)| typed.1 == result || !guess_mattered)
            {
                (instance.parameters, instance.body, instance.result) = (parameters, body, found);
                return Some((place, found));
            }
            self.unit.instances.truncate(place);
            if !guess_mattered {
                break;
            }
        }
        None
    }
}
