//! What travels with a job. Constants and kernels are blobs of their own, so a peer fetches equal ones once.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Trouble, VERSION};

/// A constant up to this size is not worth a fetch of its own, unless it has a header of files, which must stay in view.
const INLINE_BYTES: usize = 16 << 10;

pub(super) struct Package {
    pub source_name: String,
    pub source: String,
    /// Encoded values, by their place among the program's constants.
    pub constants: Vec<(usize, Bytes)>,
    /// One module for each `extern`.
    pub kernels: Vec<Bytes>,
}

/// The first blob. The constants that are not inline follow it, and then the kernels.
#[derive(Serialize, Deserialize)]
struct Manifest {
    engine: u32,
    source_name: String,
    source: String,
    constants: Vec<(usize, Option<Bytes>)>,
}

impl super::Job {
    /// The program alone, from a package's first blob. No constant is read and no kernel is compiled.
    pub fn program_in(manifest: &[u8]) -> Result<language::Program, Trouble> {
        let manifest: Manifest = cbor4ii::serde::from_slice(manifest).map_err(Trouble::damaged)?;
        Ok(language::compile(&manifest.source_name, &manifest.source).map_err(Trouble::damaged)?.program)
    }
}

impl Package {
    pub fn encode(&self) -> Vec<Bytes> {
        let inline = |bytes: &Bytes| bytes.len() <= INLINE_BYTES && model::attached_files(bytes).is_empty();
        let manifest = Manifest {
            engine: VERSION,
            source_name: self.source_name.clone(),
            source: self.source.clone(),
            constants: self
                .constants
                .iter()
                .map(|(index, bytes)| (*index, inline(bytes).then(|| bytes.clone())))
                .collect(),
        };
        let large = self.constants.iter().map(|(_, bytes)| bytes).filter(|bytes| !inline(bytes));
        [model::canonical_bytes(&manifest).into()].into_iter().chain(large.chain(&self.kernels).cloned()).collect()
    }

    pub fn decode(blobs: &[Bytes]) -> Result<Self, Trouble> {
        let mut blobs = blobs.iter().cloned();
        let mut next = || blobs.next().ok_or_else(|| Trouble::damaged("a part of the package is missing"));
        let manifest: Manifest = cbor4ii::serde::from_slice(&next()?).map_err(Trouble::damaged)?;
        if !(1..=VERSION).contains(&manifest.engine) {
            return Err(Trouble::damaged(format!(
                "it needs engine version {}, and this is {VERSION}",
                manifest.engine
            )));
        }
        let constants =
            manifest.constants.into_iter().map(|(index, inline)| Ok((index, inline.map_or_else(&mut next, Ok)?)));
        let constants = constants.collect::<Result<_, Trouble>>()?;
        Ok(Self { source_name: manifest.source_name, source: manifest.source, constants, kernels: blobs.collect() })
    }
}
