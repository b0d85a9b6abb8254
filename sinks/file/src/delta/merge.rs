//! Decides, for an upsert, which staged rows are written and which of the table's rows go.
//!
//! A mirror takes all of a row's other columns for its version. An equal row stays, and one whose key is not staged goes.
//!
//! It holds a hash of each staged key. If those exceed its memory, it takes a share of the keys at a time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};

use fanfold::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, StringArray};
use fanfold::arrow::compute::kernels::cmp::{eq, gt_eq, lt_eq};
use fanfold::arrow::compute::{and, cast, or, starts_with, take_record_batch};
use fanfold::arrow::datatypes::{DataType, Field, SchemaRef};
use fanfold::arrow::row::{RowConverter, Rows, SortField};
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_delta::{Add, FileReader, Metadata, arrow_schema, partition_value};
use serde_json::Value;
use twox_hash::XxHash3_128;

use super::columns::{Fit, conform};
use super::rewrite::{Workshop, in_parallel};
use super::staged_rows::StagedRows;

/// What one staged key takes, with the slack of its table and its match.
const BYTES_PER_KEY: usize = 160;

pub(super) struct Merge<'a> {
    shop: &'a Workshop,
    rows: &'a StagedRows,
    later_wins: bool,
    compares: bool,
    /// The key's columns and then those of `latest_by`, as the table has them.
    pub(super) identity: SchemaRef,
    key_width: usize,
    /// Their places among the staged columns, and then that of the flag.
    staged_columns: Vec<usize>,
    keys: RowConverter,
    versions: RowConverter,
}

pub(super) struct Decision {
    /// For each staged row.
    pub(super) is_written: Vec<bool>,
    /// For each file, the places of the rows that go, in order.
    pub(super) dropped: Vec<Vec<usize>>,
    pub(super) deleted: u64,
    /// The columns that the staged rows lack, as the rows that they update had them.
    pub(super) kept: Vec<RecordBatch>,
    /// By staged row, its batch and its row among those.
    pub(super) kept_of: HashMap<usize, (usize, usize)>,
    /// A key that the table has too.
    pub(super) met: Option<String>,
}

/// A key's latest staged row.
struct Latest {
    row: usize,
    deletes: bool,
    version: Box<[u8]>,
}

type Latests = HashMap<u128, Latest, BuildHasherDefault<Prehashed>>;

/// One of a file's rows whose key is staged.
struct Match {
    place: usize,
    staged: usize,
    deletes: bool,
    /// Whether it stays, and the staged row is not written.
    stays: bool,
    kept: (usize, usize),
}

#[derive(Default)]
struct Matches {
    all: Vec<Match>,
    /// The places of the rows that a mirror has no key of.
    strays: Vec<usize>,
    kept: Vec<RecordBatch>,
    first_key: Option<String>,
}

impl<'a> Merge<'a> {
    pub(super) fn new(shop: &'a Workshop, rows: &'a StagedRows, fit: &Fit, later_wins: bool) -> Result<Self> {
        let (settings, given) = (&shop.recorded.settings, &shop.recorded.rows);
        let compares = shop.mode() == Mode::Mirror;
        let compared =
            given.fields().map(|column| column.name()).filter(|name| compares && !settings.key.contains(name));
        let names = Vec::from_iter(settings.key.iter().chain(&settings.latest_by).chain(compared).cloned());
        let all = arrow_schema(&fit.metadata.columns()?)?;
        let places = fit.names(given, &names).iter().map(|name| all.index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let identity = SchemaRef::new(all.project(&places)?);
        let flag = settings.deleted_if.as_ref().map(|_| given.fields().len());
        let staged_columns = names.iter().filter_map(|name| given.index_of(name)).chain(flag).collect();
        let (key, version) = identity.fields().split_at(settings.key.len());
        let converter = |fields: &[fanfold::arrow::datatypes::FieldRef]| {
            RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())
        };
        let (keys, versions, later_wins) =
            (converter(key)?, converter(version)?, later_wins || !settings.latest_by.is_empty());
        Ok(Self { shop, rows, later_wins, compares, key_width: key.len(), identity, staged_columns, keys, versions })
    }

    /// Shows the staged rows' identities, and their flags if they have any.
    pub(super) fn each_identity(
        &self,
        mut visit: impl FnMut(usize, Vec<ArrayRef>, Option<&BooleanArray>) -> Result<()>,
    ) -> Result<()> {
        self.rows.each(Some(&self.staged_columns), |first, batch| {
            self.shop.check_stopped()?;
            let columns = self
                .identity
                .fields()
                .iter()
                .zip(batch.columns())
                .map(|(field, values)| conform(values, field))
                .collect::<Result<_>>()?;
            visit(
                first,
                columns,
                batch.columns().get(self.identity.fields().len()).and_then(|flags| flags.as_boolean_opt()),
            )
        })
    }

    /// The files that can hold a staged key, going by their partitions and statistics.
    pub(super) fn candidates(&self, files: impl IntoIterator<Item = Add>, table: &Metadata) -> Result<Vec<Add>> {
        if self.compares {
            return Ok(files.into_iter().collect());
        }
        let key = &self.identity.fields()[..self.key_width];
        let ranges_of = |file: &Add| {
            let statistics: Value =
                file.stats.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            key.iter().map(|field| Range::of(file, &statistics, field, table)).collect::<Result<Vec<_>>>()
        };
        let mut open = files.into_iter().map(|file| Ok((ranges_of(&file)?, file))).collect::<Result<Vec<_>>>()?;
        let mut found = Vec::new();
        if open.is_empty() {
            return Ok(found);
        }
        self.each_identity(|_, columns, _| {
            let may_hold = |ranges: &[Range]| {
                let mut masks =
                    ranges.iter().zip(&columns).filter_map(|(range, values)| range.holds(values).transpose());
                let Some(first) = masks.next() else { return Ok(true) };
                masks.try_fold(first?, |all, mask| Result::<_>::Ok(and(&all, &mask?)?)).map(|all| all.true_count() > 0)
            };
            // An error only costs a file that could have been skipped.
            found.extend(open.extract_if(.., |(ranges, _)| may_hold(ranges).unwrap_or(true)).map(|(_, file)| file));
            Ok(())
        })?;
        Ok(found)
    }

    /// `tombstones` are files of deleted keys, with a table of their columns. `lacked` are the table's other columns.
    pub(super) fn decide(
        &self,
        (files, table): (&[Add], &Metadata),
        tombstones: (&[Add], &Metadata),
        lacked: &[String],
    ) -> Result<Decision> {
        let names = Vec::from_iter(self.identity.fields().iter().map(|field| field.name().clone()));
        let of_table = FileReader::new(&self.shop.storage, table, Some(&[&names[..], lacked].concat()))?;
        let of_tombstones = FileReader::new(&self.shop.storage, tombstones.1, None)?;
        let shares = (self.rows.rows * BYTES_PER_KEY).div_ceil((self.shop.job.run().memory() / 2).max(1 << 20)).max(1);
        let (kept, kept_of, met) = Default::default();
        let mut decision = Decision {
            is_written: vec![false; self.rows.rows],
            dropped: vec![Vec::new(); files.len()],
            deleted: 0,
            kept,
            kept_of,
            met,
        };
        let mut has_lost = vec![false; self.rows.rows];
        for share in 0..shares {
            let latests = self.latests(share, shares)?;
            let found = in_parallel(files, |file| self.matches(&of_table, file, &latests, (share, shares)))?;
            let buried =
                in_parallel(tombstones.0, |file| self.matches(&of_tombstones, file, &latests, (share, shares)))?;
            let mut is_met = vec![false; if self.compares { self.rows.rows } else { 0 }];
            for found in found.iter().chain(&buried).flat_map(|matches| &matches.all) {
                // Another writer may have doubled a mirror's key, which is then written anew.
                let is_doubled = self.compares && std::mem::replace(&mut is_met[found.staged], true);
                has_lost[found.staged] = (has_lost[found.staged] || found.stays) && !is_doubled;
            }
            latests
                .values()
                .for_each(|latest| decision.is_written[latest.row] = !latest.deletes && !has_lost[latest.row]);
            for (Matches { all, strays, kept, first_key }, dropped) in found.into_iter().zip(&mut decision.dropped) {
                decision.deleted += strays.len() as u64;
                dropped.extend(strays);
                for found in all.into_iter().filter(|found| !has_lost[found.staged]) {
                    dropped.push(found.place);
                    decision.deleted += u64::from(found.deletes);
                    decision.kept_of.extend(
                        (!kept.is_empty())
                            .then_some((found.staged, (decision.kept.len() + found.kept.0, found.kept.1))),
                    );
                }
                decision.kept.extend(kept);
                decision.met = decision.met.take().or(first_key);
            }
        }
        decision.dropped.iter_mut().for_each(|places| places.sort_unstable());
        Ok(decision)
    }

    fn latests(&self, share: usize, shares: usize) -> Result<Latests> {
        let mut latests = Latests::with_capacity_and_hasher(self.rows.rows / shares, Default::default());
        self.each_identity(|first, columns, flags| {
            let (keys, versions) = self.encoded(&columns)?;
            for (index, hash) in keys.iter().map(|key| XxHash3_128::oneshot(key.data())).enumerate() {
                if share_of(hash, shares) != share {
                    continue;
                }
                let version =
                    versions.as_ref().map(|versions| self.version(versions.row(index).data())).unwrap_or_default();
                let new =
                    Latest { row: first + index, deletes: flags.is_some_and(|flags| flags.value(index)), version };
                match latests.entry(hash) {
                    Entry::Vacant(free) => drop(free.insert(new)),
                    Entry::Occupied(_) if !self.later_wins => {
                        return Err(Error::data(format!(
                            "two rows have the same key, so the upsert cannot tell which to keep\nthe key is {}",
                            self.shown(&columns, index)
                        ))
                        .with_help("set `latest_by`, or keep one row for each key in a `sql` transform"));
                    }
                    Entry::Occupied(mut known) if known.get().version <= new.version => drop(known.insert(new)),
                    Entry::Occupied(_) => {}
                }
            }
            Ok(())
        })?;
        Ok(latests)
    }

    fn matches(
        &self,
        reader: &FileReader,
        file: &Add,
        latests: &Latests,
        (share, shares): (usize, usize),
    ) -> Result<Matches> {
        let (mut matches, mut first, width) = (Matches::default(), 0, self.identity.fields().len());
        for batch in reader.read(file)? {
            let (batch, mut taken) = (self.shop.check_stopped().and(batch)?, Vec::new());
            let (keys, versions) = self.encoded(&batch.columns()[..width])?;
            for (index, key) in keys.iter().enumerate() {
                let hash = XxHash3_128::oneshot(key.data());
                let Some(latest) = latests.get(&hash) else {
                    matches.strays.extend((self.compares && share_of(hash, shares) == share).then_some(first + index));
                    continue;
                };
                let stays = match versions.as_ref().map(|versions| versions.row(index).data()) {
                    Some(version) if self.compares => self.version(version) == latest.version,
                    // A null sorts first, and so is older than any version.
                    Some(version) => *version > *latest.version,
                    None => self.compares,
                };
                let kept = (matches.kept.len(), taken.len());
                matches.all.push(Match {
                    place: first + index,
                    staged: latest.row,
                    deletes: latest.deletes,
                    stays,
                    kept,
                });
                matches.first_key.get_or_insert_with(|| self.shown(batch.columns(), index));
                taken.push(index as u32);
            }
            if batch.num_columns() > width && !taken.is_empty() {
                let lacked = batch.project(&Vec::from_iter(width..batch.num_columns()))?;
                matches.kept.push(take_record_batch(&lacked, &fanfold::arrow::array::UInt32Array::from(taken))?);
            }
            first += batch.num_rows();
        }
        Ok(matches)
    }

    fn version(&self, encoded: &[u8]) -> Box<[u8]> {
        if self.compares { XxHash3_128::oneshot(encoded).to_le_bytes().into() } else { encoded.into() }
    }

    fn encoded(&self, columns: &[ArrayRef]) -> Result<(Rows, Option<Rows>)> {
        let (key, version) = columns.split_at(self.key_width);
        Ok((
            self.keys.convert_columns(key)?,
            (!version.is_empty()).then(|| self.versions.convert_columns(version)).transpose()?,
        ))
    }

    fn shown(&self, columns: &[ArrayRef], row: usize) -> String {
        Vec::from_iter(columns[..self.key_width].iter().filter_map(|values| array_value_to_string(values, row).ok()))
            .join(", ")
    }
}

fn share_of(hash: u128, shares: usize) -> usize {
    (hash >> 64) as usize % shares
}

/// What a file can hold in one column.
enum Range {
    Any,
    Only(Scalar<ArrayRef>),
    Between(Scalar<ArrayRef>, Scalar<ArrayRef>),
}

impl Range {
    fn of(file: &Add, statistics: &Value, field: &Field, table: &Metadata) -> Result<Self> {
        if table.partition_columns.contains(field.name()) {
            return Ok(Self::Only(Scalar::new(partition_value(file, field.name(), field)?)));
        }
        // Other writers round the bounds of decimals, floats and times.
        let is_exact = field.data_type().is_integer() || matches!(field.data_type(), DataType::Utf8 | DataType::Date32);
        let bound = |side: &str| {
            let value = &statistics[side][field.name()];
            let text = value
                .as_str()
                .map(str::to_owned)
                .or(value.as_i64().map(|number| number.to_string()))
                .filter(|_| is_exact)?;
            cast(&StringArray::from(vec![text]), field.data_type())
                .ok()
                .filter(|bound| bound.is_valid(0))
                .map(Scalar::new)
        };
        Ok(bound("minValues")
            .zip(bound("maxValues"))
            .map_or(Self::Any, |(least, greatest)| Self::Between(least, greatest)))
    }

    /// `None` if it can hold all.
    fn holds(&self, values: &ArrayRef) -> Result<Option<BooleanArray>> {
        Ok(match self {
            Self::Any => None,
            Self::Only(value) => Some(eq(values, value)?),
            // The greatest text may have been cut short.
            Self::Between(least, greatest) if values.data_type().is_string() => {
                Some(and(&gt_eq(values, least)?, &or(&lt_eq(values, greatest)?, &starts_with(values, greatest)?)?)?)
            }
            Self::Between(least, greatest) => Some(and(&gt_eq(values, least)?, &lt_eq(values, greatest)?)?),
        })
    }
}

/// For keys that are hashes already.
#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = twox_hash::XxHash3_64::oneshot(bytes);
    }

    fn write_u128(&mut self, hash: u128) {
        self.0 = hash as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
