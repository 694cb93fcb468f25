//! A loop over turns, as native code with its own queues: the host's side.
//!
//! A molecule arrives at the *station* of its store, and tries that station's moves in order. A station may have a
//! *seat*, for the one molecule that waits there for a partner. The loop ends before any turn that it cannot take.

mod emit;

use std::ops::Range;

use foldhash::HashMap;

use super::Loaded;
use super::emit::{ENTRY_WORDS, Entry};
use super::unit::Unit;
use crate::host::Host;
use crate::machine::Machine;
use crate::scalar::{Code, Register, Registers, Term};

pub(crate) struct Station<'a> {
    /// What stands beside its molecules in a queue.
    pub number: usize,
    pub fields: Range<Register>,
    pub has_seat: bool,
    pub moves: Vec<Move<'a>>,
    /// Whether a molecule that makes none of the moves has nothing else to try.
    pub is_complete: bool,
}

pub(crate) struct Move<'a> {
    pub guard: &'a Code,
    pub seat: Option<Seat<'a>>,
    /// The first whose code holds is taken. If none does, the loop ends.
    pub outlets: Vec<Outlet<'a>>,
}

/// The partner of a move.
pub(crate) struct Seat<'a> {
    pub station: usize,
    pub base: Register,
    pub tests: &'a Code,
    pub consumed: bool,
}

pub(crate) struct Outlet<'a> {
    pub code: &'a Code,
    pub words: &'a [Register],
    pub waits_in_line: bool,
    /// The fields of a product that takes the partner's seat, in place of those words.
    pub merged: Option<&'a [Register]>,
}

/// The molecules that come next: those of the near line, then the stack's from its top, then those of the outer line.
pub(crate) struct Queues<'a> {
    pub near: &'a [i64],
    pub stack: &'a [i64],
    /// It may end in the middle of a molecule.
    pub outer: &'a [i64],
    /// Whether what is added to the outer line comes right after these.
    pub is_whole: bool,
    pub near_turns: usize,
}

/// The room of each queue, in words.
const ROOM: usize = 1 << 15;
/// Where the stack, the near line and the outer line start.
const STARTS: [usize; 3] = [0, ROOM, 2 * ROOM];
/// Where the ends of those three are kept, as addresses, and the heads of the two lines.
const ENDS: usize = 3 * ROOM;
const HEADS: usize = ENDS + 3;
/// Where the outer line ends for reading, and the turns since one of its molecules had one.
const LIMIT: usize = HEADS + 2;
const NEAR_TURNS: usize = LIMIT + 1;
/// A count for each station's arrivals and then for each outlet. The seats follow: a flag, and the fields.
const COUNTS: usize = NEAR_TURNS + 1;

pub(super) struct Design<'a> {
    stations: &'a [Station<'a>],
    /// Holds the constants.
    registers: &'a Registers,
    seats: &'a [Range<usize>],
}

impl Design<'_> {
    pub fn words(&self) -> usize {
        self.seats.last().map_or(0, |seat| seat.end)
    }
}

pub(crate) struct Circuit {
    loaded: Loaded,
    seats: Vec<Range<usize>>,
    /// The most words that a turn adds to a queue.
    growth: usize,
}

type Word = [u8; 8];

fn store(words: &mut [Word], from: impl IntoIterator<Item = i64>) {
    words.iter_mut().zip(from).for_each(|(word, number)| *word = number.to_le_bytes());
}

fn load(words: &[Word]) -> impl Iterator<Item = i64> + '_ {
    words.iter().map(|word| i64::from_le_bytes(*word))
}

impl Circuit {
    pub fn new(stations: &[Station], registers: &Registers, machine: &Machine) -> Option<Self> {
        let outlets = || stations.iter().flat_map(|station| &station.moves).flat_map(|one| &one.outlets);
        let mut end = COUNTS + stations.len() + outlets().count();
        let mut seat = |station: &Station| {
            end += 1 + station.fields.len();
            end - 1 - station.fields.len()..end
        };
        let seats: Vec<_> = stations.iter().map(&mut seat).collect();
        let unit = Unit::of_condition(Term::Word(0), Vec::new(), HashMap::default());
        let loaded = Loaded::new(&unit, Entry::Circuit(Design { stations, registers, seats: &seats }), 0, machine)?;
        Some(Self { loaded, seats, growth: outlets().map(|outlet| outlet.words.len()).fold(1, usize::max) })
    }

    fn memory(&mut self) -> &mut [Word] {
        self.loaded.memory.data_mut(&mut self.loaded.store).as_chunks_mut().0
    }

    /// Fills a station's seat, or empties it.
    pub fn seat(&mut self, station: usize, fields: Option<impl Iterator<Item = i64>>) {
        let seat = self.seats[station].clone();
        store(&mut self.memory()[seat], [i64::from(fields.is_some())].into_iter().chain(fields.into_iter().flatten()));
    }

    /// Takes up to `most` turns. `None` if it took none.
    pub fn run(&mut self, most: usize, queues: Queues, host: &mut dyn Host) -> Option<Lap<'_>> {
        let (all, counts) = ([queues.stack, queues.near, queues.outer], COUNTS..self.seats[0].start);
        let most = most.min(ROOM.checked_sub(all.iter().map(|queue| queue.len()).max()?)? / self.growth);
        let memory = self.memory();
        let [stack, near, outer] = std::array::from_fn(|at| {
            store(&mut memory[STARTS[at]..], all[at].iter().copied());
            STARTS[at] + all[at].len()
        });
        let addresses = [stack, near, outer, STARTS[1], STARTS[2], if queues.is_whole { ENDS } else { outer }];
        store(&mut memory[ENDS..], addresses.map(|word| 8 * word as i64).into_iter().chain([queues.near_turns as i64]));
        memory[counts].fill([0; 8]);
        let mut words = [0; ENTRY_WORDS];
        words[0] = most as i64;
        let (left, _) = self.loaded.enter(1, 0, words, host).ok()?;
        let (memory, turns) = (self.loaded.memory.data(&self.loaded.store).as_chunks().0, most - left as usize);
        (turns > 0).then_some(Lap { turns, memory, seats: &self.seats, given: [queues.near.len(), queues.outer.len()] })
    }
}

/// How things stand after some turns. The near line is line 0, and the outer one line 1.
pub(crate) struct Lap<'c> {
    pub turns: usize,
    memory: &'c [Word],
    seats: &'c [Range<usize>],
    given: [usize; 2],
}

impl Lap<'_> {
    fn number(&self, place: usize) -> usize {
        i64::from_le_bytes(self.memory[place]) as usize
    }

    pub fn stack(&self) -> impl Iterator<Item = i64> {
        load(&self.memory[STARTS[0]..self.number(ENDS) / 8])
    }

    /// How many of the words that each line was given have been taken.
    pub fn taken(&self) -> [usize; 2] {
        std::array::from_fn(|line| self.given[line].min(self.number(HEADS + line) / 8 - STARTS[1 + line]))
    }

    /// The new words that still wait in a line.
    pub fn added(&self, line: usize) -> impl Iterator<Item = i64> {
        let start = (self.number(HEADS + line) / 8).max(STARTS[1 + line] + self.given[line]);
        load(&self.memory[start..self.number(ENDS + 1 + line) / 8])
    }

    pub fn near_turns(&self) -> usize {
        self.number(NEAR_TURNS)
    }

    /// How many molecules took a station's seat without reacting.
    pub fn arrivals(&self, station: usize) -> usize {
        self.number(COUNTS + station)
    }

    /// For each outlet, in order.
    pub fn reactions(&self) -> impl Iterator<Item = usize> {
        load(&self.memory[COUNTS + self.seats.len()..self.seats[0].start]).map(|count| count as usize)
    }

    pub fn seated(&self, station: usize) -> Option<impl Iterator<Item = i64>> {
        let mut words = load(&self.memory[self.seats[station].clone()]);
        (words.next()? != 0).then_some(words)
    }
}
