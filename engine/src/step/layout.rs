//! Sorts a solution's molecules into buckets, so that work spreads and what must meet lies together.

use bytes::Bytes;
use model::{Home, Marks, Plan, Role, RuleProfile, SlotId, Spread, Summary};

use super::cuts::{MOST_PIECES, by_key, deal_by_key, encode_or_cut, in_runs};
use super::shared::{self, Shared, pick};
use super::{Measures, Outputs, hole};
use crate::Batch;

/// Molecules that need partners are cheap more often than not, so at first only large numbers of them are cut up.
const LEAST_FIRST_PIECE: usize = 4096;
/// A first bucket has at most this many molecules, however few the workers, so that it fits a small machine.
const LARGEST_FIRST_PIECE: usize = 1 << 19;
/// Up to this many live sub-solutions get buckets of their own. More are work to spread as they are.
const FEW_SUB_SOLUTIONS: usize = 4;
/// So few products of tasks are not worth a step of their own, and stay with the tasks that are left.
const FEW_PRODUCTS: usize = 1024;
const DEEPEST_SUB_SOLUTION: u32 = 8;

/// A solution with its shared bucket taken out.
pub(super) struct Parts {
    pub shared: Summary,
    pub searched: Batch,
    pub pending: Batch,
}

pub(super) struct Layout<'o, 'a> {
    pub outputs: &'o mut Outputs<'a>,
    /// The lineages of the buckets made so far from molecules that are inert together.
    pub searched_together: Vec<u64>,
    keyed: Vec<SlotId>,
    key_bits: u32,
    ways: usize,
    least_piece: usize,
    largest_piece: usize,
    measures: Measures,
    depth: u32,
}

impl<'o, 'a> Layout<'o, 'a> {
    pub fn after_step(outputs: &'o mut Outputs<'a>, plan: &Plan, measures: Measures) -> Self {
        let profile = &outputs.analysis.profile;
        let reactants = plan.keyed.iter().filter_map(|&rule| profile.rule(rule)).flat_map(|rule| &rule.reactants);
        Self {
            keyed: reactants.copied().filter(|&slot| profile.is_keyed(slot)).collect(),
            key_bits: u32::from(plan.key_bits).min(MOST_PIECES.ilog2()),
            ways: (plan.ways as usize).clamp(1, MOST_PIECES),
            least_piece: 2,
            largest_piece: usize::MAX,
            searched_together: Vec::new(),
            depth: 0,
            measures,
            outputs,
        }
    }

    pub fn at_first(outputs: &'o mut Outputs<'a>, ways: u32, bucket_molecules: Option<u64>) -> Self {
        let asked = bucket_molecules.map(|molecules| usize::try_from(molecules).unwrap_or(usize::MAX).max(1));
        let layout = Self::after_step(outputs, &Plan { ways, ..Plan::default() }, Measures::unknown());
        Self { least_piece: LEAST_FIRST_PIECE, largest_piece: asked.unwrap_or(LARGEST_FIRST_PIECE), ..layout }
    }

    /// Lays out a whole solution that has not been searched.
    pub fn place_solution(&mut self, home: Home, molecules: Batch) {
        let parts = self.take_shared(home, None, Batch::default(), molecules);
        self.place(home, &parts.shared, parts.searched, parts.pending, false);
    }

    /// Removes the shared bucket that was only read, or makes a new one.
    pub fn take_shared(&mut self, home: Home, read: Option<&Shared>, mut searched: Batch, mut pending: Batch) -> Parts {
        let analysis = self.outputs.analysis;
        let (shared, unsearched) = match read {
            Some(read) => (read.summary.clone(), read.remove_from(analysis, [&mut searched, &mut pending])[1]),
            None => {
                let [mut shared, unsearched] = shared::extract(analysis, [&mut searched, &mut pending]);
                let count = unsearched.len();
                shared.append(unsearched);
                let place = self.outputs.add(home, Role::Shared, &shared, |_| {});
                (self.outputs.made[place as usize].description.summary.clone(), count)
            }
        };
        if unsearched > 0 {
            // Inert means inert together with the whole shared bucket.
            pending.append(std::mem::take(&mut searched));
        }
        Parts { shared, searched, pending }
    }

    pub fn place(&mut self, home: Home, shared: &Summary, searched: Batch, pending: Batch, inert: bool) {
        let first = self.outputs.made.len();
        self.place_searched(home, searched, inert);
        let pending = self.lift_sub_solutions(home, pending);
        let (apart, together) = self.cut_pending(shared, pending);
        for piece in apart.iter().filter(|piece| !piece.is_empty()) {
            self.add_pending(home, shared, piece, |count| in_runs(piece, count));
        }
        for piece in together.iter().filter(|piece| !piece.is_empty()) {
            self.add_pending(home, shared, piece, |_| Vec::new());
        }
        // Reactions within the shared bucket alone are looked for by whichever step reads it next, so one must follow.
        let followed =
            self.outputs.made[first..].iter().any(|made| made.home == home && made.description.role == Role::Free);
        if !inert && !followed && self.outputs.analysis.profile.may_fire(shared, &Summary::default()).next().is_some() {
            self.add_pending(home, shared, &Batch::default(), |_| Vec::new());
        }
    }

    fn place_searched(&mut self, home: Home, searched: Batch, inert: bool) {
        let analysis = self.outputs.analysis;
        let with_partners = analysis.profile.rules.iter().filter(|rule| rule.participants().nth(1).is_some());
        let social = analysis.rows_of_any(&searched, with_partners.flat_map(RuleProfile::participants));
        let mut places: Vec<_> = social.into_iter().map(u32::from).collect();
        let bits = if inert { self.key_bits } else { self.key_bits.max(self.ways.ilog2()) };
        deal_by_key(analysis, &searched, &self.keyed, 0..bits, 2, &mut places);
        for (place, piece) in searched.scatter(2 + (1 << bits), &places).iter().enumerate() {
            let cut = |count| {
                if place == 0 { in_runs(piece, count) } else { by_key(analysis, piece, &self.keyed, bits, count) }
            };
            match place {
                _ if piece.is_empty() => {}
                1 => self.add_social(home, piece),
                _ => self.outputs.add_or_cut(home, Role::Inert, piece, cut, |_, _| {}),
            }
        }
    }

    /// Adds molecules that need partners, in several buckets if they are many and no rule would gather them again.
    fn add_social(&mut self, home: Home, piece: &Batch) {
        let analysis = self.outputs.analysis;
        let may_gather = |rule: &&RuleProfile| {
            let keeps_its_key =
                rule.overlaps.is_empty() && rule.participants().all(|slot| analysis.profile.is_keyed(slot));
            rule.participants().nth(2).is_some() && !keeps_its_key
        };
        let gathered = analysis.profile.rules.iter().filter(may_gather).flat_map(RuleProfile::participants);
        let cut = |count| {
            if analysis.rows_of_any(piece, gathered).contains(&true) { Vec::new() } else { in_runs(piece, count) }
        };
        for (piece, bytes) in encode_or_cut(piece, cut) {
            self.add_marked(home, &piece, bytes);
        }
    }

    /// Adds an inert bucket that may have to meet others in pairs.
    pub fn add_searched(&mut self, home: Home, piece: &Batch) {
        self.add_marked(home, piece, piece.encode().into());
    }

    fn add_marked(&mut self, home: Home, piece: &Batch, bytes: Bytes) {
        let Measures { pair_work, pair_reactions, is_ranged, alone, read, .. } = self.measures;
        let vigour = if alone { pair_reactions.saturating_mul(1 << 20) / pair_work.max(1) } else { 0 };
        let marks = self.meet(Marks { lineage: self.outputs.fresh_lineage(), met: Vec::new(), vigour });
        let pairs = (piece.len() as u64).saturating_mul(read.saturating_add(piece.len() as u64 / 2));
        let pairs = pairs.saturating_add(pair_reactions + 1);
        self.outputs.add_encoded(home, Role::Inert, piece, bytes, |made| {
            (made.marks, made.cost) = (Some(marks), if is_ranged { 0 } else { pair_work.div_ceil(pairs) })
        });
    }

    fn add_pending(&mut self, home: Home, shared: &Summary, piece: &Batch, cut: impl FnOnce(usize) -> Vec<Batch>) {
        let (profile, measures) = (&self.outputs.analysis.profile, self.measures);
        self.outputs.add_or_cut(home, Role::Free, piece, cut, |made, piece| {
            if piece.active_rows().contains(&true) || profile.may_fire(shared, &made.summary).next().is_some() {
                (made.cost, made.rounds) = (measures.molecule_cost, measures.rounds);
            } else {
                made.role = Role::Inert;
            }
        });
    }

    /// Gives a few live sub-solutions buckets of their own, and returns the other molecules.
    fn lift_sub_solutions(&mut self, home: Home, pending: Batch) -> Batch {
        let active = pending.active_rows();
        let count = active.iter().filter(|&&active| active).count();
        if self.depth >= DEEPEST_SUB_SOLUTION || count > FEW_SUB_SOLUTIONS.max(self.ways / 4) {
            return pending;
        }
        let (mut others, nested) = pick(pending, &active);
        for molecule in nested.iter() {
            let Some((placeholder, inner)) = hole::cut(&molecule, |value| value.traits().is_active()) else {
                others.append([molecule].into_iter().collect());
                continue;
            };
            let inside = Home::Inside(self.outputs.add(home, Role::Placeholder, &placeholder, |_| {}));
            let mut layout = Layout {
                outputs: &mut *self.outputs,
                searched_together: Vec::new(),
                keyed: Vec::new(),
                measures: Measures::unknown(),
                depth: self.depth + 1,
                ..*self
            };
            layout.place_solution(inside, Batch::from_solution(&inner));
        }
        others
    }

    /// Cuts unsearched molecules into pieces that can react apart. A molecule goes by the first rule that wants it:
    /// one that takes it alone, one that gathers, one with a key, one that tests pairs. Those that must stay
    /// together come last, in a list of their own.
    fn cut_pending(&self, shared: &Summary, pending: Batch) -> (Vec<Batch>, Vec<Batch>) {
        let analysis = self.outputs.analysis;
        let slots_of = |wanted: Spread| -> Vec<SlotId> {
            let spread = |rule: &RuleProfile| match analysis.profile.spread(rule, |slot| shared.count(slot) == 0) {
                _ if rule.one_shot => None,
                spread => Some(spread),
            };
            let live = analysis.profile.rules.iter().filter(|rule| shared.count(rule.own) > 0);
            live.filter(|rule| spread(rule) == Some(wanted)).flat_map(|rule| &rule.reactants).copied().collect()
        };
        let mut solo = analysis.rows_of_any(&pending, slots_of(Spread::Solo));
        solo.iter_mut().zip(pending.active_rows()).for_each(|(solo, active)| *solo |= active);
        let (pending, solo) = pick(pending, &solo);
        let gathered = analysis.rows_of_any(&pending, slots_of(Spread::Gather));
        let (pending, mut together) = pick(pending, &gathered);
        let keyed_slots = slots_of(Spread::Keyed);
        let keyed = analysis.rows_of_any(&pending, keyed_slots.iter().copied());
        let (pending, mut keyed) = pick(pending, &keyed);
        let paired = analysis.rows_of_any(&pending, slots_of(Spread::Pairs));
        let (others, mut paired) = pick(pending, &paired);

        // Dealt in turn, so that each piece gets some of the cheap work and some of the dear.
        let count = self.piece_count(solo.len(), 1);
        let mut pieces = solo.scatter(count, &(0..count as u32).cycle().take(solo.len()).collect::<Vec<_>>());
        if !solo.is_empty() && paired.len() + keyed.len() <= FEW_PRODUCTS && self.measures.molecule_cost > 0 {
            // They go first, so that they are dealt with before the step is cut short again.
            paired.append(std::mem::take(&mut keyed));
            paired.append(std::mem::take(&mut pieces[0]));
            pieces[0] = std::mem::take(&mut paired);
        }
        let least_paired = if self.measures.is_ranged { usize::MAX } else { self.least_piece };
        pieces.extend(in_runs(&paired, self.piece_count(paired.len(), least_paired)));
        let count = self.piece_count(keyed.len(), self.least_piece);
        if self.largest_piece < LARGEST_FIRST_PIECE {
            pieces.extend(in_runs(&keyed, count));
        } else {
            pieces.extend(by_key(analysis, &keyed, &keyed_slots, 0, count));
        }
        let is_gathered = !together.is_empty();
        together.append(others);
        let asked =
            if self.largest_piece < LARGEST_FIRST_PIECE { together.len().div_ceil(self.largest_piece) } else { 1 };
        let mut rest = in_runs(&together, asked.clamp(1, MOST_PIECES));
        if !is_gathered {
            pieces.append(&mut rest);
        }
        (pieces, rest)
    }

    fn piece_count(&self, molecules: usize, least_piece: usize) -> usize {
        (molecules / least_piece).min(self.ways).max(molecules.div_ceil(self.largest_piece)).clamp(1, MOST_PIECES)
    }
}
