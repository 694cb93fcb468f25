//! Rows that stand in a table but are not its data: units, totals and footnotes. `--odd-rows` says what to do with
//! them, and without it the table is refused.

use super::cells;
use super::evidence::{Kind, Row, column_kind};
use super::layout::Layout;
use super::notes::Notes;
use super::sink::Sink;
use super::split::Cell;
use super::text::Text;
use super::{InputError, OddRows};

const UNITS: &str = "s ms us µs ns sec seconds min minutes h hr hours d days yr years m mm cm km um µm nm ft g kg mg ug \
    µg ng t l ml ul µl mol mmol k c f deg degc hz khz mhz ghz v mv a ma w kw kwh j n pa kpa hpa bar psi rpm ppm ppb db au \
    od rfu bp kb mb gb eur usd gbp pcs count counts unit units";

/// What spreadsheets and people call a row that adds up the others, in any letter case.
const TOTALS: [&str; 7] = ["total", "totals", "grand total", "subtotal", "gesamt", "summe", "totale"];
/// These may just as well be data, so every number of their row must bear them out.
const SUMMARIES: [&str; 8] = ["Sum", "SUM", "sum", "All", "ALL", "Overall", "Mean", "Average"];

/// Whether a cell that starts with these bytes could be one of those labels.
#[inline(always)]
pub(super) fn may_be_label(start: &[u8]) -> bool {
    let lower = |bytes: &[u8; 3]| u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]) | 0x20_2020;
    let starts = [b"tot", b"gra", b"sub", b"ges", b"sum", b"all", b"mea", b"ave", b"ove"];
    start.first_chunk().is_none_or(|own| starts.iter().fold(false, |any, known| any | (lower(known) == lower(own))))
}

fn refusal(text: &Text, start: usize, what: &str) -> InputError {
    let advice = "--odd-rows drop leaves such rows out, and --odd-rows keep reads them as data";
    text.error(start, format!("this row {what}; {advice}"))
}

/// Whether to leave out the row at `start`, of which `what` is true.
pub(super) fn drops(text: &Text, start: usize, what: &str, notes: &mut Notes) -> Result<bool, InputError> {
    let choice = text.options.odd_rows.ok_or_else(|| refusal(text, start, what))?;
    if choice == OddRows::Drop {
        notes.add("rows", 0, || format!("{}: this row {what}, and is left out", text.place(start)));
    }
    Ok(choice == OddRows::Drop)
}

fn is_unit(text: &str) -> bool {
    text.starts_with(['(', '[']) && text.ends_with([')', ']'])
        || text.contains(['/', '%', '°', '$', '€', '£', '²', '³'])
        || UNITS.split(' ').any(|unit| unit.eq_ignore_ascii_case(text))
}

/// Whether to leave out the first of the `rows` under a header, because it has words where the others have numbers.
pub(super) fn drops_units(text: &Text, rows: &[Row], notes: &mut Notes) -> Result<bool, InputError> {
    let Some((row, below)) = rows.split_first() else { return Ok(false) };
    // There may be several such rows.
    let below = &below[below.iter().take(2).take_while(|row| row.count(Kind::Number) == 0).count()..];
    let numeric = (0..row.cells.len()).filter(|at| column_kind(below, *at) == Some(Kind::Number));
    let words: Vec<_> = numeric.filter(|at| row.kinds[*at] != Kind::Missing).map(|at| &*row.cells[at].text).collect();
    let is_units = row.count(Kind::Number) == 0
        && !words.iter().any(|word| Kind::of(word) == Kind::Figure && !word.starts_with("1/"))
        && (words.len() > 1
            || words
                .iter()
                .any(|word| is_unit(word) || row.count(Kind::Missing) + 1 == row.cells.len() && row.cells.len() > 1));
    Ok(is_units && drops(text, row.start, "looks like units, or a second row of the header", notes)?)
}

/// Watches one file for a row of totals.
#[derive(Default)]
pub(super) struct Totals {
    /// The sums of the columns after the last row that was labelled as a total.
    checkpoint: Vec<f64>,
    labelled: usize,
    suspect: Option<Suspect>,
}

/// A row that cannot be judged before the end of the file.
struct Suspect {
    /// How many rows came before it.
    row: usize,
    numbers: Vec<Option<f64>>,
    refusal: InputError,
}

/// `Total (all sites)` is such a label too, but so is `Total protein`.
fn is_summary(label: &str) -> bool {
    SUMMARIES.contains(&label) || label.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("total "))
}

fn is_close(number: f64, sum: f64) -> bool {
    number != 0.0 && (number - sum).abs() <= 0.002 * sum.abs()
}

impl Totals {
    /// Whether to leave out a row that is about to be read.
    pub fn drops(
        &mut self,
        text: &Text,
        start: usize,
        cells: &[Cell],
        layout: &Layout,
        sink: &mut impl Sink,
    ) -> Result<bool, InputError> {
        const WHAT: &str = "holds the totals of the others";
        let mut labels = [0, layout.label].into_iter().map(|position| cells[position].text.trim_end_matches(':'));
        let is_total = labels.clone().any(|label| TOTALS.iter().any(|total| total.eq_ignore_ascii_case(label)));
        let is_unlabelled = cells[layout.label].text.is_empty();
        if !is_total && !is_unlabelled && !labels.any(is_summary)
            || layout.header.is_none()
            || layout.width == 1
            || text.options.odd_rows == Some(OddRows::Keep)
        {
            return Ok(false);
        }
        // A column before the label numbers the rows, and may be their sum by chance.
        let number = |position: &usize| cells::any_number(&cells[*position].text).filter(|_| *position >= layout.label);
        let (numbers, sums, rows) = (layout.positions.iter().map(number).collect::<Vec<_>>(), sink.sums(), sink.rows());
        self.checkpoint.resize(sums.len(), 0.0);
        let mut matches = numbers.iter().zip(&sums).zip(&self.checkpoint).filter_map(|((number, sum), earlier)| {
            let is_mean = !is_total && !is_unlabelled && is_close((*number)?, sum / rows as f64);
            Some(is_close((*number)?, *sum) || is_close((*number)?, sum - earlier) || is_mean)
        });
        let adds_up =
            rows >= 2 && if is_total { matches.any(|is| is) } else { matches.reduce(|a, b| a && b) == Some(true) };
        let is_dropping = text.options.odd_rows.is_some();
        if is_dropping && (is_total || adds_up) || adds_up && !is_unlabelled {
            return drops(text, start, WHAT, sink.notes());
        }
        if is_total {
            self.labelled += 1;
            self.checkpoint = sums.iter().zip(&numbers).map(|(sum, number)| sum + number.unwrap_or(0.0)).collect();
        }
        let is_capital = cells[..=layout.label].iter().any(|cell| cell.text.starts_with(char::is_uppercase));
        // Where many rows are called `Total`, that is a value like any other.
        if is_total && is_capital && self.labelled == 1 || adds_up && self.labelled == 0 {
            self.suspect = Some(Suspect { row: rows, numbers, refusal: refusal(text, start, WHAT) });
        }
        Ok(false)
    }

    /// Refuses a suspect that is the last row, or that is the sum of the rows above and below it.
    pub fn finish(self, sink: &mut impl Sink) -> Result<(), InputError> {
        let Some(Suspect { row, numbers, refusal }) = self.suspect.filter(|_| self.labelled <= 1) else {
            return Ok(());
        };
        let is_half = |(number, sum): (&Option<f64>, f64)| number.is_some_and(|number| is_close(2.0 * number, sum));
        let is_sum = self.labelled == 1 && numbers.iter().zip(sink.sums()).any(is_half);
        if sink.rows() >= 2 && (row + 1 == sink.rows() || is_sum) { Err(refusal) } else { Ok(()) }
    }
}
