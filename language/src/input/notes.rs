//! What the user is told about a table that was read.

use std::fmt::Display;

const MAX_NOTES: usize = 12;

/// Things of one kind that were done to a table, told as the first of them and a count.
struct Note {
    kind: (&'static str, usize),
    first: String,
    count: u64,
}

#[derive(Default)]
pub(super) struct Notes {
    told: Vec<Note>,
    untold: u64,
}

impl Notes {
    /// Counts one of the `things` in this `column`. `describe` is called only for the first.
    pub fn add<T: Display>(&mut self, things: &'static str, column: usize, describe: impl FnOnce() -> T) {
        self.add_many(things, column, 1, describe);
    }

    pub fn add_many<T: Display>(
        &mut self,
        things: &'static str,
        column: usize,
        count: u64,
        describe: impl FnOnce() -> T,
    ) {
        if let Some(note) = self.told.iter_mut().find(|note| note.kind == (things, column)) {
            note.count += count;
        } else if self.told.len() < MAX_NOTES {
            self.told.push(Note { kind: (things, column), first: describe().to_string(), count });
        } else {
            self.untold += count;
        }
    }

    pub fn finish(self) -> Vec<String> {
        let sentence = |Note { kind: (things, _), first, count }| match count {
            1 => first,
            _ => format!("{first} ({count} such {things})"),
        };
        let rest = (self.untold > 0).then(|| format!("and {} more such changes", self.untold));
        self.told.into_iter().map(sentence).chain(rest).collect()
    }
}
