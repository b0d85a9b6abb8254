//! The checks that need all of a vertex's rows, in order: `unique` and `fits`.

use std::collections::{BTreeSet, HashMap};

use arrow::datatypes::SchemaRef;
use tokio::task::consume_budget;

use super::keys::EarlierKeys;
use super::memory::VerdictMemory;
use super::screen::{Screen, reject, space};
use super::settle::{Refusal, settle};
use crate::collector::{Collector, ConstraintPass, KeyMemory};
use crate::input::{HashGroups, Spool, hash_keys};
use crate::names::quoted;
use crate::output::{Judge, Reason, Verdicts};
use crate::rows::{Rejection, Rows, align_columns};
use crate::{Error, Place, Result};

/// Holds the rows back until all have been judged.
pub(super) struct Trial<'a> {
    screen: &'a Screen,
    out: &'a Collector,
    pass: ConstraintPass,
    rows: Spool,
    verdicts: Verdicts,
    recalled: VerdictMemory<'a>,
    /// With their outputs and those outputs' schemas. They are made at the first row, so an idle epoch connects nowhere.
    judges: Vec<(String, SchemaRef, Box<dyn Judge>)>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(screen: &'a Screen, out: &'a Collector) -> Result<Self> {
        Ok(Self {
            screen,
            out,
            pass: out.running.constraint_pass()?,
            rows: Spool::new(screen.schema.clone(), space(out)),
            verdicts: Verdicts::default(),
            recalled: VerdictMemory::new(out, &screen.stable_columns),
            judges: Vec::new(),
        })
    }

    pub(super) async fn add(&mut self, rows: Rows) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        for (format, context) in std::mem::take(&mut self.pass.outputs) {
            let (output, schema) = (context.job().output().to_owned(), context.job().schema().clone());
            let judge = format.judge(&context).await.map_err(at(&output))?;
            self.judges.extend(judge.map(|judge| (output, schema, judge)));
        }
        if self.pass.recalls {
            self.recalled.recall(&rows, self.rows.len(), &mut self.verdicts)?;
        }
        for (output, schema, judge) in &mut self.judges {
            self.verdicts.output.clone_from(output);
            judge.add(&align_columns(rows.batch(), schema)?, &mut self.verdicts).await.map_err(at(output))?;
        }
        self.rows.push(rows)
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        if self.rows.len() == 0 {
            return Ok(());
        }
        // Its reason comes first, so a row that also repeats a table's key is called a duplicate.
        let unique = (self.pass.keys != KeyMemory::Unchecked).then(|| EarlierKeys::open(self.out, &self.screen.unique));
        if let Some(earlier) = &unique {
            self.check_unique(earlier).await?;
        }
        for (output, _, judge) in std::mem::take(&mut self.judges) {
            self.verdicts.output.clone_from(&output);
            judge.finish(&mut self.verdicts).await.map_err(at(&output))?;
        }
        for (columns, reason) in std::mem::take(&mut self.verdicts.distinct) {
            self.find_repeats(&columns, reason, |_| None).await?;
        }
        let refused = settle(&mut self.verdicts);
        let keeps_keys = match (&unique, self.pass.keys) {
            (Some(earlier), KeyMemory::Kept) => earlier.has_room(self.rows.len(), self.out.memory()),
            (_, keys) => keys == KeyMemory::KeptAndChecked,
        };
        let passed = self.release(&refused, keeps_keys).await?;
        match unique.filter(|_| self.pass.keys != KeyMemory::Forgotten) {
            Some(earlier) if keeps_keys => earlier.add(passed, self.out),
            Some(earlier) => earlier.give_up(self.out),
            None => {}
        }
        Ok(())
    }

    async fn check_unique(&mut self, earlier: &EarlierKeys) -> Result<()> {
        let (columns, checks_earlier) = (&self.screen.unique, self.pass.keys == KeyMemory::KeptAndChecked);
        if checks_earlier {
            earlier.check_complete()?;
        }
        let [repeated, loaded] = ["an earlier row", "a row of an earlier run"].map(|which| {
            let why = Rejection::new("duplicate", format!("{which} has the same {}", quoted(columns)));
            self.verdicts.add_reason(if let [only] = &columns[..] { why.column(only) } else { why })
        });
        self.find_repeats(columns, repeated, |hash| (checks_earlier && earlier.contains(hash)).then_some(loaded)).await
    }

    /// `is_taken` gives the reason for which no row at all may have a key.
    async fn find_repeats(
        &mut self,
        columns: &[String],
        reason: Reason,
        is_taken: impl Fn(u128) -> Option<Reason>,
    ) -> Result<()> {
        let (mut groups, mut numbers) = (HashGroups::new(space(self.out)), 0..);
        for rows in self.rows.iter() {
            for (hash, number) in keys_of(&rows?, columns)?.into_iter().zip(&mut numbers) {
                hash.into_iter().try_for_each(|hash| groups.add(hash, number))?;
            }
            consume_budget().await;
        }
        groups.for_each(|hash, rows| match (is_taken(hash), rows) {
            (Some(reason), _) => rows.iter().for_each(|&row| self.verdicts.refuse(row, reason)),
            (None, [_]) => {}
            (None, _) => rows.iter().for_each(|&row| self.verdicts.share(row, reason, rows[0], row)),
        })
    }

    /// Passes on or rejects every row. Gives the keys of those that passed, if it `keeps_keys`.
    async fn release(&mut self, refused: &HashMap<u64, Refusal>, keeps_keys: bool) -> Result<Vec<u128>> {
        let mut in_order = Vec::from_iter(refused.iter().map(|(row, refusal)| (*row, *refusal)));
        in_order.sort_unstable_by_key(|(row, _)| *row);
        let firsts: BTreeSet<u64> = refused.values().filter_map(|refusal| refusal.first).collect();
        let mut memory = self.pass.remembers.then(|| VerdictMemory::new(self.out, &self.screen.stable_columns));
        let (mut left, mut start, mut places, mut keys) = (&in_order[..], 0, HashMap::new(), Vec::new());
        for rows in self.rows.iter() {
            let rows = rows?;
            let (end, index) = (start + rows.len() as u64, move |row: u64| (row - start) as usize);
            let place = |&row: &u64| {
                rows.origin(index(row)).map(|origin| (row, format!(", at {}, line {}", origin.source, origin.line)))
            };
            places.extend(firsts.range(start..end).filter_map(place));
            let own;
            (own, left) = left.split_at(left.partition_point(|(row, _)| *row < end));
            if let Some(memory) = &mut memory {
                memory.note(&rows, &Vec::from_iter(own.iter().map(|(row, refusal)| (index(*row), refusal.reason))))?;
            }
            let rejections = own.iter().map(|&(row, Refusal { reason, first })| {
                let place = first.and_then(|first| places.get(&first)).map_or("", String::as_str);
                (index(row), self.verdicts.reasons[reason.0 as usize].clone().adding(place))
            });
            let passed = match reject(&rows, rejections.collect(), self.out).await? {
                Some(keep) => rows.filter(&keep)?,
                None => rows,
            };
            if keeps_keys {
                keys.extend(keys_of(&passed, &self.screen.unique)?.into_iter().flatten());
            }
            self.out.emit(passed).await?;
            start = end;
        }
        memory.map_or(Ok(()), |memory| memory.store(&self.verdicts.reasons)).map(|()| keys)
    }
}

fn keys_of(rows: &Rows, columns: &[String]) -> Result<Vec<Option<u128>>> {
    let column = |name: &String| Ok(rows.batch().column(rows.batch().schema_ref().index_of(name)?).clone());
    hash_keys(&columns.iter().map(column).collect::<Result<Vec<_>>>()?)
}

fn at(output: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.at(Place::Output(output.to_owned()))
}
