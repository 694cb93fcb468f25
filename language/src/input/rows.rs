//! The rows of one file after another, whatever their form. Those of a long plain file are read as they arrive.

use std::ops::Range;

use super::columns::Columns;
use super::layout::{Layout, SAMPLE_LINES};
use super::source::{Document, Reader, lines};
use super::{InputError, delimited, json, plain};

pub(super) struct Rows<'t, 'f> {
    table: &'t mut Columns<'f>,
    /// Of the file that is being skimmed: its layout, and the table's rows before it.
    begun: Option<(Layout, usize)>,
}

impl<'t, 'f> Rows<'t, 'f> {
    pub fn new(table: &'t mut Columns<'f>) -> Self {
        Self { table, begun: None }
    }

    fn begin(&self, document: &Document) -> Result<(Layout, usize), InputError> {
        Ok((Layout::find(document, self.table.fields, self.table.is_text)?, self.table.rows))
    }
}

impl Reader for Rows<'_, '_> {
    fn skim(&mut self, top: &Document, length: u64) -> Option<Range<usize>> {
        if self.begun.is_none() && !json::is_json(top) && lines(top.text).nth(SAMPLE_LINES).is_some() {
            self.begun = self.begin(top).ok();
            let lines = memchr::memchr_iter(b'\n', top.text.as_bytes()).count() as u64;
            self.table.prepare_for((lines * length / top.text.len() as u64 * 9 / 8) as usize);
        }
        let ((layout, _), rows) = (self.begun.as_ref()?, self.table.rows);
        let (last, _) = plain::read(top.text, layout, self.table);
        // The last row stays in the text, since it may be the file's, and hold totals.
        self.table.rows = self.table.rows.checked_sub(1).filter(|all_but_last| *all_but_last >= rows)?;
        self.table.prepare_for(0);
        Some(layout.start..last)
    }

    fn read(&mut self, document: &Document) -> Result<(), InputError> {
        let (layout, first_row) = match self.begun.take() {
            Some(begun) => begun,
            None if json::is_json(document) => return json::read(document, self.table),
            None => self.begin(document)?,
        };
        delimited::read(document, &layout, first_row, self.table)
    }
}
