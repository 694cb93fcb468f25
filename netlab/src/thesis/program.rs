//! Programs reduced to what capture sees: each rule takes two molecules of given kinds and makes some others.

/// A kind of molecule.
pub type Kind = usize;

pub struct Rule {
    pub takes: [Kind; 2],
    pub makes: &'static [Kind],
}

pub struct Program {
    pub rules: Vec<Rule>,
    /// How many molecules of each kind there are at the start.
    pub initial: Vec<usize>,
}

impl Program {
    fn new(initial: &[usize], rules: &[([Kind; 2], &'static [Kind])]) -> Self {
        Self { initial: initial.to_vec(), rules: rules.iter().map(|&(takes, makes)| Rule { takes, makes }).collect() }
    }

    /// One rule that consumes two molecules and makes nothing.
    pub fn pairs(reactions: usize) -> Self {
        Self::new(&[2 * reactions], &[([0, 0], &[])])
    }

    /// The four ways for rules to depend on each other, each sized to about so many reactions.
    pub fn with_several_rules(reactions: usize) -> [(&'static str, Self); 4] {
        let third = reactions / 3;
        let split_merge: [(_, &[Kind]); 4] = [([0, 0], &[1, 2]), ([1, 1], &[3, 3]), ([2, 2], &[4, 4]), ([3, 4], &[])];
        [
            ("independent", Self::new(&[2 * third; 3], &[([0, 0], &[]), ([1, 1], &[]), ([2, 2], &[])])),
            ("chained", Self::new(&[2 * third, 0, 0], &[([0, 0], &[1, 1]), ([1, 1], &[2, 2]), ([2, 2], &[])])),
            ("circular", Self::new(&[third, 0, 0], &[([0, 0], &[1, 1]), ([1, 1], &[2, 2]), ([2, 2], &[0])])),
            ("split-merge", Self::new(&[2 * third, 0, 0, 0, 0], &split_merge)),
        ]
    }
}
