//! Meetings in which one bucket is spent and its partners are only read, so that many can meet the same one at once.

use super::pairs::unmet;
use super::round::Round;
use super::survey::{Need, Survey};
use crate::{Meta, Partner};

/// A step reads about this many grains of work, since each one waits for its partners' bytes.
const GRAINS_A_STEP: u64 = 16;

/// Whether the partner is likely to leave a meeting with this bucket as it came.
pub(super) fn may_read(survey: &Survey, need: &Need, reader: &Meta, partner: &Meta) -> bool {
    need.rule.spares_one && !reader.harms && partner.marks_under(survey.shared.version).is_some()
}

/// Whether one of two buckets can read the other, so that they need not be captured together.
pub(super) fn is_enough(survey: &Survey, need: &Need, a: &Meta, b: &Meta) -> bool {
    let marked = |meta: &Meta| meta.marks_under(survey.shared.version).is_some();
    marked(a) && marked(b) && (may_read(survey, need, a, b) || may_read(survey, need, b, a))
}

/// A guess at the work of testing a bucket against a partner.
pub(super) fn work(reader: &Meta, partner: &Meta) -> u64 {
    reader.molecules.saturating_mul(partner.molecules).saturating_mul(partner.cost.max(1))
}

/// The marked buckets of one rule in a circle, by lineage. Each reads the half that follows it, so that no two read
/// each other and all have as much to do.
struct Circle<'r, 'a> {
    survey: &'a Survey<'a>,
    need: &'r Need<'r>,
    buckets: Vec<(u64, &'a Meta)>,
}

impl<'a> Circle<'_, 'a> {
    fn places_after(&self, place: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        (place + 1..self.buckets.len()).chain(0..place)
    }

    fn may_read(&self, reader: usize, partner: usize) -> bool {
        let (reader, partner) = (self.buckets[reader].1, self.buckets[partner].1);
        may_read(self.survey, self.need, reader, partner) && unmet(self.survey, self.need, reader, partner)
    }

    fn falls_to(&self, reader: usize, partner: usize) -> bool {
        let ((ours, _), (theirs, other)) = (self.buckets[reader], self.buckets[partner]);
        let ahead = theirs.wrapping_sub(ours);
        other.harms || ahead < 1 << 63 || (ahead == 1 << 63 && reader < partner)
    }

    /// As many of these partners as one step should read.
    fn first_of(&self, round: &Round, reader: usize, partners: impl Iterator<Item = usize>) -> Vec<usize> {
        let (reader, most) = (self.buckets[reader].1, round.demand.grain.saturating_mul(GRAINS_A_STEP));
        let (mut group, mut chosen, mut total) = (vec![reader], Vec::new(), 0u64);
        for place in partners.take(Partner::MOST) {
            group.push(self.buckets[place].1);
            total = total.saturating_add(work(reader, self.buckets[place].1));
            if !chosen.is_empty() && (total > most || !round.fits_a_step(&group)) {
                break;
            }
            chosen.push(place);
        }
        chosen
    }

    fn next_partners(&self, round: &Round, reader: usize) -> Vec<usize> {
        let own = self.places_after(reader).filter(|&other| self.falls_to(reader, other));
        self.first_of(round, reader, own.filter(|&other| self.may_read(reader, other)))
    }

    fn read(&self, round: &mut Round, reader: usize, partners: &[usize]) {
        if !partners.is_empty() {
            let partners: Vec<_> = partners.iter().map(|&place| self.buckets[place].1).collect();
            round.read(self.need.id, self.buckets[reader].1, &partners);
        }
    }
}

pub(super) fn plan<'a>(round: &mut Round<'a>, need: &Need) {
    let survey = round.survey;
    let marked = |meta: &'a Meta| Some((meta.marks_under(survey.shared.version)?.lineage, meta));
    let mut circle = Circle { survey, need, buckets: survey.involved(need).filter_map(marked).collect() };
    circle.buckets.sort_by_key(|&(lineage, _)| lineage);
    let places = 0..circle.buckets.len();
    let next: Vec<_> = places.clone().map(|place| circle.next_partners(round, place)).collect();

    // Those that have met the fewest go first, or they would hold up the end.
    let mut readers: Vec<_> = places.filter(|&place| round.is_available(circle.buckets[place].1)).collect();
    readers.sort_by_key(|&place| circle.buckets[place].1.marks.as_ref().map(|marks| marks.met.len()));
    readers.iter().for_each(|&reader| circle.read(round, reader, &next[reader]));

    // Idle workers take on meetings that fall to others, but not those that are about to be held.
    for reader in readers.into_iter().filter(|&reader| next[reader].is_empty()) {
        if round.has_work_for_all() {
            return;
        }
        let left = |&other: &usize| !next[other].contains(&reader) && circle.may_read(reader, other);
        let partners = circle.first_of(round, reader, circle.places_after(reader).filter(left));
        circle.read(round, reader, &partners);
    }
}
