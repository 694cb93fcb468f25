//! The intermediate representation: structured code on 64-bit words and one linear memory.
//!
//! Everything that a program does, its searches and its work counts included, is spelt out here. The back ends know
//! nothing of the language, so they cannot disagree about it.

mod liveness;
mod prune;

pub(crate) use self::prune::Pruned;

pub(crate) type Var = u32;
/// Names a block, to jump past its end, or a loop, to jump to its start.
pub(crate) type Label = u32;
pub(crate) type FunctionId = usize;
/// A call into the host, by its place in the runtime's list.
pub(crate) type SiteId = i64;

/// A function's first parameter: the calls under way in the high half, and its shadow stack frame in the low half.
pub(crate) const FRAME: Var = 0;
/// A function's second parameter: the work count.
pub(crate) const WORK: Var = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Var(Var),
    Const(i64),
    /// A constant plus the distance that its group has moved. Only code on its way to Wasmtime has these.
    Relocated(u32, i64),
}

impl From<i64> for Operand {
    fn from(word: i64) -> Self {
        Self::Const(word)
    }
}

/// Integer operators wrap, and comparisons give 0 or 1. A Float is its bits. Unary operators ignore the second operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Add,
    Sub,
    Mul,
    /// The high word of the signed product.
    MulHigh,
    /// Code tests the divisor first, here and for `Rem`.
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    ShrUnsigned,
    Eq,
    Ne,
    Lt,
    Le,
    LtUnsigned,
    FloatAdd,
    FloatSub,
    FloatMul,
    FloatDiv,
    FloatEq,
    FloatLt,
    FloatLe,
    Sqrt,
    Floor,
    Ceil,
    ToFloat,
    /// Truncates, and saturates.
    ToInt,
}

impl Op {
    #[inline(always)]
    pub fn apply(self, a: i64, b: i64) -> i64 {
        let (x, y) = (f64::from_bits(a as u64), f64::from_bits(b as u64));
        let bits = |number: f64| number.to_bits() as i64;
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::MulHigh => ((i128::from(a) * i128::from(b)) >> 64) as i64,
            Self::Div => a.checked_div(b).unwrap_or(0),
            Self::Rem => a.checked_rem(b).unwrap_or(0),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a.wrapping_shl(b as u32),
            Self::Shr => a.wrapping_shr(b as u32),
            Self::ShrUnsigned => (a as u64).wrapping_shr(b as u32) as i64,
            Self::Eq => (a == b).into(),
            Self::Ne => (a != b).into(),
            Self::Lt => (a < b).into(),
            Self::Le => (a <= b).into(),
            Self::LtUnsigned => ((a as u64) < b as u64).into(),
            Self::FloatAdd => bits(x + y),
            Self::FloatSub => bits(x - y),
            Self::FloatMul => bits(x * y),
            Self::FloatDiv => bits(x / y),
            Self::FloatEq => (x == y).into(),
            Self::FloatLt => (x < y).into(),
            Self::FloatLe => (x <= y).into(),
            Self::Sqrt => bits(x.sqrt()),
            Self::Floor => bits(x.floor()),
            Self::Ceil => bits(x.ceil()),
            Self::ToFloat => bits(a as f64),
            Self::ToInt => x as i64,
        }
    }

    pub fn gives_float(self) -> bool {
        use Op::*;
        matches!(self, FloatAdd | FloatSub | FloatMul | FloatDiv | Sqrt | Floor | Ceil | ToFloat)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Width {
    Byte,
    Half,
    Word,
}

/// An address is the low half of an operand, plus an offset.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instruction {
    Set(Var, Operand),
    Apply(Var, Op, Operand, Operand),
    /// Condition, then, else.
    Select(Var, [Operand; 3]),
    Load(Var, Width, Operand, u32),
    Store(Width, Operand, u32, Operand),
    Block(Label),
    Loop(Label),
    /// A block that is skipped if the condition is 0.
    If {
        label: Label,
        condition: Operand,
        rare: bool,
    },
    End,
    /// Does nothing. What follows is one of several ways to treat a value of unknown type, of which a program mostly needs one.
    Guess,
    Jump(Label),
    JumpIf(Operand, Label),
    Call(FunctionId, Box<[Operand]>, Box<[Var]>),
    TailCall(FunctionId, Box<[Operand]>),
    Return(Box<[Operand]>),
    /// Calls a site, which gives a value's tag and word. The tag is 0 after a fault.
    Host(Operand, Box<[Operand]>, [Var; 2]),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    /// They are the first variables.
    pub parameters: usize,
    pub results: usize,
    /// For each variable, whether it is best kept in a floating-point register.
    pub floats: Vec<bool>,
    pub labels: u32,
    pub code: Vec<Instruction>,
}

/// The operands of an instruction, as references of either kind.
macro_rules! reads {
    ($instruction:expr, $one:path, $($mutable:tt)?) => {{
        let (some, last): (&$($mutable)? [Operand], _) = match $instruction {
            Self::Set(_, a) | Self::Load(_, _, a, _) | Self::If { condition: a, .. } | Self::JumpIf(a, _) => ($one(a), None),
            Self::Apply(_, _, a, b) | Self::Store(_, a, _, b) => ($one(a), Some(b)),
            Self::Select(_, all) => (all, None),
            Self::Host(site, all, _) => (all, Some(site)),
            Self::Call(_, all, _) | Self::TailCall(_, all) | Self::Return(all) => (all, None),
            Self::Block(_) | Self::Loop(_) | Self::End | Self::Guess | Self::Jump(_) => (&$($mutable)? [], None),
        };
        some.into_iter().chain(last)
    }};
}

impl Instruction {
    fn reads(&self) -> impl Iterator<Item = &Operand> {
        reads!(self, std::slice::from_ref,)
    }

    pub fn reads_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        reads!(self, std::slice::from_mut, mut)
    }

    fn writes(&self) -> &[Var] {
        match self {
            Self::Set(var, _) | Self::Apply(var, ..) | Self::Select(var, _) | Self::Load(var, ..) => {
                std::slice::from_ref(var)
            }
            Self::Call(.., results) => results,
            Self::Host(.., results) => results,
            _ => &[],
        }
    }

    pub fn callee(&self) -> Option<FunctionId> {
        if let Self::Call(callee, ..) | Self::TailCall(callee, _) = self { Some(*callee) } else { None }
    }
}

/// Writes a function, and folds what is constant.
#[derive(Default)]
pub(crate) struct Builder {
    pub function: Function,
    /// The blocks and loops that have no `End` yet.
    open: usize,
}

impl Builder {
    pub fn emit(&mut self, instruction: Instruction) {
        self.function.code.push(instruction);
    }

    pub fn var(&mut self, float: bool) -> Var {
        self.function.floats.push(float);
        self.function.floats.len() as Var - 1
    }

    fn defined(&mut self, float: bool, instruction: impl FnOnce(Var) -> Instruction) -> Operand {
        let var = self.var(float);
        self.emit(instruction(var));
        Operand::Var(var)
    }

    /// A new variable that starts with this value.
    pub fn mutable(&mut self, value: impl Into<Operand>) -> Operand {
        self.defined(false, |var| Instruction::Set(var, value.into()))
    }

    pub fn set(&mut self, target: Operand, value: impl Into<Operand>) {
        let Operand::Var(var) = target else { unreachable!("only variables are assigned") };
        self.emit(Instruction::Set(var, value.into()));
    }

    pub fn apply(&mut self, op: Op, a: impl Into<Operand>, b: impl Into<Operand>) -> Operand {
        use Operand::Const;
        match (op, a.into(), b.into()) {
            // Whether a remainder is 0 does not depend on its sign.
            (Op::Eq, Operand::Var(var), Const(0))
                if let Some(&Instruction::Apply(last, Op::Rem, number, Const(power @ 1..))) =
                    self.function.code.last()
                    && last == var
                    && power.count_ones() == 1 =>
            {
                let low = self.apply(Op::And, number, power - 1);
                self.apply(Op::Eq, low, 0)
            }
            (_, Const(a), Const(b)) => Const(op.apply(a, b)),
            (Op::Eq, a, b) if a == b => Const(1),
            (Op::And, Const(0), _) | (Op::And, _, Const(0)) => Const(0),
            (Op::Or, Const(0), other) | (Op::Or, other, Const(0)) => other,
            (_, a, b) => self.defined(op.gives_float(), |var| Instruction::Apply(var, op, a, b)),
        }
    }

    /// Changes a variable by an operator.
    pub fn update(&mut self, target: Operand, op: Op, operand: impl Into<Operand>) {
        let Operand::Var(var) = target else { unreachable!("only variables are assigned") };
        self.emit(Instruction::Apply(var, op, target, operand.into()));
    }

    pub fn not(&mut self, condition: Operand) -> Operand {
        self.apply(Op::Eq, condition, 0)
    }

    pub fn select(&mut self, condition: Operand, then: impl Into<Operand>, otherwise: impl Into<Operand>) -> Operand {
        match condition {
            Operand::Const(0) => otherwise.into(),
            Operand::Const(_) => then.into(),
            _ => self.defined(false, |var| Instruction::Select(var, [condition, then.into(), otherwise.into()])),
        }
    }

    pub fn load_as(&mut self, width: Width, address: impl Into<Operand>, offset: i64) -> Operand {
        self.defined(false, |var| Instruction::Load(var, width, address.into(), offset as u32))
    }

    pub fn load(&mut self, address: impl Into<Operand>, offset: i64) -> Operand {
        self.load_as(Width::Word, address, offset)
    }

    pub fn store_as(&mut self, width: Width, address: impl Into<Operand>, offset: i64, value: impl Into<Operand>) {
        self.emit(Instruction::Store(width, address.into(), offset as u32, value.into()));
    }

    pub fn store(&mut self, address: impl Into<Operand>, offset: i64, value: impl Into<Operand>) {
        self.store_as(Width::Word, address, offset, value);
    }

    /// Adds to a word in memory.
    pub fn increase(&mut self, address: i64, amount: impl Into<Operand>) {
        let old = self.load(address, 0);
        let new = self.apply(Op::Add, old, amount);
        self.store(address, 0, new);
    }

    fn open(&mut self, instruction: impl FnOnce(Label) -> Instruction) -> Label {
        let label = self.function.labels;
        self.function.labels += 1;
        self.open += 1;
        self.emit(instruction(label));
        label
    }

    pub fn block(&mut self) -> Label {
        self.open(Instruction::Block)
    }

    pub fn repeat(&mut self) -> Label {
        self.open(Instruction::Loop)
    }

    pub fn when(&mut self, condition: Operand) -> Label {
        self.open(|label| Instruction::If { label, condition, rare: false })
    }

    pub fn rarely(&mut self, condition: Operand) -> Label {
        self.open(|label| Instruction::If { label, condition, rare: true })
    }

    pub fn end(&mut self) {
        self.open -= 1;
        self.emit(Instruction::End);
    }

    /// How many blocks are open, for [`Builder::end_to`].
    pub fn depth(&self) -> usize {
        self.open
    }

    pub fn end_to(&mut self, depth: usize) {
        while self.open > depth {
            self.end();
        }
    }

    pub fn jump(&mut self, label: Label) {
        self.emit(Instruction::Jump(label));
    }

    pub fn jump_if(&mut self, condition: Operand, label: Label) {
        match condition {
            Operand::Const(0) => {}
            Operand::Const(_) => self.jump(label),
            _ => self.emit(Instruction::JumpIf(condition, label)),
        }
    }

    pub fn jump_unless(&mut self, condition: Operand, label: Label) {
        let opposite = self.not(condition);
        self.jump_if(opposite, label);
    }

    /// Forgets the code from this position on, and the blocks that it opened.
    pub fn rewind(&mut self, position: usize, depth: usize) {
        self.function.code.truncate(position);
        self.open = depth;
    }
}
