//! Reads a job's files back, and compares them with those that its commits published.

mod file;
pub(crate) mod rows;

pub(crate) use self::file::{checksum_of, open};
pub(crate) use self::rows::decompressed;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fanfold::arrow::array::RecordBatch;
use fanfold::output::{Finding, Mode, Plan, ReadBack, StoredAs};
use fanfold::{Result, async_trait};
use fanfold_formats::encode::{Format, Marking};

use crate::commit::FilePlan;
use crate::layout::Layout;
use crate::names::{PartName, folder_of, has_rows, hash};
use crate::target::{Entry, Target};

const MOST_NAMED: usize = 5;

pub(crate) struct FileReadBack {
    target: Arc<dyn Target>,
    layout: Layout,
    format: Format,
    job_hash: String,
    /// The files that should be there, with the checksums that are known.
    published: BTreeMap<String, Option<String>>,
    excused_before: u64,
}

/// What is to be said of a file, in the order in which it is said.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Missing,
    Changed,
    Foreign,
    Intact,
    WithoutChecksum,
    BeforeHistory,
    OfAnotherOutput,
}

impl FileReadBack {
    pub(crate) fn new(target: Arc<dyn Target>, layout: Layout, format: Format, job: &str) -> Self {
        Self { target, layout, format, job_hash: hash(job), published: BTreeMap::new(), excused_before: 0 }
    }

    async fn state_of(&self, entry: &Entry) -> Result<State> {
        let name = &entry.key[folder_of(&entry.key).len()..];
        Ok(match (self.published.get(&entry.key), PartName::parse(&entry.key)) {
            (Some(Some(checksum)), _) if *checksum == checksum_of(self.target.store(), &entry.key).await? => {
                State::Intact
            }
            (Some(Some(_)), _) => State::Changed,
            (Some(None), _) => State::WithoutChecksum,
            (None, Some(part)) if part.job_hash != self.job_hash => State::OfAnotherOutput,
            (None, Some(part)) if part.sequence < self.excused_before || !part.has_rows => State::BeforeHistory,
            // An output may lie in a subfolder of another.
            (None, None) if PartName::parse(name).is_some() && !self.has_published(name) => State::OfAnotherOutput,
            (None, _) => State::Foreign,
        })
    }

    fn has_published(&self, name: &str) -> bool {
        self.published.contains_key(name)
            || (!self.layout.partition_columns.is_empty() && self.published.keys().any(|key| key.ends_with(name)))
    }
}

#[async_trait]
impl ReadBack for FileReadBack {
    fn expect(&mut self, mode: Mode, plan: &Plan) -> Result<()> {
        let FilePlan { publish, checksums, delete, .. } = plan.decode()?;
        let keys = || publish.iter().map(|file| file.key());
        if mode == Mode::ReplacePartitions {
            // The plan does not name a file that had gone by then.
            for folder in
                keys().chain(delete.iter().map(String::as_str)).map(folder_of).filter(|folder| !folder.is_empty())
            {
                let inside = self
                    .published
                    .range(folder.to_owned()..)
                    .map(|(key, _)| key)
                    .take_while(|key| key.starts_with(folder));
                Vec::from_iter(inside.cloned()).iter().for_each(|key| drop(self.published.remove(key)));
            }
        }
        delete.iter().for_each(|key| drop(self.published.remove(key)));
        let mut checksums = checksums.into_iter();
        self.published.extend(keys().map(|key| (key.to_owned(), checksums.next())));
        Ok(())
    }

    fn forget(&mut self) {
        self.published.clear();
    }

    fn excuse_before(&mut self, sequence: u64) {
        self.excused_before = sequence;
    }

    async fn check(&mut self) -> Result<Vec<Finding>> {
        let (listed, mut states) = (self.target.list().await?, BTreeMap::<_, Vec<&str>>::new());
        let present: HashSet<_> = listed.iter().map(|entry| &entry.key).collect();
        for key in self.published.keys().filter(|key| has_rows(key) && !present.contains(key)) {
            states.entry(State::Missing).or_default().push(key);
        }
        for entry in &listed {
            states.entry(self.state_of(entry).await?).or_default().push(&entry.key);
        }
        if states.is_empty() {
            states.insert(State::Intact, Vec::new());
        }
        Ok(states.into_iter().map(|(state, keys)| state.finding(&keys)).collect())
    }

    fn stored_as(&self, _column: &str) -> StoredAs {
        if self.format == Format::Csv && self.layout.marking == Marking::Calls {
            StoredAs::Marked
        } else {
            StoredAs::Itself
        }
    }

    async fn read(&mut self, each: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()> {
        for entry in self.target.list().await? {
            if PartName::parse(&entry.key).is_some_and(|part| part.has_rows && part.job_hash == self.job_hash) {
                rows::read(open(self.target.store(), &entry.key).await?, &entry.key, &self.layout, each)?;
            }
        }
        Ok(())
    }
}

impl State {
    pub(crate) fn finding(self, keys: &[&str]) -> Finding {
        let files = if keys.len() == 1 { "1 file is".to_owned() } else { format!("{} files are", keys.len()) };
        let differs = |what: &str| {
            let named = keys.iter().take(MOST_NAMED).map(|key| format!("\n{key}"));
            Finding::Differs(format!("{files} {what}{}", named.collect::<String>()))
        };
        match self {
            Self::Missing => differs("missing"),
            Self::Changed => differs("changed"),
            Self::Foreign => differs("foreign: no commit of the job published that"),
            Self::Intact => Finding::Agrees(format!("{files} as published")),
            Self::WithoutChecksum => {
                Finding::Unchecked(format!("{files} there, but from a release that kept no checksum"))
            }
            Self::BeforeHistory => Finding::Unchecked(format!("{files} from before what the history accounts for")),
            Self::OfAnotherOutput => Finding::Unchecked(format!("{files} another output's, and not read")),
        }
    }
}
