//! A function and all that it calls, typed for one list of argument types.

use std::rc::Rc;

use foldhash::HashMap;
use language::value::{Type, Value};

use crate::eval::{Context, Fault, Outcome};
use crate::scalar::{Environment, Grid, Kind, Register, Term, Typed, Typer, with_bindings};

/// Typing gives up after this many bodies, which bounds both the guessing and the module.
const MOST_BODIES: usize = 400;

/// A function with the types of its arguments.
pub(super) struct Instance {
    pub function: usize,
    pub arguments: Vec<Kind>,
    pub result: Kind,
    pub cost: u64,
    pub parameters: Vec<Register>,
    pub body: Term,
    /// Whether a call was typed with `result` while that was still a guess.
    relied_on: bool,
}

pub(super) struct Unit {
    /// The first is the entry.
    pub instances: Vec<Instance>,
    pub variables: HashMap<Register, Type>,
    has_compounds: bool,
}

struct Builder<'a, 'c> {
    unit: Unit,
    context: &'a mut Context<'c>,
    bodies: usize,
    interruption: Option<Box<Fault>>,
}

impl Unit {
    /// A condition on registers, as a function of them that costs no work.
    pub fn of_condition(body: Term, parameters: Vec<Register>, variables: HashMap<Register, Type>) -> Self {
        let arguments = parameters.iter().map(|register| Kind::Word(variables[register])).collect();
        let only = Instance {
            function: 0,
            arguments,
            result: Kind::Word(Type::Bool),
            cost: 0,
            parameters,
            body,
            relied_on: false,
        };
        Self { instances: vec![only], variables, has_compounds: false }
    }

    /// Whether it needs room for tuples or lists.
    pub fn builds(&self) -> bool {
        self.has_compounds || self.instances[0].arguments.iter().any(|kind| !kind.is_word())
    }

    /// `None` unless every value in it is a number, a Bool, or a tuple or list of those, of one kind.
    pub fn new(function: usize, arguments: &[Kind], context: &mut Context) -> Outcome<Option<Self>> {
        let unit = Self { instances: Vec::new(), variables: HashMap::default(), has_compounds: false };
        let mut builder = Builder { unit, context, bodies: 0, interruption: None };
        let typed = builder.function(function, arguments);
        builder.interruption.map_or(Ok(typed.map(|_| builder.unit)), Err)
    }
}

impl Builder<'_, '_> {
    fn body(&mut self, index: usize, arguments: &[Kind]) -> Option<(Vec<Register>, Typed)> {
        self.bodies += 1;
        if self.bodies > MOST_BODIES {
            return None;
        }
        let program = self.context.machine.program();
        let function = &program.functions[index];
        let mut typer =
            Typer { locals: vec![None; function.body.slots], environment: self, program, inline_allowance: 0 };
        let parameters =
            arguments.iter().map(|kind| typer.environment.variable(kind.outer())).collect::<Option<Vec<_>>>()?;
        let values =
            parameters.iter().zip(arguments).map(|(at, kind)| Typed::of_kind(Term::Variable(*at), kind.clone()));
        let bindings = typer.take_apart(&function.parameters, values.collect())?;
        Some((parameters, with_bindings(bindings, typer.term(&function.body.expr)?)))
    }
}

impl Environment for Builder<'_, '_> {
    fn constant(&mut self, index: usize) -> Option<Value> {
        self.context.constant_if_sound(index, &mut self.interruption)
    }

    fn grid(&mut self, index: usize) -> Option<Rc<Grid>> {
        self.context.machine.grid(index, &self.constant(index)?)
    }

    fn variable(&mut self, found: Type) -> Option<Register> {
        self.unit.variables.insert(self.unit.variables.len(), found);
        Some(self.unit.variables.len() - 1)
    }

    fn make_room(&mut self) -> bool {
        self.unit.has_compounds = true;
        true
    }

    /// A recursive function's result is guessed, and the guess checked against its body.
    fn function(&mut self, function: usize, arguments: &[Kind]) -> Option<(usize, Kind)> {
        let instances = &mut self.unit.instances;
        if let Some(place) =
            instances.iter().position(|known| known.function == function && known.arguments == arguments)
        {
            instances[place].relied_on = true;
            return Some((place, instances[place].result.clone()));
        }
        let (place, cost) = (instances.len(), self.context.machine.callee(function).cost);
        let compounds =
            arguments.iter().filter(|kind| !kind.is_word()).cloned().chain(Kind::list(Kind::Word(Type::Int)));
        for result in [Type::Int, Type::Float, Type::Bool].map(Kind::Word).into_iter().chain(compounds) {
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
            if let Some((parameters, typed)) = typed
                && let Some(found) = typed.kind().filter(|found| *found == instance.result || !guess_mattered)
            {
                (instance.parameters, instance.body, instance.result) = (parameters, typed.0, found.clone());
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
