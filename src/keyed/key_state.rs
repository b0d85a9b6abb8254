//! One key's values, timers and entries.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::{ENTRY, EXPIRY, VALUE, malformed, timed};
use super::value::Stored;
use super::{Clock, Key, TaskState, Value};
use crate::Result;
use crate::rows::from_batch;

/// One key's state: typed [values](Value), timers, and a sorted map of bytes for what is too large to be one value.
pub struct KeyState<'a> {
    pub(super) task: &'a mut TaskState,
    pub(super) key: &'a Key,
}

impl KeyState<'_> {
    /// The key.
    pub fn key(&self) -> &Key {
        self.key
    }

    /// The key as a struct, whose fields name the key columns to read.
    pub fn key_as<K: DeserializeOwned>(&self) -> Result<K> {
        let columns = self.task.decode_keys([self.key])?;
        let fields = self.task.keyed.key.fields().iter().zip(&columns);
        let fields = fields.map(|(field, column)| field.as_ref().clone().with_data_type(column.data_type().clone()));
        let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        from_batch(&RecordBatch::try_new_with_options(schema, columns, &one_row)?)?.pop().ok_or_else(malformed)
    }

    /// As [`TaskState::watermark`].
    pub fn watermark(&self) -> Option<i64> {
        self.task.watermark()
    }

    /// As [`TaskState::now`].
    pub fn now(&self) -> i64 {
        self.task.now()
    }

    /// A value, unless it was never set, was removed or has expired.
    pub fn get<T: DeserializeOwned>(&self, value: &Value<T>) -> Result<Option<T>> {
        let stored = self.task.table.get(&self.name(VALUE, value.name.as_bytes()));
        stored.map(|stored| value.decode(&Stored::parse(stored)?)).transpose()
    }

    /// Sets a value, and starts its time to live again.
    pub fn set<T: Serialize + DeserializeOwned>(&mut self, value: &Value<T>, to: &T) -> Result<()> {
        let expiry = value.expiry(self.now());
        let stored = value.encode(to, expiry)?;
        let name = self.name(VALUE, value.name.as_bytes());
        self.cancel_expiry(&name);
        if let Some(expiry) = expiry {
            self.task.table.put(&timed(EXPIRY, expiry, &name[1..]), &[]);
        }
        self.task.table.put(&name, &stored);
        Ok(())
    }

    /// Removes a value. A key with nothing left takes no room.
    pub fn remove<T>(&mut self, value: &Value<T>) {
        let name = self.name(VALUE, value.name.as_bytes());
        self.cancel_expiry(&name);
        self.task.table.delete(&name);
    }

    /// Sets a timer. A key has at most one for each clock and time.
    pub fn set_timer(&mut self, clock: Clock, time: i64) -> Result<()> {
        if clock == Clock::Event {
            self.task.keyed.time_column()?;
        }
        self.task.set_timer(self.key, clock, time);
        Ok(())
    }

    /// Removes a timer, if it is set.
    pub fn cancel_timer(&mut self, clock: Clock, time: i64) {
        self.task.cancel_timer(self.key, clock, time);
    }

    /// One entry of the key's map.
    pub fn entry(&self, name: &[u8]) -> Option<&[u8]> {
        self.task.table.get(&self.name(ENTRY, name))
    }

    /// The names and contents of the entries in a range of names, in order.
    pub fn entries<'s>(&'s self, names: Range<&[u8]>) -> impl Iterator<Item = (&'s [u8], &'s [u8])> + use<'s> {
        let prefix = 1 + self.key.0.len();
        let entries = self.task.table.range(&self.name(ENTRY, names.start), &self.name(ENTRY, names.end));
        entries.map(move |(name, bytes)| (&name[prefix..], bytes))
    }

    /// Sets one entry of the key's map. A commit writes only the entries that changed.
    pub fn set_entry(&mut self, name: &[u8], bytes: Vec<u8>) {
        let name = self.name(ENTRY, name);
        self.task.table.put(&name, &bytes);
    }

    /// Removes the entries in a range of names.
    pub fn remove_entries(&mut self, names: Range<&[u8]>) {
        let entries = self.task.table.range(&self.name(ENTRY, names.start), &self.name(ENTRY, names.end));
        let names = Vec::from_iter(entries.map(|(name, _)| name.to_vec()));
        names.iter().for_each(|name| self.task.table.delete(name));
    }

    fn name(&self, kind: u8, name: &[u8]) -> Vec<u8> {
        [&[kind][..], &self.key.0, name].concat()
    }

    fn cancel_expiry(&mut self, name: &[u8]) {
        if let Some(expiry) = self.task.table.get(name).and_then(|stored| Stored::parse(stored).ok()?.expiry) {
            self.task.table.delete(&timed(EXPIRY, expiry, &name[1..]));
        }
    }
}
