//! One task's share of a vertex's keyed state.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;

use super::key::{stored_group, task_of};
use super::layout::{self, AFTER_TIME, EVENT_TIMER, EXPIRY, FIRED_THROUGH, HEADER, Header, VALUE, sortable, timed};
use super::overlay::Overlay;
use super::timers::{Firing, Round};
use super::{Clock, Key, KeyState, Keyed, Keys, Timer};
use crate::table::{Changes, Table};
use crate::{Error, Result};

/// The state and timers of the key groups that one task has in this run.
///
/// Its changes count only if the attempt's rows do.
pub struct TaskState {
    index: usize,
    count: usize,
    on_drop: OnDrop,
    pub(super) keyed: Arc<Keyed>,
    pub(super) table: Overlay,
    firing: Firing,
    committed_watermark: Option<i64>,
    /// What this run commits.
    next_watermark: Option<i64>,
    now: i64,
    is_full_run: bool,
}

/// Takes the changes that a task made.
type OnDrop = Box<dyn Fn(Changes) + Send + Sync>;

/// What a [`TaskState`] needs to know of its task and its run.
pub(crate) struct KeyedTask {
    pub(crate) keyed: Arc<Keyed>,
    /// As the last commit left it.
    pub(crate) table: Arc<Table>,
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(crate) is_full_run: bool,
    /// The highest event time among the run's rows, in any task.
    pub(crate) latest_event: Option<i64>,
    pub(crate) now: std::time::SystemTime,
}

impl TaskState {
    pub(crate) fn open(task: KeyedTask, on_drop: OnDrop) -> Result<Self> {
        let KeyedTask { keyed, table, index, count, is_full_run, latest_event, now } = task;
        let committed_watermark = layout::committed_watermark(&table)?;
        let lateness = if is_full_run { 0 } else { keyed.lateness };
        let mut state = Self {
            index,
            count,
            on_drop,
            keyed,
            table: Overlay::new(table),
            firing: Firing::default(),
            committed_watermark,
            next_watermark: committed_watermark.max(latest_event.map(|time| time.saturating_sub(lateness))),
            now: layout::since_1970(now),
            is_full_run,
        };
        if index == 0 {
            state.write_header()?;
        }
        for expiry in
            Vec::from_iter(state.own_between(EXPIRY, &[], Some(state.now.saturating_add(1))).map(<[u8]>::to_vec))
        {
            state.table.delete(&[&[VALUE], &expiry[AFTER_TIME..]].concat());
            state.table.delete(&expiry);
        }
        Ok(state)
    }

    /// The state of one key, which must have come from this task's rows or timers.
    pub fn of<'a>(&'a mut self, key: &'a Key) -> KeyState<'a> {
        KeyState { task: self, key }
    }

    /// The keys of some rows.
    pub fn keys(&self, batch: &RecordBatch) -> Result<Keys> {
        let encoded = self.keyed.encode_keys(batch)?;
        let (mut distinct, mut places) = (Vec::new(), HashMap::new());
        let place = |key| {
            *places.entry(key).or_insert_with(|| {
                distinct.push(Key::new(key));
                distinct.len() - 1
            })
        };
        let of_rows = encoded.iter().map(place).collect();
        Ok(Keys { distinct, of_rows })
    }

    /// The key columns, with a row for each of these keys.
    #[cfg(feature = "internal-api")]
    pub fn key_columns<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Result<Vec<ArrayRef>> {
        self.decode_keys(keys)
    }

    pub(super) fn decode_keys<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Result<Vec<ArrayRef>> {
        self.keyed.codec.decode(keys.into_iter().map(Key::columns))
    }

    /// The event times of some rows. A time outside the years 1 to 9999 is null, and does not move the watermark.
    pub fn event_times(&self, batch: &RecordBatch) -> Result<Int64Array> {
        self.keyed.event_times(batch)
    }

    /// The watermark as the last commit left it. Event timers before it have fired, so a row before it is late.
    pub fn watermark(&self) -> Option<i64> {
        self.committed_watermark
    }

    /// The processing time, which is the same for all of a run's tasks and attempts.
    pub fn now(&self) -> i64 {
        self.now
    }

    /// Removes and gives the next timer to fire. Call it after the last row, until it gives `None`.
    ///
    /// Event timers come first, each clock's in the order of their times. At the end of a full run, those that are not
    /// due follow.
    pub fn next_timer(&mut self) -> Result<Option<(Key, Timer)>> {
        if self.firing.round == Round::None {
            self.firing.round = Round::Due;
        }
        let mut next = self.next_of_round();
        if self.firing.round == Round::Due && next.is_none() && self.is_full_run {
            self.firing = Firing { round: Round::Remaining, ..Firing::default() };
            next = self.next_of_round();
        }
        let Some(name) = next else { return Ok(None) };
        self.firing.next = [&name[..], &[0]].concat();
        let clock = if name[0] == EVENT_TIMER { Clock::Event } else { Clock::Processing };
        let time = layout::read_time(&name[1..])?;
        if self.firing.round == Round::Remaining && clock == Clock::Event {
            let task = (self.index as u64).to_be_bytes();
            self.table.put(&[&[FIRED_THROUGH][..], &task].concat(), &sortable(time));
        }
        self.table.delete(&name);
        Ok(Some((Key(Bytes::copy_from_slice(&name[AFTER_TIME..])), Timer { clock, time })))
    }

    pub(super) fn set_timer(&mut self, key: &Key, clock: Clock, time: i64) {
        let name = timed(clock.kind(), time, &key.0);
        if self.firing.round == Round::Remaining && self.table.get(&name).is_none() {
            self.firing.too_late.insert(name.clone());
        }
        self.table.put(&name, &[]);
    }

    pub(super) fn cancel_timer(&mut self, key: &Key, clock: Clock, time: i64) {
        self.table.delete(&timed(clock.kind(), time, &key.0));
    }

    fn due_before(&self, clock: Clock) -> i64 {
        match clock {
            Clock::Event => self.next_watermark.unwrap_or(i64::MIN),
            Clock::Processing => self.now.saturating_add(1),
        }
    }

    fn next_of_round(&self) -> Option<Vec<u8>> {
        let Firing { round, next, too_late } = &self.firing;
        let timers =
            |clock: Clock| self.own_between(clock.kind(), next, (*round == Round::Due).then(|| self.due_before(clock)));
        [Clock::Event, Clock::Processing]
            .into_iter()
            .flat_map(timers)
            .find(|name| !too_late.contains(*name))
            .map(<[u8]>::to_vec)
    }

    /// The names of this task's timers or expiries, from a name on and before a time.
    fn own_between<'a>(&'a self, kind: u8, start: &[u8], end: Option<i64>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let end = end.map_or_else(|| vec![kind + 1], |end| timed(kind, end, &[]));
        let is_own = |key: &[u8]| task_of(stored_group(key), self.count) == self.index;
        let names = self.table.range(start.max(&[kind]), &end).map(|(name, _)| name);
        names.filter(move |name| name.get(AFTER_TIME..).is_some_and(is_own))
    }

    fn write_header(&mut self) -> Result<()> {
        let header = Header {
            key: self.keyed.describe_key(),
            time: self.keyed.time.clone(),
            definition: self.keyed.definition.clone(),
            watermark: self.next_watermark,
            plain: self.is_full_run,
        };
        let json = serde_json::to_vec(&header).map_err(|cause| Error::data("cannot store its state").because(cause))?;
        self.table.put(&[HEADER], &json);
        Ok(())
    }
}

impl Drop for TaskState {
    fn drop(&mut self) {
        (self.on_drop)(self.table.take_changes());
    }
}
