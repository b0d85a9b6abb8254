//! The `spark-submit` command, and what the executors need to start fanfold.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use fanfold::{Error, Result};
use serde::Serialize;
use tokio::process::Command;

use super::SparkArgs;
use super::master::Master;

/// These say which servers `s3://` and `az://` mean and how to encrypt, and are no secrets. An executor's own values come
/// first.
const SERVER_VARIABLES: [&str; 10] = [
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_SERVER_SIDE_ENCRYPTION",
    "AWS_SSE_KMS_KEY_ID",
    "AWS_SSE_BUCKET_KEY_ENABLED",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_ENDPOINT",
];

/// Set where the engine is a Python extension and no binary: its file, and this machine's interpreter.
pub(crate) static EXTENSION: OnceLock<(PathBuf, PathBuf)> = OnceLock::new();

pub(super) struct Launch {
    spark_submit: PathBuf,
    master: Master,
    settings: Vec<(String, String)>,
    pub(super) executor: Executor,
}

#[derive(Serialize)]
pub(super) struct Executor {
    binary: PathBuf,
    /// Whether Spark copies the binary from this machine.
    ship: bool,
    /// Set if the binary is an extension, to the interpreter that loads it unless it is shipped.
    python: Option<PathBuf>,
    defaults: BTreeMap<&'static str, String>,
}

impl Launch {
    pub(super) fn new(master: Master, args: &SparkArgs) -> Result<Self> {
        let spark_submit = find("SPARK_HOME", "spark-submit", "Spark", "install it, as in `pip install pyspark`");
        let java =
            find("JAVA_HOME", "java", "Java", "install Java 17, as in `apt-get install openjdk-17-jre-headless`");
        Error::all(spark_submit.as_ref().err().cloned().into_iter().chain(java.err()))?;

        let (library, python) = EXTENSION.get().cloned().unzip();
        let own = || {
            library
                .map_or_else(env::current_exe, Ok)
                .map_err(|cause| Error::io("cannot find fanfold's own binary", cause))
        };
        let (binary, ship, python) = match args.executor_binary.as_deref() {
            Some("ship") => (own()?, true, python),
            Some(installed) => (installed.into(), false, None),
            None => (own()?, !master.is_on_this_machine(), python),
        };
        let shareable = |name| Some((name, env::var(name).ok().filter(|value| !value.contains('@'))?));
        let executor =
            Executor { binary, ship, python, defaults: SERVER_VARIABLES.into_iter().filter_map(shareable).collect() };
        Ok(Self { spark_submit: spark_submit?, master, settings: args.spark_conf.clone(), executor })
    }

    pub(super) fn command(&self, job: &str, max_attempts: u32) -> Command {
        let mut command = Command::new(&self.spark_submit);
        command.args(["--master", &self.master.allowing(max_attempts), "--deploy-mode", "client"]);
        let mut own = vec![
            format!("spark.app.name=fanfold {job}"),
            format!("spark.task.maxFailures={max_attempts}"),
            "spark.ui.showConsoleProgress=false".to_owned(),
        ];
        // Nothing needs to reach such a driver from outside, so its ports stay closed to the network.
        if self.master.is_on_this_machine() && env::var_os("SPARK_LOCAL_IP").is_none() {
            command.env("SPARK_LOCAL_IP", "127.0.0.1");
            own.push("spark.driver.host=127.0.0.1".to_owned());
        }
        // Of two values for one key, Spark takes the later.
        for setting in own.into_iter().chain(self.settings.iter().map(|(key, value)| format!("{key}={value}"))) {
            command.arg("--conf").arg(setting);
        }
        command
    }
}

/// Looks where Spark's own scripts do: under `home` if that variable is set, and otherwise on the PATH.
fn find(home: &str, program: &str, product: &str, install: &str) -> Result<PathBuf> {
    let (folders, place) = match env::var_os(home).filter(|folder| !folder.is_empty()) {
        Some(folder) => (vec![Path::new(&folder).join("bin")], format!("in ${home}/bin")),
        None => (env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(), "on the PATH".to_owned()),
    };
    folders.into_iter().map(|folder| folder.join(program)).find(|path| path.is_file()).ok_or_else(|| {
        Error::refused(format!("`--engine spark` needs {product}, and there is no `{program}` {place}"))
            .with_help(format!("{install}, or set {home} to where it is"))
    })
}
