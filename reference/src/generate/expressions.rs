//! Functions with random bodies, for compiled code to agree on: overflow, NaN and all.

use super::Writer;

const INTS: [&str; 14] = [
    "0",
    "1",
    "2",
    "3",
    "7",
    "64",
    "(-1)",
    "(-2)",
    "(-13)",
    "1000003",
    "4294967296",
    "9007199254740993",
    "Long.MAX_VALUE",
    "Long.MIN_VALUE",
];
const FLOATS: [&str; 10] =
    ["0.0", "(-0.0)", "0.5", "1.0", "(-2.5)", "0.1", "1e300", "9007199254740992.0", "9.3e18", "inf"];

/// Every function has the Ints `a` and `b` and the Float `x`.
#[derive(Clone, Copy)]
struct Context {
    depth: u32,
    /// Whether `int#` and `float#` may be called.
    calls: bool,
}

impl Context {
    fn inner(self) -> Self {
        Context { depth: self.depth.saturating_sub(1), ..self }
    }
}

impl Writer {
    pub(super) fn functions(&mut self) -> Vec<String> {
        let (leaf, caller) = (Context { depth: 3, calls: false }, Context { depth: 2, calls: true });
        let declarations = [
            format!("int#(a, b, x) = {}", self.int(leaf)),
            format!("float#(a, b, x) = {}", self.float(leaf)),
            format!(
                "loop#(n, a, b, x) = if n <= 0 then a else loop#(n - 1, {}, a, {})",
                self.int(caller),
                self.float(caller)
            ),
            format!("ping#(n, a, b, x) = if n <= 0 then x else pong#(n - 1, b, a, {})", self.float(caller)),
            format!(
                "pong#(n, a, b, x) = if {} then ping#(n - 1, a, b, x) else ping#(n - 2, a, 1, x)",
                self.truth(caller)
            ),
            format!("deep#(n, a, b, x) = if n <= 0 then {} else bxor(n, deep#(n - 1, b, a, x))", self.int(caller)),
            format!("mixed#(a, b, x) = {}", self.sequence(caller)),
        ];
        declarations.iter().for_each(|declaration| self.declare(declaration));
        let calls = ["int#(", "float#(", "mixed#(", "loop#(n, ", "ping#(n, ", "deep#(n, "];
        // As text, a NaN can be released and the sign of a zero shows.
        let results = calls.map(|call| format!("str(try({call}a, b, x)))")).join(":");
        let count = 1 + self.count() / 2;
        let task = |w: &mut Self, _| {
            format!("Task#:{}:{}:{}:{}", w.random.i64(0..2 * w.size), w.some_int(), w.some_int(), w.pick(&FLOATS))
        };
        let mut items = self.molecules(count, task);
        items.push(self.rule("work#", &["Task#:n:a:b:x"], &format!("Done#:a:b:{results}"), &[]));
        items
    }

    fn some_int(&mut self) -> String {
        if self.random.u8(..3) == 0 { self.pick(&INTS).into() } else { self.random.i64(1..100).to_string() }
    }

    /// Fills `template`, in which `I`, `F` and `B` after a `$` stand for an Int, a Float and a Bool.
    fn fill(&mut self, templates: &[&str], context: Context) -> String {
        let usable: Vec<_> = templates.iter().filter(|template| context.calls || !template.contains('#')).collect();
        let mut pieces = self.pick(&usable).split('$');
        let mut text = format!("({}", pieces.next().unwrap_or_default());
        for piece in pieces {
            text += &match &piece[..1] {
                "I" => self.int(context.inner()),
                "F" => self.float(context.inner()),
                _ => self.truth(context.inner()),
            };
            text += &piece[1..];
        }
        text + ")"
    }

    fn int(&mut self, context: Context) -> String {
        const FORMS: [&str; 28] = [
            "$I + $I",
            "$I + $I",
            "$I - $I",
            "$I * $I",
            "$I / $I",
            "$I % $I",
            "$I mod $I",
            "$I / 4",
            "$I % 2",
            "$I mod 8",
            "$I mod -3",
            "-$I",
            "abs($I)",
            "min($I, $I)",
            "max($I, $I, $I)",
            "band($I, bor($I, $I))",
            "shl($I, $I)",
            "shr($I, $I)",
            "pow($I, $I mod 5)",
            "mulmod($I, $I, $I)",
            "powmod($I, $I, 1000003)",
            "hash($I, $I) mod 1000",
            "round($F)",
            "floor($F) - ceil($F)",
            "int($F)",
            "if $B then $I else $I",
            "let a = $I in $I",
            "int#($I, $I, $F)",
        ];
        match self.random.u8(..6) {
            choice if context.depth > 0 && choice > 0 => self.fill(&FORMS, context),
            0 | 1 => self.some_int(),
            _ => self.pick(&["a", "b"]).into(),
        }
    }

    fn float(&mut self, context: Context) -> String {
        const FORMS: [&str; 20] = [
            "$F + $F",
            "$F - $I",
            "$I * $F",
            "$F / $F",
            "$F % $F",
            "$F mod $F",
            "-$F",
            "abs($F)",
            "sqrt($F)",
            "exp($F)",
            "log($I)",
            "sin($F) * cos($F)",
            "atan2($F, $I)",
            "pow($F, $I)",
            "float($I)",
            "random($I)",
            "min($F, $F)",
            "max($F, $I)",
            "if $B then $F else $F",
            "float#($I, $I, $F)",
        ];
        match self.random.u8(..6) {
            choice if context.depth > 0 && choice > 0 => self.fill(&FORMS, context),
            0 | 1 => self.pick(&FLOATS).into(),
            _ => "x".into(),
        }
    }

    fn truth(&mut self, context: Context) -> String {
        const FORMS: [&str; 12] = [
            "$I < $I", "$I == $I", "$I >= $I", "$I != $I", "$F < $F", "$F >= $F", "$F != $F", "$I == $F", "$I <= $F",
            "!$B", "$B && $B", "$B || $B",
        ];
        self.fill(if context.depth == 0 { &FORMS[..9] } else { &FORMS }, context)
    }

    /// An expression over lists, tuples, strings, solutions and maps.
    fn sequence(&mut self, context: Context) -> String {
        const FORMS: [&str; 12] = [
            "let m = {$I:$F, for a in 1..b mod 9 yield a:$I} in put(remove(m, $I mod 9), $I, m):get(m, $I mod 12, $I)",
            "[for a:x in {$I:$F, ...{$I:$F, 1:0.5}} if $B yield a, ...put({}, $F, $I)]",
            "({$I mod 3:[$I]} == {$I mod 3:[$I]}):contains({$I:1, $I:2}, $I):length({$F:1, $I:2})",
            "zip(reverse([$I, $I]), [round($F, $I mod 3), mean([$I, $F]), tanh($F)])",
            "sum([for a in 1..b mod 9 if $B yield $I])",
            "[$I, $I, $F][$I mod 4]",
            "let b:[a, ...more] = $I:[$I, $I] in more @ [$I]",
            "sort([$I, $I, ...slice(0..9, $I mod 12)])",
            "split(\"n=\" + $I + \",\" + $F, \",\")",
            "[for K:v in <K:$I, L:$I, K:$I, 3> yield v]",
            "contains([$I, 0..5], $I):($I:$I) < ($I:$I)",
            "if $B then error(\"no \" + $I) else upper(slice(\"héllo\", $I mod 7))",
        ];
        self.fill(&FORMS, context)
    }
}
