//! A program made ready to evaluate: once for all threads, and then once for each.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use kernels::StepTerms;
use language::ir::{self, Definition, ExprKind, Program, Span};
use language::value::Value;
use model::CallRecord;

use crate::batch::Batch;
use crate::compile::{Environment, Library, Ty};
use crate::fault::{Fault, Outcome};
use crate::host::{Externs, Halt, Host, Meter, Unattended};
use crate::shape::may_match;
use crate::survey::Facts;
use crate::vm::{Compilation, Modules, Vm, address, batch_of, hosted};

/// What all threads share of a program.
pub struct Compiled {
    program: Arc<Program>,
    facts: Facts,
    modules: Arc<Modules>,
}

impl Compiled {
    pub fn new(program: Arc<Program>) -> Arc<Self> {
        Arc::new(Self { facts: Facts::of(&program), program, modules: Arc::default() })
    }

    pub(crate) fn longest_compilation(&self) -> std::time::Duration {
        self.modules.longest_compilation()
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
    externs: RefCell<Option<Box<dyn Externs>>>,
}

#[derive(Default)]
struct Lazy {
    outcome: RefCell<Option<Outcome<Value>>>,
    known: RefCell<Option<Ty>>,
    evaluating: Cell<bool>,
}

impl Machine {
    pub fn new(compiled: Arc<Compiled>) -> Self {
        let constants = compiled.program.constants.iter().map(|_| Lazy::default()).collect();
        Self(Rc::new(State { compiled, constants, externs: RefCell::new(None) }))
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

    /// Frees a constant that nothing will read again.
    pub(crate) fn drop_constant(&self, index: usize) {
        self.0.constants[index].outcome.take();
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

    /// A virtual machine for this program, with no code in it yet.
    pub(crate) fn start(&self, compilation: Compilation, memory_cap: usize) -> Outcome<(Vm, Library)> {
        Ok((Vm::new(self.0.compiled.modules.clone(), compilation, memory_cap)?, Library::new(Rc::new(self.clone()))))
    }

    pub fn constant(&self, index: usize, host: &mut dyn Host) -> Result<Value, Halt> {
        self.force(index, host).map_err(|fault| fault.into_halt())
    }

    pub fn evaluate(&self, body: &ir::Body, host: &mut dyn Host) -> Result<Value, Halt> {
        self.evaluate_body(body, host).map_err(|fault| fault.into_halt())
    }

    /// The molecules of a body that gives a solution, released but not reacted.
    pub fn release(&self, body: &ir::Body, host: &mut dyn Host) -> Result<Batch, Halt> {
        match self.evaluate(body, host)?.released() {
            Some(Value::Solution(solution)) => batch_of(solution.molecules(), host.memory_cap()),
            Some(molecule) => Ok(Batch::from_iter([molecule])),
            None => Err(Fault::not_a_number(body.expr.span)),
        }
        .map_err(|fault| fault.into_halt())
    }

    pub fn first_solution(&self, host: &mut dyn Host) -> Result<Batch, Halt> {
        self.release(&self.program().main, host)
    }

    /// A test of whether values match a pattern whose frame has this many slots.
    pub fn matcher<'p>(
        &self,
        pattern: &'p ir::Pattern,
        slots: usize,
    ) -> Result<impl FnMut(&Value) -> bool + use<'p>, Halt> {
        let prepare = || -> Outcome<_> {
            let (mut vm, mut library) = self.start(Compilation::Never, usize::MAX)?;
            let function = library.matcher(&mut vm.context(), pattern, slots)?;
            Ok((vm, function))
        };
        let (mut vm, function) = hosted(&mut Unattended, prepare).map_err(|fault| fault.into_halt())?;
        Ok(move |value: &Value| {
            let context = &mut vm.context();
            let run = || {
                context.poll(address::SHADOW_STACK)?;
                let cell = context.import(value)?;
                context.call(function, &[cell.tag, cell.word])
            };
            may_match(pattern, value) && crate::vm::interpreted(&mut Unattended, run).is_ok_and(|it| it[..] == [0, 1])
        })
    }

    fn evaluate_body(&self, body: &ir::Body, host: &mut dyn Host) -> Outcome<Value> {
        if let ExprKind::Literal(literal) = &body.expr.kind {
            return Ok(literal.to_value());
        }
        let (mut vm, mut library) = self.start(Compilation::WhenHot, host.memory_cap())?;
        hosted(host, || library.evaluate(&mut vm.context(), body))
    }

    fn force(&self, index: usize, host: &mut dyn Host) -> Outcome<Value> {
        let (lazy, constant) = (&self.0.constants[index], &self.program().constants[index]);
        if let Some(outcome) = &*lazy.outcome.borrow() {
            return outcome.clone();
        }
        let (Definition::Let(body) | Definition::Param(body)) = &constant.definition else {
            return Err(Fault::error(constant.span, format!("the input `{}` was not given", constant.name)));
        };
        if lazy.evaluating.replace(true) {
            return Err(Fault::error(constant.span, format!("the constant `{}` depends on itself", constant.name)));
        }
        let outcome = match &body.expr.kind {
            // A chain of constants needs no machine for each link.
            ExprKind::Constant(other) => language::with_stack(|| self.force(*other, host)),
            _ => self.evaluate_body(body, host).map_err(Fault::hardened),
        };
        lazy.evaluating.set(false);
        if !outcome.as_ref().is_err_and(|fault| fault.interrupts()) {
            lazy.outcome.replace(Some(outcome.clone()));
        }
        outcome
    }
}

impl Environment for Machine {
    fn program(&self) -> &Program {
        &self.0.compiled.program
    }

    fn facts(&self) -> &Facts {
        &self.0.compiled.facts
    }

    fn constant(&self, index: usize, host: &mut dyn Host) -> Outcome<(Value, Ty)> {
        let value = self.force(index, host)?;
        let known = self.0.constants[index].known.borrow_mut().get_or_insert_with(|| Ty::of(&value)).clone();
        Ok((value, known))
    }

    fn call_extern(&self, index: usize, arguments: &[Value], span: Span, meter: &mut dyn Meter) -> Outcome<Value> {
        match &mut *self.0.externs.borrow_mut() {
            Some(externs) => externs.call(index, arguments, meter).map_err(|error| Fault::from_extern(error, span)),
            None => {
                Err(Fault::error(span, format!("the kernel `{}` is not loaded", self.program().externs[index].name)))
            }
        }
    }
}
