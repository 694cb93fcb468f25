//! Parts after the patterns of real programs.

use super::Writer;

/// Keys of every type; `1` and `1.0` are equal, but not identical.
const KEYS: [&str; 12] = ["0", "1", "1.0", "-7", "2.5", "\"a\"", "\"é\"", "\"\"", "Red", "true", "(1:2)", "[1]"];

impl Writer {
    pub(super) fn untagged(&mut self) -> Vec<String> {
        let (count, largest) = (self.count(), 4 * self.size);
        let mut items = self.molecules(count, |w, _| w.random.i64(2..largest).to_string());
        let rules = match self.random.u8(..5) {
            0 => vec![self.rule("sum#", &["x", "y"], "x + y", &[])],
            1 => vec![self.rule("max#", &["x::Int", "y::Int"], "x", &["x >= y"])],
            2 => vec![self.rule("sieve#", &["x", "y"], "y", &["x mod y == 0"])],
            3 => vec![
                self.rule("gcd#", &["x", "y"], "x mod y, y", &["0 < y", "y <= x"]),
                self.rule("drop#", &["0"], "nothing", &[]),
            ],
            _ => vec![self.rule("distinct#", &["x::Int", "x"], "x", &[])],
        };
        items.extend(rules);
        items
    }

    pub(super) fn tagged(&mut self) -> Vec<String> {
        let families: [fn(&mut Self) -> Vec<String>; 16] = [
            Self::keyed_sum,
            Self::join,
            Self::sort,
            Self::shortest_paths,
            Self::tree,
            Self::search,
            Self::strings,
            Self::lists,
            Self::closures,
            Self::switch,
            Self::rivals,
            Self::boxes,
            Self::functions,
            Self::functions,
            Self::random_rules,
            Self::random_rules,
        ];
        self.pick(&families)(self)
    }

    fn key(&mut self) -> String {
        if self.random.bool() { self.pick(&KEYS).into() } else { self.random.i64(0..self.size / 2).to_string() }
    }

    fn keyed_sum(&mut self) -> Vec<String> {
        let count = self.count();
        let mut items = self.molecules(count, |w, _| format!("Count#:{}:{}", w.key(), w.random.i64(-9..100)));
        let total = self.pick(&["a + b", "max(a, b)", "bxor(a, b)"]);
        items.push(self.rule("add#", &["Count#:k:a", "Count#:k:b"], &format!("Count#:k:{total}"), &[]));
        items
    }

    /// Marks the molecules that have a partner, which is only read.
    fn join(&mut self) -> Vec<String> {
        let count = self.count();
        let mut items =
            self.molecules(count, |w, number| format!("{}#:{}", ["Left", "Right"][number as usize % 2], w.key()));
        let test =
            self.pick(&["x == y", "x < y", "y <= x", "x == y + 1", "x * x == y", "x - y > 1", "x != y && x >= y"]);
        items.push(self.rule("meet#", &["Left#:x", "Right#:y"], "Met#:x, Right#:y", &[test]));
        items
    }

    fn sort(&mut self) -> Vec<String> {
        let (count, quote) = (self.count(), self.pick(&["", "\""]));
        let mut items = self.molecules(count, |w, at| format!("Cell#:{at}:{quote}{}{quote}", w.random.i64(0..w.size)));
        let (apart, unsorted) =
            (self.pick(&["i < j", "j > i", "j == i + 1"]), self.pick(&["x > y", "x >= y", "y < x"]));
        items.push(self.rule("swap#", &["Cell#:i:x", "Cell#:j:y"], "Cell#:i:y, Cell#:j:x", &[apart, unsorted]));
        items
    }

    fn shortest_paths(&mut self) -> Vec<String> {
        let (count, nodes) = (self.count(), 2 + self.size / 3);
        let edge = |w: &mut Self, _| {
            format!("Edge#:{}:{}:{}", w.random.i64(0..nodes), w.random.i64(0..nodes), w.random.i64(1..20))
        };
        let mut items = self.molecules(count, edge);
        let reactants = ["Edge#:u:v:w", "Dist#:u:a", "Dist#:v:b"];
        items.push(self.rule("relax#", &reactants, "Edge#:u:v:w, Dist#:u:a, Dist#:v:a + w", &["a + w < b"]));
        items.push(format!("Dist#:0:0, for v in 1..{} yield Dist#:v:1000", nodes - 1));
        items
    }

    /// Grows and then shrinks.
    fn tree(&mut self) -> Vec<String> {
        vec![
            self.rule("split#", &["Fib#:n"], "Fib#:n - 1, Fib#:n - 2", &["n > 1"]),
            self.rule("leaf#", &["Fib#:n"], "Sum#:n", &["n <= 1"]),
            self.rule("add#", &["Sum#:a", "Sum#:b"], "Sum#:a + b", &[]),
            format!("Fib#:{}", self.count().ilog2() + 3),
        ]
    }

    /// Branch and bound, with one molecule that most reactions read and a few change.
    fn search(&mut self) -> Vec<String> {
        let (depth, stream) = (self.count().ilog2().max(1), self.random.u16(..));
        let reactants = ["Node#:d:id:cost", "Best#:b"];
        let children =
            format!("Best#:b, for c in 0..1 yield Node#:d + 1:2 * id + c:cost + hash({stream}, 2 * id + c) mod 9");
        vec![
            self.rule("branch#", &reactants, &children, &[&format!("d < {depth}"), "cost < b"]),
            self.rule("prune#", &reactants, "Best#:b", &["cost >= b"]),
            self.rule("improve#", &reactants, "Best#:cost", &[&format!("d == {depth}"), "cost < b"]),
            "Node#:0:1:0, Best#:999".into(),
        ]
    }

    fn strings(&mut self) -> Vec<String> {
        let count = 1 + self.count() / 4;
        let line = |w: &mut Self, _| {
            format!("Line#:\"{}\"", w.molecules(4, |w, _| w.pick(&["to", "Be", "be", "né", " "]).into()).join(" "))
        };
        let mut items = self.molecules(count, line);
        items.push(self.rule("cut#", &["Line#:s"], "for w in words(lower(s)) yield Word#:w:1", &[]));
        items.push(self.rule("add#", &["Word#:w:a", "Word#:w:b"], "Word#:w:a + b", &[]));
        items
    }

    fn lists(&mut self) -> Vec<String> {
        let count = self.count();
        vec![
            self.rule("pop#", &["Queue#:[x, ...more]"], "Queue#:more, Run#:[x * x mod 7]", &[]),
            self.rule("merge#", &["Run#:a", "Run#:b"], "Run#:sort(a @ b)", &[]),
            format!("Queue#:[1..{count}]"),
        ]
    }

    /// Rules that make rules, which capture values.
    fn closures(&mut self) -> Vec<String> {
        let count = self.count();
        let mut items = self.molecules(2, |w, _| format!("Factor#:{}", w.random.i64(2..6)));
        let made = self.pick(&[
            "(strike# = replace Item#:x by nothing if x mod p == 0)",
            "let again = replace-one Item#:x by again if x mod p == 0 in again",
        ]);
        items.push(self.rule("make#", &["Factor#:p"], made, &[]));
        items.push(format!("for i in 1..{count} yield Item#:i"));
        items
    }

    /// A rule takes another away at any moment, and brings in two that finish its work.
    fn switch(&mut self) -> Vec<String> {
        let count = self.count();
        self.rule("mark#", &["Old#:x"], "New#:x", &[]);
        self.rule("finish#", &["New#:a", "New#:b"], "New#:a + b", &[]);
        vec![
            self.rule("add#", &["Old#:a", "Old#:b"], "Old#:a + b", &[]),
            self.once("switch#", &["add#", "Wait#:0"], "mark#, finish#", &[]),
            self.rule("tick#", &["Wait#:n"], "Wait#:n - 1", &["n > 0"]),
            format!("Wait#:{}, for i in 1..{count} yield Old#:i", self.random.i64(0..count)),
        ]
    }

    /// Rules that compete for the same molecules.
    fn rivals(&mut self) -> Vec<String> {
        self.unique = false;
        let count = self.count();
        vec![
            self.rule("pair#", &["Free#:a", "Free#:b"], "Pair#:a:b", &["(a + b) mod 3 == 0"]),
            self.rule("triple#", &["Free#:a", "Free#:b", "Free#:c"], "Triple#:a:b:c", &["a < b", "a + b == c"]),
            self.once("first#", &["Free#:a"], "First#:a", &[]),
            self.rule("chain#", &["Pair#:a:b", "Pair#:c:d"], "Pair#:(a - c) mod 50:(2 * b + d) mod 50", &[]),
            format!("first#, for i in 1..{count} yield Free#:i"),
        ]
    }

    /// Solutions that reactions make, open and join.
    fn boxes(&mut self) -> Vec<String> {
        let count = 1 + self.count() / 4;
        self.rule("add#", &["Part#:a", "Part#:b"], "Part#:a + b", &[]);
        vec![
            self.rule("fill#", &["Job#:n"], "Box#:< add#, for i in 0..2 yield Part#:10 * n + i >", &[]),
            self.rule("pour#", &["Box#:<add#, ?a>", "Box#:<add# = r, ?b>"], "Box#:<r, a, b>", &[]),
            format!("for n in 1..{count} yield Job#:n"),
        ]
    }
}
