//! Lowers expressions, patterns and items to the [IR](crate::ir), specialised to the types that they meet.
//!
//! A type is only knowledge: every value has one form in memory. So what cannot be typed needs no conversion, and
//! costs a test of its tag or a call to the host. Tuples stay in registers until they are stored.
//!
//! A method that gives `None` has written code that never goes on, as after `error`.

mod arithmetic;
mod call;
mod character;
mod expression;
mod items;
mod list;
mod operation;
mod pattern;
mod projection;
mod sequence;
mod slice;
mod types;
mod value;

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use foldhash::HashMap;
use language::ir::{Body, Pattern, Program, Span};
use language::value::Value;

use self::call::Instances;
pub(crate) use self::items::{Receiver, Row, Sink};
pub(crate) use self::types::Ty;
pub(crate) use self::value::Val;
use crate::fault::{Fault, Outcome};
use crate::host::{Host, Meter};
use crate::ir::{Builder, FRAME, Function, FunctionId, Instruction, Label, Op, Operand, WORK};
use crate::survey::Facts;
use crate::vm::{Cell, Context, LayoutId, address};

/// What compiled code needs of the machine that runs it.
pub(crate) trait Environment {
    fn program(&self) -> &Program;
    fn facts(&self) -> &Facts;
    fn constant(&self, index: usize, host: &mut dyn Host) -> Outcome<(Value, Ty)>;
    fn call_extern(&self, index: usize, arguments: &[Value], span: Span, meter: &mut dyn Meter) -> Outcome<Value>;
}

/// What has been compiled into one virtual machine.
pub(crate) struct Library {
    pub environment: Rc<dyn Environment>,
    instances: Instances,
    constants: HashMap<usize, Outcome<Val>>,
}

/// One function in the making.
#[derive(Default)]
pub(crate) struct Unit {
    builder: Builder,
    /// The values of the frame's slots.
    pub locals: Vec<Option<Val>>,
    /// Where code goes after a fault.
    pub handler: Label,
    /// Whether the code lies in a function of the program, where a wrong type is an error like any other.
    in_function: bool,
    /// What `FRAME` is for a callee, and the slots of the shadow stack that lie between.
    inner_frame: crate::ir::Var,
    slots: i64,
    /// The place in the source to blame for a value that is too large.
    pub span: Span,
    /// How many loops and branches of items lie around the code.
    pub loops: usize,
    pub branches: usize,
    /// The summaries of the tuples and lists that the code has made, which need not be read again.
    summaries: HashMap<Operand, Operand>,
    /// While an arm is evaluated that may not be taken: whether it is.
    guard: Option<Operand>,
    /// If given, it collects solution patterns in place of matching them.
    pub deferred: Option<Vec<(Pattern, Val)>>,
    /// How many calls have been written that may meet a wrong type, and how many that always do.
    pub doubtful_calls: usize,
    pub mistyped_calls: usize,
}

pub(crate) struct Compiler<'a, 'c> {
    pub context: &'a mut Context<'c>,
    library: &'a mut Library,
    pub program: &'a Program,
    pub facts: &'a Facts,
    pub unit: Unit,
    /// The layouts that products are known to have.
    pub products: Vec<LayoutId>,
    /// Set if the host stopped the evaluation of a constant, or memory ran out.
    interruption: Option<Box<Fault>>,
}

impl Deref for Compiler<'_, '_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.unit.builder
    }
}

impl DerefMut for Compiler<'_, '_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.unit.builder
    }
}

impl Library {
    pub fn new(environment: Rc<dyn Environment>) -> Self {
        Self { environment, instances: Instances::default(), constants: HashMap::default() }
    }

    pub fn compile<T>(&mut self, context: &mut Context, write: impl FnOnce(&mut Compiler) -> T) -> Outcome<T> {
        let environment = self.environment.clone();
        let (program, facts) = (environment.program(), environment.facts());
        let mut compiler = Compiler {
            context,
            library: self,
            program,
            facts,
            unit: Unit::default(),
            products: Vec::new(),
            interruption: None,
        };
        let written = write(&mut compiler);
        compiler.interruption.map_or(Ok(written), Err)
    }

    pub fn evaluate(&mut self, context: &mut Context, body: &Body) -> Outcome<Value> {
        let function = self.compile(context, |compiler| {
            compiler.define(0, 2, body.slots, |compiler, _| {
                let value = compiler.expression(&body.expr)?;
                let cell = compiler.boxed(&value);
                compiler.give(&cell)
            })
        })?;
        match context.call(function, &[])?[..] {
            [0, tag, word] => Ok(context.export(Cell::new(tag, word))),
            _ => Err(context.take_fault()),
        }
    }

    /// A function of a tag and a word, which gives whether that value matches.
    pub fn matcher(&mut self, context: &mut Context, pattern: &Pattern, slots: usize) -> Outcome<FunctionId> {
        self.compile(context, |compiler| {
            compiler.define(2, 1, slots, |compiler, parameters| {
                let (value, depth) = (Val::Any(parameters[0], parameters[1]), compiler.depth());
                compiler.keep(&value);
                let mut fail = compiler.block();
                if compiler.matches(pattern, &value, &mut fail).is_some() {
                    compiler.give(&[1.into()]);
                }
                compiler.end_to(depth);
                compiler.give(&[0.into()])
            })
        })
    }
}

impl Compiler<'_, '_> {
    /// Writes a function with a parameter for each of `floats`. It gives a status, 0 unless there was a fault, then
    /// the work count and its results.
    fn write(
        &mut self,
        floats: &[bool],
        results: usize,
        slots: usize,
        body: impl FnOnce(&mut Self, &[Operand]) -> Option<()>,
    ) -> Function {
        let outer = std::mem::replace(&mut self.unit, Unit { locals: vec![None; slots], ..Unit::default() });
        let parameters: Vec<_> =
            [false, false].iter().chain(floats).map(|float| Operand::Var(self.var(*float))).collect();
        self.unit.inner_frame = self.var(false);
        self.emit(Instruction::End);
        self.unit.handler = self.block();
        body(self, &parameters[2..]);
        self.end_to(0);
        let failed = [1.into(), Operand::Var(WORK)].into_iter().chain(vec![0.into(); results]);
        self.emit(Instruction::Return(failed.collect()));
        let Unit { builder: Builder { mut function, .. }, inner_frame, slots, .. } =
            std::mem::replace(&mut self.unit, outer);
        function.code[0] =
            Instruction::Apply(inner_frame, Op::Add, Operand::Var(FRAME), ((1 << 32) + 8 * slots).into());
        Function { parameters: parameters.len(), results: results + 2, ..function }
    }

    /// A new function of so many words, whose frame has so many slots.
    pub fn define(
        &mut self,
        parameters: usize,
        results: usize,
        slots: usize,
        body: impl FnOnce(&mut Self, &[Operand]) -> Option<()>,
    ) -> FunctionId {
        let id = self.context.declare();
        self.define_as(id, parameters, results, slots, body);
        id
    }

    pub fn define_as(
        &mut self,
        id: FunctionId,
        parameters: usize,
        results: usize,
        slots: usize,
        body: impl FnOnce(&mut Self, &[Operand]) -> Option<()>,
    ) {
        let function = self.write(&vec![false; parameters], results, slots, body);
        self.context.define(id, function, None);
    }

    /// Returns from the function.
    pub fn give(&mut self, results: &[Operand]) -> Option<()> {
        self.emit(Instruction::Return([&[0.into(), Operand::Var(WORK)], results].concat().into()));
        None
    }

    /// Calls a function, and goes to the handler if it has a fault.
    pub fn call_function(&mut self, id: FunctionId, arguments: &[Operand], floats: &[bool]) -> Vec<Operand> {
        self.call_in_frame(id, Operand::Var(self.unit.inner_frame), arguments, floats)
    }

    pub fn call_in_frame(
        &mut self,
        id: FunctionId,
        frame: Operand,
        arguments: &[Operand],
        floats: &[bool],
    ) -> Vec<Operand> {
        let mut results = vec![self.var(false), WORK];
        results.extend(floats.iter().map(|float| self.var(*float)));
        let arguments = [&[frame, Operand::Var(WORK)], arguments].concat();
        self.emit(Instruction::Call(id, arguments.into(), results.clone().into()));
        self.fail_if(Operand::Var(results[0]));
        results[2..].iter().map(|var| Operand::Var(*var)).collect()
    }

    pub fn tail_call(&mut self, id: FunctionId, arguments: &[Operand]) -> Option<()> {
        self.emit(Instruction::TailCall(id, [&[Operand::Var(FRAME), Operand::Var(WORK)], arguments].concat().into()));
        None
    }

    fn fail_if(&mut self, condition: Operand) {
        let handler = self.unit.handler;
        self.jump_if(condition, handler);
    }

    pub fn charge(&mut self, work: u64) {
        self.update(Operand::Var(WORK), Op::Add, work as i64);
    }

    /// Lets the collector and the host in, if either is due.
    pub fn poll(&mut self) {
        let due_at = self.load(address::POLL_AT, 0);
        let is_due = self.apply(Op::Le, due_at, Operand::Var(WORK));
        self.rarely(is_due);
        self.host(&[Operand::Var(self.unit.inner_frame), Operand::Var(WORK)], |context, arguments| {
            context.set(address::WORK, arguments[1]);
            context.poll(arguments[0]).map(|()| Cell::DONE)
        });
        self.end();
    }

    /// Calls the host for something that costs no work, and can only be interrupted. Gives a tag and a word.
    pub fn host(
        &mut self,
        arguments: &[Operand],
        site: impl Fn(&mut Context, &[i64]) -> Outcome<Cell> + 'static,
    ) -> [Operand; 2] {
        let (site, results) =
            (self.context.add_site(arguments.len(), Rc::new(site)), [self.var(false), self.var(false)]);
        self.emit(Instruction::Host(site.into(), arguments.into(), results));
        results.map(Operand::Var)
    }

    /// Calls the host for a value of this type. The call may charge work, and may fail.
    pub fn attempt(
        &mut self,
        arguments: &[Operand],
        result: &Ty,
        site: impl Fn(&mut Context, &[i64]) -> Outcome<Cell> + 'static,
    ) -> Option<Val> {
        self.store(address::WORK, 0, Operand::Var(WORK));
        self.unit.doubtful_calls += usize::from(*result != Ty::Never);
        let [tag, word] = match self.unit.in_function {
            true => self.host(arguments, move |context, arguments| site(context, arguments).map_err(Fault::hardened)),
            false => self.host(arguments, site),
        };
        if *result == Ty::Never {
            self.fail_if(1.into());
            return None;
        }
        self.emit(Instruction::Load(WORK, crate::ir::Width::Word, address::WORK.into(), 0));
        let failed = self.not(tag);
        self.fail_if(failed);
        let value = Val::of(result, tag, word)?;
        self.keep(&value);
        Some(value)
    }

    /// The outcome of something that the host did while compiling. An interruption ends the compilation.
    pub fn settle<T: Default>(&mut self, outcome: Outcome<T>) -> T {
        outcome.unwrap_or_else(|fault| {
            self.interruption.get_or_insert(fault);
            T::default()
        })
    }

    /// The address of so many words that start as zeros.
    pub fn statics(&mut self, words: usize) -> i64 {
        let block = self.context.allocate_static(words);
        self.settle(block)
    }
}
