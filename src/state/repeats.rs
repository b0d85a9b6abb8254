//! Finds the rows that several listed files share, for an output that is built from all of them.

use std::collections::{BTreeMap, HashMap};

use super::content::{ContentId, hash_of_folder_values};
use super::ledger::extended_by;
use super::{FileMatch, Ledger, Relation};
use crate::Result;
use crate::source::{DuplicateFiles, Source, SourceInput};

/// The part of a file that a pass reads.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Part {
    pub(crate) start: u64,
    /// The file that the bytes before the start repeat, if that is to be reported.
    pub(crate) original: Option<String>,
}

impl Part {
    /// What is left of a file whose first bytes repeat another.
    pub(crate) fn of_copy(start: u64, original: &str, source: &dyn Source) -> Self {
        let is_reported = source.input_files().is_some_and(|files| files.duplicate_files() == DuplicateFiles::Reject);
        Self { start, original: is_reported.then(|| original.to_owned()) }
    }

    pub(crate) fn of(&self, input: &SourceInput) -> SourceInput {
        self.original.iter().fold(input.clone().starting_at(self.start), SourceInput::duplicating)
    }

    /// Whether reading it gives neither rows nor a rejected one.
    pub(crate) fn is_nothing_of(&self, input: &SourceInput) -> bool {
        self.start > 0 && self.start == input.size() && self.original.is_none()
    }
}

impl Ledger {
    /// What to read of each copy among these files, so that together they give each row once. A copy whose original is
    /// not among them is read whole.
    pub(crate) fn repeats_among(
        &self,
        source: &dyn Source,
        (inputs, matches): (&[SourceInput], &[FileMatch]),
        files: &[usize],
    ) -> Result<BTreeMap<usize, Part>> {
        let mut repeats = BTreeMap::new();
        if files.iter().all(|&file| matches[file].repeated() == 0) {
            return Ok(repeats);
        }
        let mut files = files.to_vec();
        files.sort_by_key(|&file| {
            (matches[file].repeated() > 0, inputs[file].size(), matches[file].original().is_some())
        });
        let mut read = HashMap::<(u128, ContentId), usize>::new();
        for file in files {
            let folders = hash_of_folder_values(inputs[file].location());
            let contents = self.contents_in(file, inputs, matches)?;
            let shared = contents.iter().find_map(|&content| Some((content.size, *read.get(&(folders, content))?)));
            if let Some((start, original)) = shared.filter(|_| matches[file].repeated() > 0) {
                repeats.insert(file, Part::of_copy(start, inputs[original].location(), source));
            }
            contents.into_iter().for_each(|content| _ = read.entry((folders, content)).or_insert(file));
        }
        Ok(repeats)
    }

    /// Every known content that a file starts with, the longest first.
    fn contents_in(&self, mut file: usize, inputs: &[SourceInput], matches: &[FileMatch]) -> Result<Vec<ContentId>> {
        let whole = matches[file].fingerprint.map(|fingerprint| ContentId { size: inputs[file].size(), fingerprint });
        let mut contents = Vec::from_iter(whole);
        while let Some(base) = matches[file].base.as_ref().filter(|base| base.is_whole_rows) {
            contents.push(base.content);
            if let Relation::Copy(_, Some(original)) = base.relation {
                file = original;
                continue;
            }
            let mut shorter = extended_by(&base.versions);
            while let Some(content) = shorter {
                contents.push(content);
                shorter = extended_by(&self.steps(content)?);
            }
            break;
        }
        Ok(contents)
    }
}
