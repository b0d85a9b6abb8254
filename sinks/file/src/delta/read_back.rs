//! Reads a table's latest version back.

use std::collections::{BTreeMap, HashMap};

use fanfold::arrow::array::RecordBatch;
use fanfold::output::{Finding, Mode, Plan, ReadBack, StoredAs};
use fanfold::store::Store;
use fanfold::{Error, ErrorKind, Result, async_trait};
use fanfold_delta::{FileReader, Storage, Table};

use super::committer::DeltaPlan;
use super::output::Recorded;
use crate::read::{State, checksum_of};

pub(super) struct DeltaReadBack {
    store: Store,
    recorded: Recorded,
    /// The checksums of the live files, once a plan has given them.
    live: HashMap<String, Option<String>>,
    table: Option<Table>,
}

impl DeltaReadBack {
    /// It blocks.
    pub(super) fn new(store: Store, recorded: Recorded) -> Result<Self> {
        let mut table = Table::open(&Storage::new(store.clone())?, None)?;
        let live = table
            .as_mut()
            .map(Table::files)
            .transpose()?
            .into_iter()
            .flat_map(BTreeMap::keys)
            .map(|key| (key.clone(), None))
            .collect();
        Ok(Self { store, recorded, live, table })
    }
}

#[async_trait]
impl ReadBack for DeltaReadBack {
    fn expect(&mut self, _: Mode, plan: &Plan) -> Result<()> {
        for (key, checksum) in plan.decode::<DeltaPlan>()?.checksums {
            self.live.entry(key).and_modify(|known| *known = Some(checksum));
        }
        Ok(())
    }

    // Other writers' files are no fault in a table. If nothing is found, its rows are counted.
    async fn check(&mut self) -> Result<Vec<Finding>> {
        let mut states = BTreeMap::<_, Vec<&str>>::new();
        for (key, checksum) in BTreeMap::from_iter(&self.live) {
            if self.store.head(key).await?.is_none() {
                states.entry(State::Missing).or_default().push(key);
            } else if let Some(checksum) = checksum
                && *checksum != checksum_of(&self.store, key).await?
            {
                states.entry(State::Changed).or_default().push(key);
            }
        }
        Ok(states.into_iter().map(|(state, keys)| state.finding(&keys)).collect())
    }

    fn stored_as(&self, column: &str) -> StoredAs {
        if self.recorded.rows.contains(column) {
            StoredAs::Itself
        } else {
            StoredAs::Unknown("it is not stored".to_owned())
        }
    }

    fn key(&self) -> (Vec<String>, bool) {
        (self.recorded.settings.key.clone(), self.recorded.settings.deleted_if.is_some())
    }

    async fn read(&mut self, each: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()> {
        let Some(table) = &mut self.table else { return Ok(()) };
        let (stored, staged) = (table.metadata.columns()?, self.recorded.staged.columns()?);
        let pairs =
            self.recorded.rows.fields().zip(staged.fields()).filter(|(_, column)| stored.contains(column.name()));
        let (given, names): (Vec<_>, Vec<_>) =
            pairs.map(|(given, column)| (given.name(), column.name().clone())).unzip();
        let reader = FileReader::new(&table.storage, &table.metadata, Some(&names))?;
        let damaged =
            |error: Error| if error.kind() == ErrorKind::Refused { Error::data(error.message()) } else { error };
        for file in table.files()?.values() {
            for batch in reader.read(file).map_err(damaged)? {
                each(RecordBatch::try_from_iter(given.iter().zip(batch.map_err(damaged)?.columns().iter().cloned()))?)?;
            }
        }
        Ok(())
    }
}
