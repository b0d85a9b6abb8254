//! The names of files and of partition folders. Later versions must keep reading them.

use fanfold::output::RunContext;
use fanfold::{Error, Result};
use percent_encoding::percent_decode_str;
use twox_hash::XxHash3_64;

pub(crate) const SUCCESS: &str = "_SUCCESS";
/// Stands for the attempt in the name of a file that only keeps the schema. A real id has no underscore.
pub(crate) const NO_ROWS: &str = "no_rows";

const MARKER_LEAD: &str = "_COMMIT-";
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// What common file systems allow.
const MAX_FOLDER_BYTES: usize = 255;
/// What Hive escapes, besides control characters. Spark would take each escaped byte of `ü` for a character.
const ESCAPED_IN_VALUE: &str = if cfg!(windows) { "\"#%'*/:=?\\{[]^ <>|" } else { "\"#%'*/:=?\\{[]^" };
/// As few as can be, since DuckDB and Polars unescape values only.
const ESCAPED_IN_COLUMN: &str = "%/=?\\";

pub(crate) fn hash(text: &str) -> String {
    format!("{:016x}", XxHash3_64::oneshot(text.as_bytes()))
}

/// What `part-<job hash>-<sequence>_<run>-<attempt>-<n>.<extension>` tells.
pub(crate) struct PartName<'a> {
    pub(crate) job_hash: &'a str,
    pub(crate) sequence: u64,
    pub(crate) run_id: &'a str,
    pub(crate) has_rows: bool,
}

impl<'a> PartName<'a> {
    /// A file's name up to its number.
    pub(crate) fn stem(run: &RunContext, attempt: &str) -> String {
        format!("part-{}-{:06}_{}-{attempt}", hash(run.job()), run.sequence(), run.run_id())
    }

    /// Gives `None` for a file that is not an output's, or is that of an output in a subfolder.
    pub(crate) fn parse(key: &'a str) -> Option<Self> {
        let (folders, name) = key.split_at(folder_of(key).len());
        let (stem, extension) = name.strip_prefix("part-")?.split_once('.')?;
        let mut fields = stem.splitn(4, '-');
        let (job_hash, run, attempt, number) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let is_whole = number.parse::<u64>().is_ok()
            && crate::Format::of_file(extension).is_some()
            && folders.split_terminator('/').all(|folder| folder.contains('='));
        let (sequence, run_id) = run.split_once('_')?;
        is_whole.then_some(Self { job_hash, sequence: sequence.parse().ok()?, run_id, has_rows: attempt != NO_ROWS })
    }
}

/// An empty file, `_COMMIT-<job hash>-<journal id>-<sequence>_<run>`, that shows a run to have been published.
#[derive(Debug, Clone)]
pub(crate) struct Marker {
    pub(crate) name: String,
    pub(crate) journal_id: String,
    pub(crate) sequence: u64,
    pub(crate) run_id: String,
}

impl Marker {
    /// How the names of a job's markers start.
    pub(crate) fn prefix(job: &str) -> String {
        format!("{MARKER_LEAD}{}-", hash(job))
    }

    pub(crate) fn of(run: &RunContext) -> Self {
        let (journal_id, sequence, run_id) = (run.journal_id().to_owned(), run.sequence(), run.run_id().to_owned());
        let name = format!("{}{journal_id}-{sequence:06}_{run_id}", Self::prefix(run.job()));
        Self { name, journal_id, sequence, run_id }
    }

    /// Gives `None` for what only starts like a marker, such as a copy of one.
    pub(crate) fn parse(name: String) -> Option<Self> {
        let (_job_hash, rest) = name.strip_prefix(MARKER_LEAD)?.split_once('-')?;
        let (journal_id, run) = rest.rsplit_once('-')?;
        let (sequence, run_id) = run.split_once('_')?;
        let (journal_id, sequence, run_id) = (journal_id.to_owned(), sequence.parse().ok()?, run_id.to_owned());
        run_id.bytes().all(|byte| byte.is_ascii_alphanumeric()).then_some(Self { name, journal_id, sequence, run_id })
    }
}

/// Whether a file is anything but one that only keeps the schema.
pub(crate) fn has_rows(key: &str) -> bool {
    PartName::parse(key).is_none_or(|part| part.has_rows)
}

/// The part of a key before the file's name: empty, or ending in `/`.
pub(crate) fn folder_of(key: &str) -> &str {
    key.rfind('/').map_or("", |slash| &key[..=slash])
}

/// Whether readers pass over a file or folder of this name. The last kind marks a folder on S3, for Hadoop.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("_$folder$")
}

/// The columns that a file's folders name, or `None` if one of them is no partition.
pub(crate) fn partition_columns(key: &str) -> Option<Vec<String>> {
    let column = |folder: &str| Some(percent_decode_str(folder.split_once('=')?.0).decode_utf8_lossy().into_owned());
    folder_of(key).split_terminator('/').map(column).collect()
}

/// The values that a file's folders give, by column.
pub(crate) fn partition_values(key: &str) -> impl Iterator<Item = (String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = folder_of(key).split_terminator('/').filter_map(|folder| folder.split_once('='));
    folders.map(move |(column, value)| (decode(column), (value != NULL_PARTITION).then(|| decode(value))))
}

/// `column=value`, escaped so that it is one folder and readers get the value back.
pub(crate) fn partition_folder(column: &str, value: Option<&str>) -> Result<String> {
    let refuse = |problem: String, help| {
        Error::data(format!("a value of the partition column `{column}` {problem}"))
            .with_help(help)
            .with_setting("partition_by")
    };
    let mut folder = String::new();
    let (first, rest) = column.split_at(usize::from(column.starts_with(['.', '_'])));
    escape(first, first, &mut folder);
    escape(rest, ESCAPED_IN_COLUMN, &mut folder);
    folder.push('=');
    match value {
        None => folder.push_str(NULL_PARTITION),
        Some(NULL_PARTITION) => {
            let problem = format!("is {NULL_PARTITION}, which readers would take for null");
            return Err(refuse(problem, "change that value in a transform"));
        }
        // DuckDB takes the bare word for null.
        Some(word) if word.eq_ignore_ascii_case("null") => {
            folder.push_str(&format!("%{:02X}{}", word.as_bytes()[0], &word[1..]));
        }
        Some(value) => escape(value, ESCAPED_IN_VALUE, &mut folder),
    }
    if folder.len() > MAX_FOLDER_BYTES {
        let start: String = value.unwrap_or_default().chars().take(40).collect();
        let problem =
            format!("passes the limit of {MAX_FOLDER_BYTES} bytes for a folder's name\n  it starts {start:?}");
        return Err(refuse(problem, "partition by a column with shorter values"));
    }
    Ok(folder)
}

/// A table's name as one folder, wherever it would lead as a path.
pub(crate) fn table_folder(table: &str) -> String {
    let (mut folder, (first, rest)) = (String::new(), table.split_at(usize::from(table.starts_with('.'))));
    escape(first, first, &mut folder);
    escape(rest, ESCAPED_IN_VALUE, &mut folder);
    folder
}

fn escape(text: &str, escaped: &str, folder: &mut String) {
    for character in text.chars() {
        match character.is_ascii_control() || escaped.contains(character) {
            true => folder.push_str(&format!("%{:02X}", u32::from(character))),
            false => folder.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_part_name_under_partition_folders_is_an_outputs_file() {
        let parse = |key| PartName::parse(key).map(|part| (part.job_hash, part.sequence, part.has_rows));
        assert_eq!(parse("part-job-000007_run-attempt-00000.parquet"), Some(("job", 7, true)));
        assert_eq!(parse("a=1.5/b=x-y/part-job-12_run-no_rows-0.csv.gz"), Some(("job", 12, false)));
        for other in [
            "a=1/sub/part-job-7_run-attempt-0.csv",
            "part-job-7_run-attempt-0-copy.csv",
            "part-job-7_run-attempt.csv",
            "part-job-run-attempt-0.csv",
            "part-job-7_run-attempt-0.csv.bak",
            "my-part-job-7_run-attempt-0.csv",
        ] {
            assert_eq!(parse(other), None, "{other}");
        }
    }
}
