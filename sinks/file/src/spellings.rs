//! One partition under several names: an earlier release escaped more, and other writers spell values in their own way.

use std::collections::HashMap;

use fanfold::Result;
use fanfold::arrow::datatypes::DataType;
use fanfold::store::Store;
use percent_encoding::percent_decode_str;

use crate::layout::Layout;

/// The types of the partition columns, outermost first.
pub(crate) struct Spellings(Vec<DataType>);

/// What a partition's folders say, however they spell it.
pub(crate) type PartitionValues = Vec<(String, String)>;

impl Spellings {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self(layout.partition_columns.iter().map(|&column| layout.all.field(column).data_type().clone()).collect())
    }

    /// The partition that a folder is or lies in. `None` if it is too short for one, or is no partition.
    pub(crate) fn meaning(&self, folder: &str) -> Option<PartitionValues> {
        let mut names = folder.split_terminator('/');
        self.0.iter().map(|data_type| meaning_of(names.next()?, data_type)).collect()
    }
}

fn meaning_of(name: &str, data_type: &DataType) -> Option<(String, String)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (column, value) = name.split_once('=').map(|(column, value)| (decode(column), decode(value)))?;
    let value = match data_type {
        DataType::Boolean => value.to_ascii_lowercase(),
        DataType::Timestamp(..) if value.contains('.') => {
            value.trim_end_matches('0').trim_end_matches('.').replace(' ', "T")
        }
        DataType::Timestamp(..) => value.replace(' ', "T"),
        _ if data_type.is_integer() => value.parse::<i128>().map_or(value, |number| number.to_string()),
        _ => value,
    };
    Some((column, value))
}

/// Finds the folder that a partition has already, so that an append gives it no second one.
pub(crate) struct ExistingFolders {
    store: Store,
    spellings: Spellings,
    /// By the folder above, each ending in `/`.
    listings: HashMap<String, HashMap<(String, String), Vec<String>>>,
}

impl ExistingFolders {
    pub(crate) fn new(store: Store, layout: &Layout) -> Self {
        Self { store, spellings: Spellings::new(layout), listings: HashMap::new() }
    }

    pub(crate) async fn find(&mut self, folder: &str) -> Result<Option<String>> {
        // Writers agree on these, so most jobs list nothing.
        let is_plain = folder.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=/".contains(&byte));
        let Some(meaning) = self.spellings.meaning(folder).filter(|_| !is_plain) else { return Ok(None) };
        let mut found = vec![String::new()];
        for (wanted, data_type) in meaning.iter().zip(&self.spellings.0) {
            for above in std::mem::take(&mut found) {
                if !self.listings.contains_key(&above) {
                    let store = if above.is_empty() { self.store.clone() } else { self.store.child(&above) };
                    let mut listing = HashMap::<_, Vec<_>>::new();
                    for name in store.list_folders().await? {
                        let Some(meaning) = meaning_of(&name, data_type) else { continue };
                        listing.entry(meaning).or_default().push(format!("{above}{name}/"));
                    }
                    self.listings.insert(above.clone(), listing);
                }
                found.extend(self.listings[&above].get(wanted).into_iter().flatten().cloned());
            }
        }
        Ok(found.into_iter().min_by_key(|existing| existing != folder))
    }
}
