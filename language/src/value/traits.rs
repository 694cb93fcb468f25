//! What every compound value knows about its contents without looking.

use super::Value;

/// How deep values may nest.
pub const MAX_DEPTH: u32 = 100_000;
/// How large one value may be, counting one for each value in it and for each eight bytes of text.
pub const MAX_WEIGHT: u64 = 1 << 32;

const ACTIVE: u8 = 1;
const RULE: u8 = 2;
const ODD_FLOAT: u8 = 4;
const FILE: u8 = 8;
/// Recursion this shallow needs no look at the stack.
const SHALLOW: u32 = 16;

/// Runs one level of a recursion, on a new stack segment if this one is nearly full.
pub fn with_stack<T>(run: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, run)
}

/// The summary of a value, or of several side by side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub weight: u64,
    pub depth: u32,
    flags: u8,
}

impl Traits {
    /// Whether a solution in it, through tuples and lists, may still react.
    #[inline]
    pub fn is_active(self) -> bool {
        self.flags & ACTIVE != 0
    }

    /// Whether it holds a NaN or `-0.0`.
    #[inline]
    pub fn has_odd_float(self) -> bool {
        self.flags & ODD_FLOAT != 0
    }

    /// Whether it holds a stored file.
    pub fn has_file(self) -> bool {
        self.flags & FILE != 0
    }

    /// Whether one of the values is itself a rule.
    pub fn has_rule(self) -> bool {
        self.flags & RULE != 0
    }

    #[inline]
    pub fn within_limits(self) -> bool {
        self.depth <= MAX_DEPTH && self.weight <= MAX_WEIGHT
    }

    /// Whether the values are flat, and need no care when they are released. Any part of a plain sequence is plain, so
    /// a slice of it needs no new summary.
    pub fn is_plain(self) -> bool {
        self.flags == 0 && self.depth <= 1
    }

    pub(super) fn scalars(count: usize) -> Self {
        Self { weight: count as u64, depth: 0, flags: 0 }
    }

    #[inline]
    pub fn of(values: &[Value]) -> Self {
        values.iter().fold(Self::default(), |all, value| all.beside(value.traits()))
    }

    #[inline]
    pub(super) fn beside(self, other: Self) -> Self {
        let weight = self.weight.saturating_add(other.weight);
        Self { weight, depth: self.depth.max(other.depth), flags: self.flags | other.flags }
    }

    pub(super) fn lighter_by(self, weight: u64) -> Self {
        Self { weight: self.weight.saturating_sub(weight), ..self }
    }

    #[inline]
    pub(super) fn enclosed(self) -> Self {
        Self { weight: self.weight.saturating_add(1), depth: self.depth + 1, flags: self.flags & !RULE }
    }

    /// Runs `visit`, which recurses into contents with this summary.
    #[inline]
    pub(super) fn descend<T>(self, visit: impl FnOnce() -> T) -> T {
        if self.is_deep() { with_stack(visit) } else { visit() }
    }

    #[inline]
    pub(super) fn is_deep(self) -> bool {
        self.depth > SHALLOW
    }
}

impl Value {
    #[inline]
    pub fn traits(&self) -> Traits {
        match self {
            Self::Bool(_) | Self::Int(_) | Self::Symbol(_) => Traits::scalars(1),
            Self::Float(number) => {
                let odd = number.is_nan() || number.to_bits() == (-0.0f64).to_bits();
                Traits { flags: if odd { ODD_FLOAT } else { 0 }, ..Traits::scalars(1) }
            }
            Self::String(text) => Traits::scalars(1 + text.len() / 8),
            Self::Bytes(bytes) => Traits::scalars(1 + bytes.len() / 8),
            Self::File(_) => Traits { flags: FILE, ..Traits::scalars(6) },
            Self::Tuple(tuple) => tuple.contents().enclosed(),
            Self::List(list) => list.contents().enclosed(),
            Self::Solution(solution) => {
                let traits = solution.molecules().contents().enclosed();
                Traits { flags: traits.flags | if solution.is_inert() { 0 } else { ACTIVE }, ..traits }
            }
            Self::Rule(rule) => Traits { flags: RULE | rule.contents().flags & FILE, ..rule.contents().enclosed() },
            // A solution does not react while it is in a map.
            Self::Map(map) => Traits { flags: map.contents().flags & (ODD_FLOAT | FILE), ..map.contents().enclosed() },
        }
    }
}
