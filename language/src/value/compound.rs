//! Texts, tuples, solutions and rules.

use std::cell::OnceCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::{List, Traits, Value, with_stack};

/// The characters of a string or symbol.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Text(Rc<TextData>);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct TextData {
    text: CompactString,
    chars: usize,
}

impl Text {
    pub fn new(text: &str) -> Self {
        Self::counted(text.into())
    }

    fn counted(text: CompactString) -> Self {
        let chars = if text.is_ascii() { text.len() } else { text.chars().count() };
        Self(Rc::new(TextData { text, chars }))
    }

    /// In constant time. Where it equals `len()`, characters are bytes.
    pub fn char_count(&self) -> usize {
        self.0.chars
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self::counted(text.into())
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0.text
    }
}

/// Values side by side, with their summary.
struct Fields {
    traits: Traits,
    values: SmallVec<[Value; 4]>,
}

impl FromIterator<Value> for Fields {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        // Filling an array is several times as fast as `collect`. The unused fillers own nothing.
        let (mut first, mut len, mut later) = ([const { Value::Bool(false) }; 4], 0, values.into_iter());
        for (place, value) in first.iter_mut().zip(&mut later) {
            std::mem::forget(std::mem::replace(place, value));
            len += 1;
        }
        let mut values = SmallVec::from_buf_and_len(first, len);
        if len == 4 {
            later.for_each(|value| values.push(value));
        }
        Self { traits: Traits::of(&values), values }
    }
}

impl Drop for Fields {
    #[inline]
    fn drop(&mut self) {
        if self.traits.is_deep() {
            with_stack(|| self.values.clear());
        }
    }
}

#[derive(Clone)]
pub struct Tuple(Rc<Fields>);

impl Tuple {
    #[inline]
    pub(super) fn contents(&self) -> Traits {
        self.0.traits
    }
}

impl FromIterator<Value> for Tuple {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Value>>(fields: I) -> Self {
        Self(Rc::new(fields.into_iter().collect()))
    }
}

impl Deref for Tuple {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        &self.0.values
    }
}

/// A multiset. Its molecules keep the order in which they came, which only the matcher's choices can see.
#[derive(Clone)]
pub struct Solution(Rc<SolutionData>);

struct SolutionData {
    molecules: List,
    inert: bool,
    sorted: OnceCell<List>,
}

impl Solution {
    /// A solution that counts as inert only if it plainly is: it has no rule, and nothing in it can react.
    pub fn new(molecules: List) -> Self {
        let inert = !molecules.contents().has_rule();
        Self::with_inertia(molecules, inert)
    }

    /// A solution that its own rules are known to leave alone, or not.
    pub fn with_inertia(molecules: List, inert: bool) -> Self {
        let inert = inert && !molecules.contents().is_active();
        Self(Rc::new(SolutionData { molecules, inert, sorted: OnceCell::new() }))
    }

    pub fn is_inert(&self) -> bool {
        self.0.inert
    }

    pub fn len(&self) -> usize {
        self.0.molecules.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.molecules.is_empty()
    }

    /// In no particular order.
    pub fn molecules(&self) -> &List {
        &self.0.molecules
    }

    /// In canonical order; sorted on first use.
    pub fn sorted(&self) -> &List {
        self.0.sorted.get_or_init(|| self.0.molecules.sorted())
    }

    /// All but the molecules at these ascending positions, sharing their storage.
    pub fn without(&self, positions: &[usize]) -> Self {
        let (mut kept, mut from) = (List::default(), 0);
        for &position in positions.iter().chain([&self.len()]) {
            kept = kept.concat(&self.molecules().slice(from, position));
            from = position + 1;
        }
        let rest = if self.is_inert() { Self::with_inertia(kept, true) } else { Self::new(kept) };
        if self.0.sorted.get().is_some_and(|sorted| sorted.is_same(self.molecules())) {
            rest.known_sorted()
        } else {
            rest
        }
    }

    /// The same solution with its molecules in canonical order.
    pub fn canonical(&self) -> Self {
        Self::with_inertia(self.sorted().clone(), self.is_inert()).known_sorted()
    }

    fn known_sorted(self) -> Self {
        self.0.sorted.get_or_init(|| self.molecules().clone());
        self
    }
}

/// A rule's definition with the values that it captured.
#[derive(Clone)]
pub struct Rule(Rc<RuleData>);

struct RuleData {
    definition: usize,
    name: Option<Arc<str>>,
    captured: Fields,
}

impl Rule {
    pub fn new(definition: usize, name: Option<Arc<str>>, captured: impl IntoIterator<Item = Value>) -> Self {
        Self(Rc::new(RuleData { definition, name, captured: captured.into_iter().collect() }))
    }

    /// Its place in [`crate::ir::Program::rules`].
    pub fn definition(&self) -> usize {
        self.0.definition
    }

    pub fn name(&self) -> Option<&Arc<str>> {
        self.0.name.as_ref()
    }

    pub fn captured(&self) -> &[Value] {
        &self.0.captured.values
    }

    pub(super) fn contents(&self) -> Traits {
        self.0.captured.traits
    }
}
