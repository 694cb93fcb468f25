//! A sweep's rows, kept in a file so that their number costs little memory.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::index::Key;
use crate::cli::calls::Request;
use crate::cli::problem::{Problem, Result};

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub cells: Vec<String>,
    /// A hash of all that the call's result depends on.
    pub key: Key,
    /// What `--output-name` calls its results.
    pub name: Option<String>,
    /// Its `id` is the row's number, from 1.
    pub request: Request,
}

pub struct RowWriter {
    path: PathBuf,
    file: BufWriter<File>,
    /// Where each row starts, and where the last one ends.
    offsets: Vec<u64>,
}

impl RowWriter {
    pub fn create(scratch: &Path) -> Result<Self> {
        let path = scratch.join("rows");
        let file = File::create(&path).map_err(Problem::file("write", &path))?;
        Ok(Self { path, file: BufWriter::with_capacity(64 << 10, file), offsets: vec![0] })
    }

    pub fn add(&mut self, row: &Row) -> Result {
        let bytes = model::canonical_bytes(row);
        self.offsets.push(self.offsets[self.offsets.len() - 1] + bytes.len() as u64);
        self.file.write_all(&bytes).map_err(Problem::file("write", &self.path))
    }

    pub fn finish(mut self) -> Result<Rows> {
        self.file.flush().map_err(Problem::file("write", &self.path))?;
        Rows::open(self.path, self.offsets.into())
    }
}

/// Reads rows, quickly where each lies near the last.
pub struct Rows {
    path: PathBuf,
    offsets: Arc<Vec<u64>>,
    file: BufReader<File>,
    position: u64,
}

impl Rows {
    fn open(path: PathBuf, offsets: Arc<Vec<u64>>) -> Result<Self> {
        let file = BufReader::new(File::open(&path).map_err(Problem::file("read", &path))?);
        Ok(Self { path, offsets, file, position: 0 })
    }

    /// A reader of the same rows, for another thread.
    pub fn reopen(&self) -> Result<Self> {
        Self::open(self.path.clone(), self.offsets.clone())
    }

    /// `place` counts from 0.
    pub fn get(&mut self, place: usize) -> Result<Row> {
        let (start, end) = (self.offsets[place], self.offsets[place + 1]);
        let mut bytes = vec![0; (end - start) as usize];
        let moved = self.file.seek_relative(start as i64 - self.position as i64);
        self.position = end;
        let read = moved.and_then(|()| io::Read::read_exact(&mut self.file, &mut bytes));
        let row = read.and_then(|()| cbor4ii::serde::from_slice(&bytes).map_err(io::Error::other));
        row.map_err(Problem::file("read", &self.path))
    }
}
