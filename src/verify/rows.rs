//! Reads an output's rows in the one spelling that all outputs of a group share.

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use futures::future::try_join_all;
use twox_hash::XxHash3_128;

use super::Subject;
use crate::error::catch_panic;
use crate::output::StoredAs;
use crate::rows::{texts, write_canonical, write_canonical_json, write_number};
use crate::{Error, ErrorKind, Result};

/// The columns that all outputs of a group can give back.
#[derive(Clone)]
pub(super) struct Columns {
    pub(super) compared: Vec<(FieldRef, Vec<StoredAs>)>,
    /// The others, each in words.
    pub(super) left_out: Vec<String>,
}

pub(super) struct Row<'a> {
    /// One for each compared column.
    pub(super) hashes: &'a [u128],
    texts: &'a [StringArray],
    index: usize,
}

impl Columns {
    pub(super) fn of(group: &[Subject]) -> Self {
        let mut columns = Self { compared: Vec::new(), left_out: Vec::new() };
        for field in group[0].feed.schema.fields() {
            let ways = Vec::from_iter(group.iter().map(|subject| subject.reader.stored_as(field.name())));
            let unknown = group.iter().zip(&ways).find_map(|(subject, way)| match way {
                StoredAs::Unknown(why) => Some(format!(
                    "column `{}` was not compared, since in `{}` {why}",
                    field.name(),
                    subject.feed.output
                )),
                _ => None,
            });
            match unknown {
                Some(why) => columns.left_out.push(why),
                None => columns.compared.push((field.clone(), ways)),
            }
        }
        columns
    }

    pub(super) fn name(&self, column: usize) -> &str {
        self.compared[column].0.name()
    }

    pub(super) fn places(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.compared.iter().position(|(field, _)| field.name() == name)).collect()
    }

    pub(super) fn each_row(&self, batch: &RecordBatch, mut visit: impl FnMut(Row<'_>)) -> Result<()> {
        let column = |(field, _): &(FieldRef, _)| {
            batch.column_by_name(field.name()).map_or_else(|| Ok(StringArray::new_null(batch.num_rows())), texts)
        };
        let texts = self.compared.iter().map(column).collect::<Result<Vec<_>>>()?;
        let (mut hashes, mut canonical) = (vec![0; texts.len()], String::new());
        for index in 0..batch.num_rows() {
            for ((hash, values), (field, ways)) in hashes.iter_mut().zip(&texts).zip(&self.compared) {
                canonical.clear();
                *hash = match values.is_valid(index) {
                    true => XxHash3_128::oneshot(spell(values.value(index), field, ways, &mut canonical).as_bytes()),
                    false => 0,
                };
            }
            visit(Row { hashes: &hashes, texts: &texts, index });
        }
        Ok(())
    }
}

fn spell<'a>(text: &'a str, field: &Field, ways: &[StoredAs], out: &'a mut String) -> &'a str {
    let text = if ways.contains(&StoredAs::Marked) { text.trim_start_matches('\'') } else { text };
    if !field.data_type().is_string()
        && !matches!(field.data_type(), DataType::Dictionary(_, values) if values.is_string())
    {
        write_canonical(text, field.data_type(), out);
    } else if ways.contains(&StoredAs::Json) {
        write_canonical_json(text, None, out);
    } else if ways.contains(&StoredAs::Uuid) {
        out.extend(text.chars().filter(|digit| *digit != '-').map(|digit| digit.to_ascii_lowercase()));
    } else if !ways.contains(&StoredAs::Number) || write_number(text, out).is_none() {
        return text;
    }
    out
}

impl Row<'_> {
    pub(super) fn hash(&self) -> u128 {
        combine(self.hashes.iter().copied(), 0)
    }

    /// It differs from the row's hash even if the key is all its columns.
    pub(super) fn hash_of_key(&self, key: &[usize]) -> u128 {
        combine(key.iter().map(|&column| self.hashes[column]), 1)
    }

    pub(super) fn values(&self) -> Vec<Option<String>> {
        self.texts.iter().map(|texts| texts.is_valid(self.index).then(|| texts.value(self.index).to_owned())).collect()
    }
}

fn combine(hashes: impl Iterator<Item = u128>, start: u128) -> u128 {
    hashes.fold(start, |all, hash| XxHash3_128::oneshot([all.to_le_bytes(), hash.to_le_bytes()].as_flattened()))
}

/// Reads every subject, each on a thread of its own, and gives each back with its `state` or the reason why it cannot be
/// read.
pub(super) async fn read_all<T: Send + 'static>(
    subjects: Vec<(Subject, T)>,
    take: impl Fn(&mut T, RecordBatch) -> Result<()> + Clone + Send + Sync + 'static,
) -> Result<Vec<(Subject, Result<T>)>> {
    let start = |(mut subject, mut state): (Subject, T)| {
        let take = take.clone();
        on_own_thread(async move {
            let read = catch_panic(subject.reader.read(&mut |batch| take(&mut state, batch))).await;
            (subject, read.map(|()| state))
        })
    };
    try_join_all(subjects.into_iter().map(start)).await
}

pub(super) async fn on_own_thread<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let running = tokio::task::spawn_blocking(move || runtime.block_on(work));
    running.await.map_err(|cause| Error::new(ErrorKind::Panic, "cannot read an output back").because(cause))
}
