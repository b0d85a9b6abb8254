//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Parser, Subcommand, ValueEnum};

use crate::commands::task::TaskArgs;
use crate::monitor::MonitorArgs;
use crate::spark::SparkArgs;

const EXIT_STATUSES: &str = "\
Exit status:
  0  Committed, skipped or a good dry run; for recover, nothing is left unfinished
  1  Failed, with nothing published
  2  Bad usage or job file
  3  Unfinished, or the outcome is unknown: run recover
  4  Another process is running this job";

/// Read once, write to many places, commit once.
#[derive(Parser)]
#[command(name = "fanfold", version, after_help = EXIT_STATUSES, max_term_width = 100)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Log each step; twice for details
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    pub(crate) verbose: u8,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Recover any interrupted run, then run the job and commit every output or none
    #[command(after_help = EXIT_STATUSES)]
    Run(RunArgs),
    /// Finish or undo an interrupted run
    #[command(after_help = EXIT_STATUSES)]
    Recover(RecoverArgs),
    /// Check the job file, the schemas and the connections, changing nothing
    Check(CheckArgs),
    /// Show the first rows of a source, a transform or a port, changing nothing
    Preview(PreviewArgs),
    /// Show recent runs, what they published, and what is unfinished
    Status(StatusArgs),
    /// Show every commit, with its input files and what each output gained and lost
    History(HistoryArgs),
    /// Read the outputs back, and compare them with the history and with each other
    Verify(VerifyArgs),
    /// Take the quarantined rows through the job again, and commit those that now pass
    #[command(after_help = EXIT_STATUSES)]
    Replay(ReplayArgs),
    /// Merge the outputs' small files in one commit, and remove old replaced Delta files
    #[command(after_help = EXIT_STATUSES)]
    Compact(CompactArgs),
    /// Show the job's vertices, ports and outputs, or its stages
    Graph(GraphArgs),
    /// Print a starter job for a data file, or one that mirrors a database
    Init(InitArgs),
    /// Print the JSON Schema of the job file, for editors
    Schema,
    /// Print the completion script for a shell
    Completions(CompletionsArgs),
    /// Run one task that is described on stdin, as a cluster's executors do
    Task(TaskArgs),
}

impl Command {
    pub(crate) fn may_publish(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Recover(_) | Self::Replay(_) | Self::Compact(_))
    }

    pub(crate) fn job(&self) -> Option<&JobArgs> {
        match self {
            Self::Run(RunArgs { job, .. })
            | Self::Recover(RecoverArgs { job, .. })
            | Self::Check(CheckArgs { job, .. })
            | Self::Preview(PreviewArgs { job, .. })
            | Self::Status(StatusArgs { job, .. })
            | Self::History(HistoryArgs { job, .. })
            | Self::Verify(VerifyArgs { job, .. })
            | Self::Replay(ReplayArgs { job, .. })
            | Self::Compact(CompactArgs { job, .. })
            | Self::Graph(GraphArgs { job, .. }) => Some(job),
            Self::Init(_) | Self::Schema | Self::Completions(_) | Self::Task(_) => None,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct JobArgs {
    /// The job file
    #[arg(value_name = "JOB")]
    pub(crate) path: PathBuf,
    /// Set a variable of the job file; may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", display_order = 90)]
    pub(crate) variables: Vec<String>,
    /// Set the environment variables in this file; may be repeated
    #[arg(long = "env-file", value_name = "FILE", display_order = 91)]
    pub(crate) env_files: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct PreviewArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// A source or a transform, or one of its ports as in `clean.rejected`
    pub(crate) vertex: String,
    /// How many rows to show
    #[arg(long, value_name = "ROWS", default_value_t = 20)]
    pub(crate) limit: usize,
    /// Print each row as a line of JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Name this batch; a run whose key is already committed is skipped
    #[arg(long, value_parser = not_blank)]
    pub(crate) key: Option<String>,
    /// Run even if the key or the input files are already committed
    #[arg(long)]
    pub(crate) force: bool,
    /// Start from no state, forgetting the committed keys, files and positions; or reload just SOURCE.TABLE
    #[arg(long, value_name = "SOURCE.TABLE", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub(crate) reset_state: Vec<String>,
    /// Read everything and prepare every output, then undo it all
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Keep running, and commit what is new in every epoch; SIGTERM ends it, and SIGHUP reloads the job file
    #[arg(long, conflicts_with_all = ["key", "dry_run"])]
    pub(crate) follow: bool,
    /// Print one line of JSON per run on stdout
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) monitor: MonitorArgs,
    #[command(flatten)]
    pub(crate) spark: SparkArgs,
}

#[derive(clap::Args)]
pub(crate) struct RecoverArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Give up on this output if it still cannot publish; may be repeated
    #[arg(long, value_name = "OUTPUT")]
    pub(crate) abandon: Vec<String>,
    /// Print the recovered run as a line of JSON on stdout
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Make no connection, and pass over variables that are not set
    #[arg(long)]
    pub(crate) offline: bool,
}

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Print one line of JSON per run, oldest first
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct HistoryArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Show only the commits that loaded this file, given by its path or its name
    #[arg(long, value_name = "PATH")]
    pub(crate) file: Option<String>,
    /// Print one line of JSON per commit, oldest first
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Print one line of JSON per comparison
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Replay the rows of this copy of the quarantine, with the `record` that each has there
    #[arg(long, value_name = "FILE")]
    pub(crate) from: Option<String>,
    /// Say how that copy is saved, with a file source's key such as encoding=windows-1252; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, requires = "from")]
    pub(crate) set: Vec<(String, String)>,
    /// Let a replayed row overwrite its key in an upsert that has no `latest_by`
    #[arg(long)]
    pub(crate) force: bool,
    /// Prepare every output, then undo it all
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Print the replay as a line of JSON on stdout
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct CompactArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Print the compaction as a line of JSON on stdout
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct GraphArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// How to draw it
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: GraphFormat,
    /// Show how it runs: the stages, and the kinds of edge between them
    #[arg(long)]
    pub(crate) stages: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum GraphFormat {
    #[default]
    Text,
    Mermaid,
    Dot,
}

#[derive(clap::Args)]
pub(crate) struct InitArgs {
    /// The data: a file, a folder or a glob, local, s3:// or az://; or a database's URL
    pub(crate) file: String,
    /// Give the source a key that cannot be detected, such as date_format=%d/%m/%Y; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub(crate) set: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    /// The shell
    pub(crate) shell: clap_complete::Shell,
}

/// An unset shell variable would otherwise give every batch the same key, and all but the first would be skipped.
fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("a key cannot be empty") } else { Ok(text.to_owned()) }
}

pub(crate) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

impl Args {
    /// The word after `--reset-state` is a table unless the job file is otherwise missing.
    pub(crate) fn of_words(words: Vec<OsString>) -> Self {
        let mut joined: Vec<OsString> = Vec::new();
        for word in words.iter().cloned() {
            match joined
                .last_mut()
                .filter(|last| *last == "--reset-state" && !word.as_encoded_bytes().starts_with(b"-"))
            {
                Some(option) => ["=".as_ref(), word.as_os_str()].into_iter().for_each(|piece| option.push(piece)),
                None => joined.push(word),
            }
        }
        Self::try_parse_from(joined).unwrap_or_else(|error| match error.kind() {
            clap::error::ErrorKind::MissingRequiredArgument => Self::parse_from(words),
            _ => error.exit(),
        })
    }
}
