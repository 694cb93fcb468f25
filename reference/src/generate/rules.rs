//! Rules with random reactants and conditions, for the match plans that no real program has needed yet.

use super::Writer;

const TAGS: [&str; 3] = ["A#", "B#", "C#"];
const VARIABLES: [&str; 6] = ["p", "q", "r", "s", "t", "u"];

impl Writer {
    /// Each rule takes more molecules than it gives, so they end; in which state depends on the order.
    pub(super) fn random_rules(&mut self) -> Vec<String> {
        self.unique = false;
        let (count, is_mixed) = (self.count(), self.random.u8(..3) == 0);
        let cell = |w: &mut Self| match w.random.u8(..5) {
            0 if is_mixed => w.pick(&["1.0", "2.5", "\"a\"", "\"b\"", "Red", "[2]"]).into(),
            _ => w.random.i64(-2..w.size / 2).to_string(),
        };
        let mut items = self.molecules(count + count / 2, |w, _| format!("{}:{}:{}", w.pick(&TAGS), cell(w), cell(w)));
        for number in 0..self.random.usize(1..=3) {
            items.push(self.random_rule(&format!("rule#_{number}")));
        }
        items
    }

    fn random_rule(&mut self, name: &str) -> String {
        let mut bound = Vec::new();
        let count = self.pick(&[1, 2, 2, 2, 3]);
        let reactants =
            self.molecules(count, |w, _| format!("{}:{}:{}", w.pick(&TAGS), w.field(&mut bound), w.field(&mut bound)));
        let tests = self.random.i64(i64::from(count == 1)..=3);
        let conditions = self.molecules(tests, |w, _| w.test(&bound));
        let kept = self.random.i64(0..count);
        let mut products = self.molecules(kept, |w, number| match w.random.bool() {
            true => reactants[number as usize].replace("::Int", ""),
            false => format!("{}:{}:{}", w.pick(&TAGS), w.atom(&bound), w.atom(&bound)),
        });
        products.push(format!("Fired#:\"{name}\":{}", self.atom(&bound)));
        let keyword = self.pick(&["replace", "replace", "replace", "replace-one"]);
        let [reactants, conditions] =
            [&reactants, &conditions].map(|texts| texts.iter().map(String::as_str).collect::<Vec<_>>());
        self.define(keyword, name, &reactants, &products.join(", "), &conditions)
    }

    fn field(&mut self, bound: &mut Vec<&'static str>) -> String {
        match self.random.u8(..10) {
            0 if !bound.is_empty() => self.random.i64(0..3).to_string(),
            1 | 2 if !bound.is_empty() => self.pick(bound).into(),
            choice => {
                bound.push(VARIABLES[bound.len()]);
                format!("{}{}", bound[bound.len() - 1], if choice == 3 { "::Int" } else { "" })
            }
        }
    }

    fn atom(&mut self, bound: &[&str]) -> String {
        if self.random.u8(..6) == 0 { self.random.i64(0..5).to_string() } else { self.pick(bound).into() }
    }

    /// It can meet a value of the wrong type, but no other error.
    fn term(&mut self, bound: &[&str]) -> String {
        let (a, b, number) = (self.atom(bound), self.atom(bound), self.random.i64(2..5));
        match self.random.u8(..12) {
            0 => format!("{a} + {b}"),
            1 => format!("{a} - {number}"),
            2 => format!("{a} * {b}"),
            3 => format!("{a} {} {number}", self.pick(&["mod", "%", "/"])),
            4 => format!("abs({a} - {b})"),
            5 => format!("min({a}, {b})"),
            _ => a,
        }
    }

    fn test(&mut self, bound: &[&str]) -> String {
        let (a, b) = (self.atom(bound), self.atom(bound));
        match self.random.u8(..12) {
            0 => format!("({} || {})", self.test(bound), self.test(bound)),
            1 => format!("!({})", self.test(bound)),
            2 => format!("{b} != 0 && {a} mod {b} == 0"),
            3 => format!("{a} instanceof Int"),
            _ => format!(
                "{} {} {}",
                self.term(bound),
                self.pick(&["==", "==", "!=", "<", "<=", ">", ">="]),
                self.term(bound)
            ),
        }
    }
}
