//! Seeded programs that end, and in which no reaction fails.
//!
//! A program is a few *parts*. Each has tags of its own, so parts that share a solution do not disturb one another.

mod expressions;
mod families;
mod rules;

use fastrand::Rng;

#[derive(Clone, Debug)]
pub struct Sample {
    pub text: String,
    /// Whether every order of reactions gives the same result.
    pub unique: bool,
}

/// A program small enough for the reducer to run in milliseconds.
pub fn generate(seed: u64) -> Sample {
    generate_sized(seed, 12)
}

/// A program whose parts start with up to about `size` molecules each.
pub fn generate_sized(seed: u64, size: usize) -> Sample {
    let mut writer = Writer {
        random: Rng::with_seed(seed),
        size: size.max(2) as i64,
        part: 0,
        declarations: Vec::new(),
        unique: true,
    };
    let mut items = writer.solution(2);
    writer.random.shuffle(&mut items);
    writer.random.shuffle(&mut writer.declarations);
    Sample { text: format!("{}< {} >\n", writer.declarations.concat(), items.join(",\n  ")), unique: writer.unique }
}

struct Writer {
    random: Rng,
    size: i64,
    /// The number that takes the place of `#` in the names of the part being written.
    part: usize,
    declarations: Vec<String>,
    unique: bool,
}

impl Writer {
    /// The items of a solution with at most `levels` more inside it.
    fn solution(&mut self, levels: usize) -> Vec<String> {
        let mut items = Vec::new();
        for position in 0..self.pick(&[1, 1, 2, 3]) {
            if levels > 0 && self.random.u8(..4) == 0 {
                items.extend(self.nested(levels - 1));
                continue;
            }
            self.part += 1;
            // Only one part of a solution may use molecules with no tag.
            let part = if position == 0 && self.random.u8(..3) == 0 { self.untagged() } else { self.tagged() };
            items.extend(part.iter().map(|item| self.numbered(item)));
        }
        items
    }

    /// An inner solution, and usually a rule that waits for it.
    fn nested(&mut self, levels: usize) -> Vec<String> {
        let inner = format!("< {} >", self.solution(levels).join(", "));
        self.part += 1;
        let items = match self.random.u8(..5) {
            0 => vec![format!("Kept#:[{inner}]")],
            1 => vec![
                format!("Box#:{inner}"),
                self.once("open#", &["Box#:<?w>"], "Size#:length(w), for m in w yield Out#:m", &[]),
            ],
            2 => {
                vec![format!("Box#:{inner}"), self.once("halve#", &["Box#:<?a, ?b>"], "Halves#:length(a):list(b)", &[])]
            }
            3 => {
                let add = self.rule("add#", &["N#:a", "N#:b"], "N#:a + b", &[]);
                let next = format!("Then#:< {add}, for m in w yield N#:length(str(m)) >");
                vec![format!("Box#:{inner}"), self.once("next#", &["Box#:<?w>"], &next, &[])]
            }
            _ => {
                let unwrap = self.rule("drain#", &["Box#:<m, ?w>"], "Box#:<w>, Out#:m", &[]);
                vec![format!("Box#:{inner}"), unwrap]
            }
        };
        items.iter().map(|item| self.numbered(item)).collect()
    }

    fn numbered(&self, text: &str) -> String {
        text.replace('#', &self.part.to_string())
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// How many molecules of one kind to write.
    fn count(&mut self) -> i64 {
        self.random.i64(self.size / 2..=self.size)
    }

    /// `count` molecules, each written by `molecule` from its number.
    fn molecules(&mut self, count: i64, mut molecule: impl FnMut(&mut Self, i64) -> String) -> Vec<String> {
        (0..count).map(|number| molecule(self, number)).collect()
    }

    fn declare(&mut self, declaration: &str) {
        self.declarations.push(self.numbered(&format!("let {declaration} in\n")));
    }

    /// Declares a `replace` rule, with its reactants and `conditions` in any order, and gives its name.
    fn rule(&mut self, name: &str, reactants: &[&str], products: &str, conditions: &[&str]) -> String {
        self.define("replace", name, reactants, products, conditions)
    }

    fn once(&mut self, name: &str, reactants: &[&str], products: &str, conditions: &[&str]) -> String {
        self.define("replace-one", name, reactants, products, conditions)
    }

    fn define(&mut self, keyword: &str, name: &str, reactants: &[&str], products: &str, conditions: &[&str]) -> String {
        let (mut reactants, mut conditions) = (reactants.to_vec(), conditions.to_vec());
        self.random.shuffle(&mut reactants);
        self.random.shuffle(&mut conditions);
        let condition = if conditions.is_empty() { String::new() } else { format!(" if {}", conditions.join(" && ")) };
        self.declare(&format!("{name} = {keyword} {} by {products}{condition}", reactants.join(", ")));
        name.into()
    }
}
