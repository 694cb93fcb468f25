//! A program made ready to evaluate: once for all threads, and then once for each.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use kernels::StepTerms;
use language::ir::{self, Definition, Program, Span};
use language::value::Value;
use model::CallRecord;

use crate::batch::Batch;
use crate::eval::{Callee, Context, Fault, Outcome, Scope, matches_alone};
use crate::host::{Externs, Halt, Host, Unattended};
use crate::native::Modules;
use crate::scalar::Grid;

/// What all threads share of a program.
pub struct Compiled {
    program: Arc<Program>,
    pub(crate) modules: Modules,
}

impl Compiled {
    pub fn new(program: Arc<Program>) -> Arc<Self> {
        Arc::new(Self { program, modules: Modules::default() })
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }
}

/// One thread's evaluator. A clone is the same machine.
#[derive(Clone)]
pub struct Machine(Rc<State>);

struct State {
    compiled: Arc<Compiled>,
    constants: Vec<Lazy>,
    functions: Vec<OnceCell<Callee>>,
    externs: RefCell<Option<Box<dyn Externs>>>,
}

#[derive(Default)]
struct Lazy {
    outcome: RefCell<Option<Outcome<Value>>>,
    evaluating: Cell<bool>,
    grid: OnceCell<Option<Rc<Grid>>>,
}

impl Machine {
    pub fn new(compiled: Arc<Compiled>) -> Self {
        let constants = compiled.program.constants.iter().map(|_| Lazy::default()).collect();
        let functions = compiled.program.functions.iter().map(|_| OnceCell::new()).collect();
        Self(Rc::new(State { compiled, constants, functions, externs: RefCell::new(None) }))
    }

    pub fn compiled(&self) -> &Arc<Compiled> {
        &self.0.compiled
    }

    pub fn program(&self) -> &Program {
        &self.0.compiled.program
    }

    /// Supplies a parameter, an input, or a constant that was evaluated elsewhere. Comes before anything that reads it.
    pub fn set_constant(&self, index: usize, value: Value) {
        self.0.constants[index].outcome.replace(Some(Ok(value)));
    }

    pub fn set_externs(&self, externs: Box<dyn Externs>) {
        self.0.externs.replace(Some(externs));
    }

    /// Takes a step with the kernels on these terms, and gives what they recorded.
    pub(crate) fn recording_calls<T>(&self, terms: StepTerms, step: impl FnOnce() -> T) -> (T, Vec<CallRecord>) {
        if let Some(externs) = &mut *self.0.externs.borrow_mut() {
            externs.begin_step(terms);
        }
        (step(), self.0.externs.borrow_mut().as_mut().map(|externs| externs.end_step()).unwrap_or_default())
    }

    pub fn constant(&self, index: usize, host: &mut dyn Host) -> Result<Value, Halt> {
        Context::run(self, host, |context| self.force(index, context)).map_err(|fault| fault.into_halt())
    }

    pub fn evaluate(&self, body: &ir::Body, host: &mut dyn Host) -> Result<Value, Halt> {
        self.evaluate_body(body, host).map_err(|fault| fault.into_halt())
    }

    /// The molecules of a body that gives a solution, released but not reacted.
    pub fn release(&self, body: &ir::Body, host: &mut dyn Host) -> Result<Batch, Halt> {
        match self.evaluate(body, host)?.released() {
            Some(Value::Solution(solution)) => Ok(Batch::from_solution(&solution)),
            Some(molecule) => Ok(Batch::from_iter([molecule])),
            None => Err(Fault::not_a_number(body.expr.span).into_halt()),
        }
    }

    pub fn first_solution(&self, host: &mut dyn Host) -> Result<Batch, Halt> {
        self.release(&self.program().main, host)
    }

    /// Whether a value matches a pattern whose frame has this many slots.
    pub fn matches(&self, pattern: &ir::Pattern, slots: usize, value: &Value) -> bool {
        Context::run(self, &mut Unattended, |context| matches_alone(pattern, slots, value, context)).unwrap_or(false)
    }

    fn evaluate_body(&self, body: &ir::Body, host: &mut dyn Host) -> Outcome<Value> {
        let mut scope = Scope::new(self.program(), body.slots);
        let code = scope.expression(&body.expr);
        Context::run(self, host, |context| {
            context.reserve_frame(body.slots);
            code.value(context)
        })
    }

    /// A constant's value. Its work is not counted, since only the first reader would pay it.
    #[inline]
    pub(crate) fn force(&self, index: usize, context: &mut Context) -> Outcome<Value> {
        if let Some(outcome) = &*self.0.constants[index].outcome.borrow() {
            return outcome.clone();
        }
        self.evaluate_constant(index, context)
    }

    #[cold]
    fn evaluate_constant(&self, index: usize, context: &mut Context) -> Outcome<Value> {
        let (lazy, constant) = (&self.0.constants[index], &self.program().constants[index]);
        let (Definition::Let(body) | Definition::Param(body)) = &constant.definition else {
            return Err(Fault::error(constant.span, format!("the input `{}` was not given", constant.name)));
        };
        if lazy.evaluating.replace(true) {
            return Err(Fault::error(constant.span, format!("the constant `{}` depends on itself", constant.name)));
        }
        let work = context.work;
        let outcome = self.evaluate_body(body, &mut |_| context.host.poll(work)).map_err(Fault::hardened);
        lazy.evaluating.set(false);
        if !outcome.as_ref().is_err_and(|fault| fault.interrupts()) {
            lazy.outcome.replace(Some(outcome.clone()));
        }
        outcome
    }

    /// A constant's value, if it is an Int and has been evaluated.
    #[inline]
    pub(crate) fn known_int(&self, index: usize) -> Option<i64> {
        if let Some(Ok(Value::Int(number))) = *self.0.constants[index].outcome.borrow() { Some(number) } else { None }
    }

    /// The value of a constant, as a table of numbers if it is one.
    pub(crate) fn grid(&self, index: usize, value: &Value) -> Option<Rc<Grid>> {
        self.0.constants[index].grid.get_or_init(|| Grid::new(value).map(Rc::new)).clone()
    }

    #[inline]
    pub(crate) fn callee(&self, index: usize) -> &Callee {
        self.0.functions[index].get_or_init(|| Callee::new(self.program(), index))
    }

    pub(crate) fn call_extern(
        &self,
        index: usize,
        arguments: &[Value],
        span: Span,
        context: &mut Context,
    ) -> Outcome<Value> {
        match &mut *self.0.externs.borrow_mut() {
            Some(externs) => externs.call(index, arguments, context).map_err(|error| Fault::from_extern(error, span)),
            None => {
                Err(Fault::error(span, format!("the kernel `{}` is not loaded", self.program().externs[index].name)))
            }
        }
    }
}
