//! The `command` transform.

mod files;
mod reply;

use std::path::{Path, PathBuf};

use fanfold::arrow::datatypes::SchemaRef;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::dag::{Blueprint, Dependence, InputSchemas, OriginsKept, Processor, Transform};
use fanfold::runtime::{Collector, Input, Inputs};
use fanfold::{Error, Result, async_trait};
use futures::FutureExt;
use futures::future::{Either, select, try_join3};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use self::reply::Reply;
use crate::process::{Companion, Pipes, STDERR_GRACE, is_executable, log_stderr, quote_stderr};

const READ_BYTES: usize = 256 << 10;

/// Pipes each task's rows through a program that reads and writes Arrow IPC streams. No shell reads its arguments.
///
/// An exit status other than 0, a reply that is cut short, or input left unread fails the attempt, which is then
/// tried again. The program and all that it started are killed when the attempt ends, however that happens. The
/// files that `argv` names are part of its definition, so an incremental job notices when one is edited.
///
/// ```
/// use fanfold::Vertex;
/// use fanfold_transform_script::Command;
///
/// let program = Command::new(["python3", "score.py"]).schema(fanfold::schema::parse("id bigint, score double")?);
/// let scored = Vertex::transform("scored", program).input("reviews");
/// # Ok::<(), fanfold::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Command {
    argv: Vec<String>,
    schema: Option<SchemaRef>,
    working_folder: Option<PathBuf>,
}

impl Command {
    /// `argv` is the program, then its arguments. A program named without a `/` is looked for in `PATH`.
    pub fn new<S: Into<String>>(argv: impl IntoIterator<Item = S>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), schema: None, working_folder: None }
    }

    /// The columns that the program writes. The default is the input's.
    pub fn schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Where the program runs, and where a relative path to it starts. The default is this process's folder.
    pub fn working_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.working_folder = Some(folder.into());
        self
    }

    fn find_program(&self, folder: &Path) -> Result<PathBuf> {
        let Some(name) = self.argv.first().filter(|name| !name.is_empty()) else {
            return Err(Error::invalid("it names no program").with_help("write argv = [\"program\", \"argument\"]"));
        };
        let is_path = name.contains(std::path::is_separator);
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = if is_path { vec![PathBuf::new()] } else { std::env::split_paths(&path).collect() };
        let mut candidates = folders.iter().map(|searched| folder.join(searched).join(name));
        candidates.find(|candidate| is_executable(candidate)).ok_or_else(|| {
            let place = if is_path { format!("from {}", folder.display()) } else { "in PATH".to_owned() };
            Error::refused(format!("cannot find an executable program `{name}` {place}"))
                .with_help("no shell is used, so give the program and each argument as an item of its own")
        })
    }
}

#[async_trait]
impl Transform for Command {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        if cfg!(not(unix)) {
            return Err(Error::invalid("a `command` transform needs a Unix system")
                .with_help("run the job on one, or use a `javascript` or `sql` transform"));
        }
        let input = inputs.merged()?;
        let schema = self.schema.clone().unwrap_or(input);
        let folder = Path::new(".").join(self.working_folder.clone().unwrap_or_default());
        let folder = std::fs::canonicalize(&folder)
            .map_err(|cause| Error::io(format!("cannot run a program in {}", folder.display()), cause))?;
        let program = self.find_program(&folder).map_err(|error| error.with_setting("argv"))?;
        let columns = self.schema.as_deref().map(fanfold::schema::format).unwrap_or_default();
        let files = files::named_files(&self.argv, &folder);
        let blueprint = Blueprint::new(RunProgram { program, argv: self.argv.clone(), folder, schema: schema.clone() })
            .keeps_origins(OriginsKept::None)
            // Each task's program sees only some of the rows in any case.
            .depends(Dependence::row_by_row())
            .defined_by(format!("{columns}\0{}", self.argv.join("\0")))
            .emits(schema);
        Ok(files
            .into_iter()
            .fold(blueprint, |so_far, file| so_far.defined_by_file(file.name, file.path, file.may_be_written)))
    }
}

struct RunProgram {
    program: PathBuf,
    argv: Vec<String>,
    folder: PathBuf,
    schema: SchemaRef,
}

#[async_trait]
impl Processor for RunProgram {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let input = inputs.merged()?;
        let name = &self.argv[0];
        let (mut companion, Pipes { stdin, stdout, stderr }) =
            Companion::start(&self.program, &self.argv[1..], &self.folder)
                .map_err(|cause| Error::io(format!("cannot start `{name}`"), cause).with_setting("argv"))?;

        let mut reply = Reply::new(name, self.schema.clone());
        let mut stderr_tail = Vec::new();
        let (ended, on_end) = tokio::sync::oneshot::channel::<()>();
        let supervise = async {
            let _ended = ended;
            let (was_fed, status) = match select(feed(input, stdin).boxed(), companion.wait().boxed()).await {
                Either::Left((fed, exit)) => (fed?, exit.await),
                Either::Right((status, _)) => (false, status),
            };
            let status = status.map_err(|cause| Error::io(format!("cannot wait for `{name}`"), cause))?;
            // What it started may still hold its pipes open.
            companion.kill();
            Ok((was_fed && !companion.left_input_unread(), status))
        };
        let listen = async {
            let grace = on_end.then(|_| tokio::time::sleep(STDERR_GRACE));
            select(log_stderr(stderr, out.vertex(), &mut stderr_tail).boxed(), grace.boxed()).await;
            Ok(())
        };
        let ((read_all, status), (), ()) = try_join3(supervise, receive(stdout, &mut reply, &out), listen).await?;

        let problem = if !status.success() {
            format!("failed ({status})")
        } else if !reply.is_complete() {
            "ended without finishing an Arrow IPC stream on its standard output".to_owned()
        } else if !read_all {
            "ended before it had read all of its input".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::transient(format!("`{name}` {problem}{}", quote_stderr(&stderr_tail)))
            .with_help("it must read its input to the end, write one Arrow IPC stream, close that, and exit with 0"))
    }
}

/// Gives whether the pipe took everything. If it did not, the program's exit says why.
async fn feed(mut input: Input, mut stdin: impl AsyncWrite + Unpin) -> Result<bool> {
    let mut writer = StreamWriter::try_new(Vec::new(), input.schema())?;
    let mut is_last = false;
    loop {
        if stdin.write_all(writer.get_ref()).await.is_err() {
            return Ok(false);
        }
        if is_last {
            return Ok(true);
        }
        writer.get_mut().clear();
        let batch = input.next_batch().await?;
        is_last = batch.is_none();
        match batch {
            Some(batch) => writer.write(&batch)?,
            None => writer.finish()?,
        }
    }
}

async fn receive(mut stdout: impl AsyncRead + Unpin, reply: &mut Reply, out: &Collector) -> Result<()> {
    let mut chunk = vec![0; READ_BYTES];
    loop {
        let length =
            stdout.read(&mut chunk).await.map_err(|cause| Error::io("cannot read the program's rows", cause))?;
        if length == 0 {
            return Ok(());
        }
        for batch in reply.decode(&chunk[..length])? {
            out.emit(batch).await?;
        }
    }
}
