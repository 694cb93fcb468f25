//! A match plan: how one rule is searched, starting from one reactant, among particular stores.
//!
//! The rule itself is one more participant, whose fields are its captured values. So a new rule searches the solution
//! as any new molecule does, and closures are indexed like tuples.

use language::ir::{Pattern, Slot, Span};
use language::value::{Type, Value};

use super::index::extend_key;
use super::memory::Memory;
use super::store::Store;
use crate::eval::{self, Context, Items, Matcher, Test};
use crate::native::Scan;
use crate::scalar::{Code, Register, Sieve};

/// Where a boxed value can be made from.
#[derive(Clone)]
pub(super) enum Source {
    Cell(Register, Type),
    /// A store, and the first register of one of its molecules.
    Molecule(usize, Register),
    Fixed(Value),
}

impl Source {
    #[inline]
    pub fn value(&self, memory: &Memory) -> Value {
        match self {
            Self::Cell(register, found) => memory.heap.load(memory.registers.0[*register], *found),
            Self::Molecule(store, base) => memory.molecule(*store, &memory.registers.0[*base..]),
            Self::Fixed(value) => value.clone(),
        }
    }
}

/// The variables to box before some boxed code can run.
#[derive(Default)]
pub(super) struct Loads(pub Vec<(Slot, Source)>);

impl Loads {
    #[inline]
    pub fn run(&self, memory: &Memory, context: &mut Context) {
        self.0.iter().for_each(|(slot, source)| context.bind(*slot, source.value(memory)));
    }
}

/// One part of the key to look up.
pub(super) enum Probe {
    Word(Register),
    /// The portable hash at a path.
    Hash(Source, Vec<usize>),
    /// The portable hash of an expression's value.
    Computed(Loads, eval::Code),
}

/// A key whose parts are all columns, to be equal to registers. It stands in for the tests that they are.
#[derive(Clone)]
pub(super) struct DirectKey {
    pub index: usize,
    pub columns: Vec<(usize, Register)>,
}

impl DirectKey {
    /// The start of the chain in which the rows with this key lie.
    #[inline(always)]
    pub fn first(&self, store: &Store, registers: &[i64]) -> u32 {
        store.indexes[self.index].first(match self.columns[..] {
            [(_, only)] => registers[only] as u64,
            _ => self.columns.iter().fold(0, |key, (_, register)| extend_key(key, registers[*register])),
        })
    }

    #[inline(always)]
    pub fn fits(&self, store: &Store, row: u32, registers: &[i64]) -> bool {
        self.columns.iter().all(|(column, register)| store.columns[*column][row as usize] == registers[*register])
    }
}

/// How a level finds its candidates. If `Level::prepare` fails, it scans.
pub(super) enum Access {
    Scan,
    Direct(DirectKey),
    /// An index of the store, and the key.
    Lookup(usize, Vec<Probe>),
    /// A numeric column lies between these bounds, which are included.
    Range {
        column: usize,
        low: Option<Register>,
        high: Option<Register>,
    },
}

/// One participant. The first level is the active molecule.
pub(super) struct Level {
    pub store: usize,
    /// Where its fields are loaded.
    pub base: Register,
    /// Which reactant it fills; `None` for the rule itself.
    pub reactant: Option<usize>,
    /// False if the rule plainly gives it back.
    pub consumed: bool,
    pub prepare: Code,
    pub access: Access,
    /// The earlier levels, but the first, that draw on the same store.
    pub distinct_from: Vec<usize>,
    pub tests: Code,
    pub sieve: Option<Sieve>,
    pub native: Option<Box<Scan>>,
    /// Patterns on boxed fields, for a quick look.
    pub glances: Vec<(Register, Pattern)>,
}

impl Level {
    /// The columns and registers of its key, if that is direct.
    pub fn direct_key(&self) -> &[(usize, Register)] {
        if let Access::Direct(key) = &self.access { &key.columns } else { &[] }
    }
}

/// One operand of the condition's outermost `&&`s.
pub(super) struct Conjunct {
    pub loads: Loads,
    pub test: Test,
    pub cost: u64,
    /// Whether a level's tests cover it.
    pub hoisted: bool,
    /// The deepest level that it depends on; `None` if it depends on how nested patterns match.
    pub level: Option<usize>,
}

/// Products that are made from words alone.
pub(super) enum Make {
    Row {
        code: Code,
        store: usize,
        fields: Vec<Register>,
    },
    If {
        code: Code,
        condition: Register,
        then: Vec<Make>,
        otherwise: Vec<Make>,
    },
    /// `tabular` says that the boxed evaluator may be able to make its products in columns.
    Range {
        code: Code,
        first: Register,
        last: Register,
        variable: Register,
        body: Vec<Make>,
        tabular: bool,
    },
    Let(Code),
    /// The length of a string or a list.
    Length {
        value: Register,
        found: Type,
        result: Register,
    },
    /// A short part of a string, between two bounds.
    Slice {
        code: Code,
        text: Register,
        bounds: [Register; 2],
        result: Register,
    },
}

/// One way through products that have no loop. Its code fails where another is taken.
#[derive(Clone, Default)]
pub(super) struct Path {
    pub code: Code,
    /// Each product's store and fields.
    pub products: Vec<(usize, Vec<Register>)>,
}

pub(super) struct Plan {
    pub rule: usize,
    pub span: Span,
    pub one_shot: bool,
    /// Whether the rule may make more molecules than it takes.
    pub grows: bool,
    pub levels: Vec<Level>,
    /// How many levels are consumed.
    pub takes: usize,
    /// Whether the levels' tests settle the match.
    pub settled: bool,
    /// Patterns that the levels cannot decide, what they match, and the variables that they compare with.
    pub nested: (Vec<Matcher>, Vec<Source>, Loads),
    pub conjuncts: Vec<Conjunct>,
    /// The products that are not plainly given back.
    pub products: (Loads, Items),
    pub product_cost: u64,
    pub makes: Option<Vec<Make>>,
    /// The same, if they have only a few ways through. Otherwise there are none.
    pub paths: Vec<Path>,
    /// Whether a product may be identical to a consumed reactant, where that matters.
    pub may_return: bool,
}
