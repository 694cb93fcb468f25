//! The one table of costs. A unit of work is about a nanosecond of compiled code.
//!
//! A cost depends on the program and on what values hold, never on how they are stored or on which back end runs. A
//! change to any of them needs a new [`crate::VERSION`].

/// A molecule's turn, a reaction, and each molecule that an item makes.
pub(crate) const TURN: u64 = 5;
pub(crate) const REACTION: u64 = 6;
pub(crate) const PRODUCT: u64 = 3;
/// A row that a search looks at, a look-up by key, and a search of a range index.
pub(crate) const CANDIDATE: u64 = 2;
pub(crate) const LOOKUP: u64 = 6;
pub(crate) const RANGE_SEARCH: u64 = 150;
/// Making a list out of others, adding one element to a list, and reading one.
pub(crate) const LIST: u64 = 20;
pub(crate) const PUSH: u64 = 4;
pub(crate) const ELEMENT: u64 = 2;
/// A function such as `sin` or `pow`, on Floats.
pub(crate) const LIBRARY_CALL: u64 = 30;
/// Making the next version of a map.
pub(crate) const MAP_CHANGE: u64 = 60;
/// An operator or built-in that has no code of its own, before what it reads and makes.
pub(crate) const BOXED_CALL: u64 = 10;
/// How many times dearer it is to sort or split than to read.
pub(crate) const REARRANGING: u64 = 10;
/// Building a solution or matching a pattern with one, and each molecule that is then looked at.
pub(crate) const SOLUTION: u64 = 200;
pub(crate) const MOLECULE: u64 = 8;
/// Moving into an inner solution, or out of it.
pub(crate) const NESTING: u64 = 500;

/// One evaluation of code with this many nodes, leaving out its calls and loops.
pub(crate) fn of_nodes(nodes: u64) -> u64 {
    1 + nodes / 2
}

pub(crate) fn of_text(bytes: usize) -> u64 {
    10 + bytes as u64 / 4
}
