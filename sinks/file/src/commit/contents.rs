//! What the destination holds already, and which of it a run keeps, deletes or refuses to touch.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fanfold::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use fanfold::output::{Mode, NewColumns};
use fanfold::{Error, Result};

use super::fit;
use crate::layout::Layout;
use crate::names::{PartName, folder_of, hash, partition_columns};
use crate::spellings::Spellings;
use crate::target::{Entry, Target};
use crate::{FileOutput, Format};

/// Each job's files fit each other, so one from each of a few jobs is read.
const MOST_FILES_COMPARED: usize = 8;

pub(crate) struct Contents<'a> {
    target: &'a dyn Target,
    output: &'a FileOutput,
    layout: &'a Layout,
    job_hash: String,
    entries: Vec<Entry>,
}

pub(super) struct Change {
    pub(super) doomed: Vec<Entry>,
    /// Whether the output would otherwise have no file at all.
    pub(super) needs_schema_file: bool,
    /// Whether files with rows stay, and no file that only keeps the schema was found beside them.
    pub(super) has_only_rows: bool,
    pub(super) keeps_nothing: bool,
    /// The highest sequence number among this job's files.
    pub(super) latest_sequence: u64,
}

/// An entry, and what its name tells if an output wrote it.
struct Found<'a> {
    entry: &'a Entry,
    part: Option<PartName<'a>>,
}

impl<'a> Contents<'a> {
    pub(super) async fn list(
        target: &'a dyn Target,
        output: &'a FileOutput,
        layout: &'a Layout,
        job: &str,
    ) -> Result<Self> {
        Ok(Self { target, output, layout, job_hash: hash(job), entries: target.list().await? })
    }

    /// Refuses what is sure to be refused, whatever the rows.
    pub(crate) async fn check_before_reading(
        target: &'a dyn Target,
        output: &'a FileOutput,
        layout: &'a Layout,
        job: &str,
    ) -> Result<()> {
        if output.mode != Mode::ReplacePartitions {
            let all = Self::list(target, output, layout, job).await?;
            return all.change_for(&BTreeSet::new(), &BTreeSet::new()).await.map(drop);
        }
        // The run may replace every partition, and then their columns do not matter. Prepare looks at all the files.
        let some = Self { target, output, layout, job_hash: hash(job), entries: target.sample().await? };
        some.check_partitioning(&some.with_rows(some.found().iter()))
    }

    /// The columns that the job's earlier Parquet files have in nanoseconds, and the rows in microseconds.
    pub(crate) async fn nanosecond_columns(
        target: &'a dyn Target,
        output: &'a FileOutput,
        layout: &'a Layout,
        job: &str,
    ) -> Result<Vec<String>> {
        let is_micros = |field: &FieldRef| matches!(field.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _));
        if output.mode == Mode::Replace
            || output.format != Format::Parquet
            || !layout.stored.fields().iter().any(is_micros)
        {
            return Ok(Vec::new());
        }
        let some = Self { target, output, layout, job_hash: hash(job), entries: target.sample().await? };
        let found = some.found();
        let Some(file) = found.iter().rfind(|file| some.own(file).is_some_and(|part| part.has_rows)) else {
            return Ok(Vec::new());
        };
        let theirs = fit::nanosecond_columns(target.store(), &file.entry.key).await?;
        let ours = layout.stored.fields().iter().filter(|field| is_micros(field)).map(|field| field.name());
        Ok(ours.filter(|name| theirs.contains(name)).cloned().collect())
    }

    /// What publishing files in the `written` folders, and replacing the `named` ones too, does to the others.
    pub(super) async fn change_for(&self, written: &BTreeSet<&str>, named: &BTreeSet<String>) -> Result<Change> {
        let spellings = Spellings::new(self.layout);
        let folders = written.iter().copied().chain(named.iter().map(String::as_str));
        let replaced: HashSet<_> = folders.filter_map(|folder| spellings.meaning(folder)).collect();
        let is_replaced = |file @ Found { entry, .. }: &&Found<'_>| match self.output.mode {
            Mode::Replace => !self.output.spares_foreign || self.own(file).is_some(),
            Mode::ReplacePartitions => {
                spellings.meaning(folder_of(&entry.key)).is_some_and(|partition| replaced.contains(&partition))
            }
            _ => false,
        };
        let found = self.found();
        let (mut doomed, kept): (Vec<_>, Vec<_>) = found.iter().partition(is_replaced);
        self.check_ownership(&doomed)?;

        let earlier = self.with_rows(kept.iter().copied());
        self.check_partitioning(&earlier)?;
        self.check_columns(&earlier).await?;

        // Readers fail on a file that lies beside partition folders, and one without rows is no loss to anyone.
        let is_schema_file = |file: &&Found<'_>| file.part.as_ref().is_some_and(|part| !part.has_rows);
        let keeps_nothing = kept.is_empty();
        let schema_files: Vec<_> = kept.into_iter().filter(is_schema_file).collect();
        let needs_schema_file = written.is_empty() && earlier.is_empty() && schema_files.is_empty();
        let has_only_rows = !earlier.is_empty() && schema_files.is_empty();
        if !written.is_empty() {
            doomed.extend(schema_files);
        }
        let doomed = doomed.into_iter().map(|file| file.entry.clone()).collect();
        let latest_sequence = found.iter().filter_map(|file| self.own(file)).map(|part| part.sequence).max();
        Ok(Change {
            doomed,
            needs_schema_file,
            has_only_rows,
            keeps_nothing,
            latest_sequence: latest_sequence.unwrap_or(0),
        })
    }

    fn found(&self) -> Vec<Found<'_>> {
        self.entries.iter().map(|entry| Found { entry, part: PartName::parse(&entry.key) }).collect()
    }

    fn own<'f>(&self, file: &'f Found<'f>) -> Option<&'f PartName<'f>> {
        file.part.as_ref().filter(|part| part.job_hash == self.job_hash)
    }

    /// The files that a reader would take together with the new ones: any output's, and others of the same format.
    fn with_rows<'f>(&self, files: impl Iterator<Item = &'f Found<'f>>) -> Vec<&'f Found<'f>> {
        let has_rows = |Found { entry, part }: &&Found<'_>| match part {
            Some(part) => part.has_rows,
            None => {
                partition_columns(&entry.key).is_some()
                    && Format::of_file(&entry.key).is_some_and(|(format, _)| format == self.output.format)
            }
        };
        files.filter(has_rows).collect()
    }

    fn check_ownership(&self, doomed: &[&Found<'_>]) -> Result<()> {
        let foreign: Vec<_> = doomed.iter().filter(|file| self.own(file).is_none()).collect();
        let Some(first) = foreign.first().filter(|_| !self.output.replace_foreign) else { return Ok(()) };
        let (location, key) = (self.target.store().location(), &first.entry.key);
        let files = match foreign.len() {
            1 => format!("a file that this job did not write, {key}"),
            count => format!("{count} files that this job did not write, such as {key}"),
        };
        Err(Error::refused(format!("{location} holds {files}"))
            .with_help("choose another path, or set `replace_foreign = true` to have such files deleted")
            .with_setting("path"))
    }

    fn check_partitioning(&self, earlier: &[&Found<'_>]) -> Result<()> {
        let folders: BTreeSet<_> = earlier.iter().map(|file| folder_of(&file.entry.key)).collect();
        let mut found = folders.into_iter().filter_map(partition_columns);
        let Some(theirs) = found.find(|columns| *columns != self.output.partition_by) else { return Ok(()) };
        let describe = |columns: &[String]| match columns {
            [] => "not partitioned".to_owned(),
            columns => format!("partitioned by `{}`", columns.join("`, `")),
        };
        let problem =
            format!("they are {}, and the new ones are {}", describe(&theirs), describe(&self.output.partition_by));
        Err(self.mismatch(&problem).with_setting("partition_by"))
    }

    async fn check_columns(&self, earlier: &[&Found<'_>]) -> Result<()> {
        let by_writer = earlier.iter().map(|file| (file.part.as_ref().map(|part| part.job_hash), &file.entry.key));
        let last_of_each: BTreeMap<_, _> = by_writer.collect();
        for key in last_of_each.into_values().take(MOST_FILES_COMPARED) {
            if let Some(problem) = fit::mismatch(self.target.store(), key, self.output, self.layout).await? {
                let error = self.mismatch(&format!("{key} {problem}")).with_setting("path");
                let can_add = self.output.new_columns != Some(NewColumns::Add) && problem.starts_with("has no column");
                let help = "set `new_columns = \"add\"`; or write to another path, or leave the column out in a `sql` transform";
                return Err(if can_add { error.with_help(help) } else { error });
            }
        }
        Ok(())
    }

    fn mismatch(&self, problem: &str) -> Error {
        let location = self.target.store().location();
        Error::refused(format!("the rows' schema does not fit the earlier files in {location}: {problem}"))
            .with_help("write to another path, make the rows match in a `sql` transform, or use `mode = \"replace\"`")
    }
}
