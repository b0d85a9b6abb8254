//! The flags that choose the engine.

use std::path::PathBuf;

use clap::ValueEnum;
use fanfold::{Error, Result};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct SparkArgs {
    /// Where the tasks run
    #[arg(long, value_enum, default_value_t)]
    engine: Engine,
    /// The Spark master, such as spark://host:7077, yarn, k8s://https://host:6443 or local[4]
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// Pass a setting to Spark, such as spark.executor.cores=4; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = crate::args::key_and_value)]
    pub(super) spark_conf: Vec<(String, String)>,
    /// A folder that every executor mounts at this same path; may be repeated
    #[arg(long, value_name = "FOLDER")]
    pub(super) shared_folder: Vec<PathBuf>,
    /// Where fanfold is installed on the executors, or `ship` to send them this binary, as for a remote master
    #[arg(long, value_name = "PATH|ship")]
    pub(super) executor_binary: Option<String>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Engine {
    /// In this process
    #[default]
    Local,
    /// On a Spark cluster
    Spark,
}

impl SparkArgs {
    /// Gives `None` for the local engine.
    pub(super) fn master(&self) -> Result<Option<&str>> {
        let flags = [
            ("--master", self.master.is_some()),
            ("--spark-conf", !self.spark_conf.is_empty()),
            ("--shared-folder", !self.shared_folder.is_empty()),
            ("--executor-binary", self.executor_binary.is_some()),
        ];
        match (self.engine, self.master.as_deref()) {
            (Engine::Spark, Some(master)) if !master.is_empty() => Ok(Some(master)),
            (Engine::Spark, _) => Err(Error::invalid("`--engine spark` needs `--master`")
                .with_help("give your cluster's URL, such as spark://host:7077 or yarn, or `local[4]` to try it out")),
            (Engine::Local, _) => match flags.into_iter().find(|(_, is_given)| *is_given) {
                Some((flag, _)) => Err(Error::invalid(format!("`{flag}` needs `--engine spark`"))),
                None => Ok(None),
            },
        }
    }
}
