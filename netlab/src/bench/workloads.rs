//! The programs that are timed, their sizes, and their inputs.

use fastrand::Rng;

/// Makes one row of an input, from its number and the number of rows.
type Row = fn(u64, u64, &mut Rng) -> String;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub folder: &'static str,
    /// In the order in which the plain programs take them.
    pub parameters: &'static [(&'static str, u64)],
    /// Of its input; 0 if it has none.
    pub rows: u64,
    pub row: Row,
}

impl Workload {
    const fn program(name: &'static str) -> Self {
        Self { name, folder: "bench/programs", parameters: &[], rows: 0, row: |_, _, _| String::new() }
    }

    const fn job(name: &'static str) -> Self {
        Self { folder: "tests/cases/jobs", ..Self::program(name) }
    }

    const fn reading(self, rows: u64, row: Row) -> Self {
        Self { rows, row, ..self }
    }

    const fn with(self, parameters: &'static [(&'static str, u64)]) -> Self {
        Self { parameters, ..self }
    }

    pub fn size(&self) -> String {
        let parameters = self.parameters.iter().map(|(name, value)| format!("{name}={value}"));
        parameters.chain((self.rows > 0).then(|| format!("rows={}", self.rows))).collect::<Vec<_>>().join(", ")
    }
}

const GETMAX: Workload =
    Workload::program("getmax").reading(1_000_000, |_, _, random| random.u32(..1_000_000_000).to_string());
const SIEVE: Workload = Workload::program("sieve").reading(30_000, |row, _, _| (row + 2).to_string());
const SORT: Workload = Workload::program("sort").reading(700, |row, _, random| format!("{row},{}", random.u32(..)));
/// A word's chance falls with its rank, as in a text.
const WORDCOUNT: Workload = Workload::program("wordcount")
    .reading(1_000_000, |_, _, random| format!("w{},1", 50_000f64.powf(random.f64()) as u32));
const PATHS: Workload = Workload::program("paths").reading(240_000, |_, rows, random| {
    format!("{},{},{}", random.u64(..rows / 8), random.u64(..rows / 8), random.u8(1..=100))
});
const FIB: Workload = Workload::program("fib").reading(1, |_, _, _| "30".into());
const GCD: Workload =
    Workload::program("gcd").reading(1_000_000, |_, _, random| (91 * random.u32(1..1_000_000)).to_string());
/// A row is a block of a thousand starts.
const COLLATZ: Workload =
    Workload::program("collatz").reading(300, |row, _, _| format!("{},{}", 1000 * row + 1, 1000 * row + 1000));
const VOLUNTEER: Workload = Workload::program("volunteer").with(&[("blocks", 200), ("rounds", 200_000)]);

pub const RULES: &[Workload] = &[GETMAX, SIEVE, SORT, WORDCOUNT, PATHS, FIB, GCD, COLLATZ, VOLUNTEER];

pub const GROWTH: &[Workload] = &[GETMAX, WORDCOUNT, GCD, PATHS];

const LONG_COLLATZ: Workload = Workload { rows: 12_000, ..COLLATZ };
const LONG_VOLUNTEER: Workload = VOLUNTEER.with(&[("blocks", 200), ("rounds", 4_000_000)]);

pub const THREADS: &[Workload] = &[GETMAX, SIEVE, SORT, WORDCOUNT, PATHS, FIB, GCD, LONG_COLLATZ, LONG_VOLUNTEER];

pub const PEERS: &[Workload] = &[
    LONG_COLLATZ,
    LONG_VOLUNTEER,
    Workload { rows: 3_000_000, ..WORDCOUNT },
    VOLUNTEER.with(&[("blocks", 1), ("rounds", 1)]),
];

pub const JOBS: &[Workload] = &[
    Workload::job("components")
        .with(&[("n", 1_000_000)])
        .reading(1_500_000, |_, _, random| format!("{},{}", random.u32(..1_000_000), random.u32(..1_000_000))),
    Workload::job("kmers")
        .with(&[("k", 8)])
        .reading(160_000, |_, _, random| (0..100).map(|_| ['a', 'c', 'g', 't'][random.usize(..4)]).collect()),
    Workload::job("life").with(&[("size", 200), ("generations", 400)]),
    Workload::job("montecarlo").with(&[("blocks", 100), ("darts", 30_000)]),
    Workload::job("nqueens").with(&[("n", 13)]),
    Workload::job("tsp")
        .with(&[("n", 12)])
        .reading(12, |_, _, random| format!("{},{}", random.u32(..1000), random.u32(..1000))),
    // Any wider, and its total overflows.
    Workload::job("workflow").with(&[("width", 3_000_000)]),
];

pub const LIMITS: &[Workload] = &[
    Workload::program("countdown").with(&[("n", 1)]),
    Workload::program("countdown").with(&[("n", 100_000_000)]),
    Workload::program("bystanders").with(&[("n", 5_000_000), ("others", 0)]),
    Workload::program("bystanders").with(&[("n", 5_000_000), ("others", 1_000_000)]),
    Workload::program("rest").with(&[("n", 100_000)]),
    Workload::program("rest").with(&[("n", 1_000_000)]),
];
