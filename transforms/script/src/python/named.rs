//! A function that a job names. It runs in a process of its own for each task, so that it has a core to itself, is never
//! a stale import, and cannot take the driver down.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::buffer::Buffer;
use fanfold::arrow::ipc::reader::StreamDecoder;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::{Error, ErrorKind, Result, async_trait};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::ChildStdout;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::modules::{module_of, read_modules};
use super::{Function, MODULES, Mapped, Mapper};
use crate::process::{Companion, Pipes, STDERR_GRACE, log_stderr, quote_stderr};

const COMPANION: (&str, &str) = ("fanfold_companion", include_str!("worker/fanfold_companion.py"));

/// Loads our modules from stdin. The job's folder must not shadow the standard ones that they import.
const BOOTSTRAP: &str = "\
import sys
if sys.version_info < (3, 9): sys.exit('fanfold needs Python 3.9 or later')
sys.path[:] = filter(None, sys.path)
for name in sys.argv[1:]:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())), name, 'exec'), vars(module))
module.main()";

/// The first byte of a reply.
const DONE: u8 = b'=';
const RAISED: u8 = b'!';

/// The Python that runs named functions, unless `FANFOLD_PYTHON` names another.
#[derive(Debug, Clone, Default)]
pub struct Interpreter {
    /// By default, `python3`.
    pub program: Option<PathBuf>,
    /// Folders in which it looks for modules before its own.
    pub path: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Named {
    pub(super) function: String,
    pub(super) folder: PathBuf,
    pub(super) modules: Option<BTreeMap<String, String>>,
    pub(super) interpreter: Interpreter,
}

impl Named {
    pub(super) fn with_modules_read(mut self) -> Result<Self> {
        module_of(&self.function)?;
        if self.modules.is_none() {
            self.modules = Some(read_modules(&self.folder, &self.function)?);
        }
        Ok(self)
    }
}

#[async_trait]
impl Function for Named {
    async fn start(&self, vertex: &str, setup: &str) -> Result<Box<dyn Mapper>> {
        let chosen = std::env::var_os("FANFOLD_PYTHON").filter(|program| !program.is_empty());
        let Interpreter { program, path } = match chosen {
            Some(program) => Interpreter { program: Some(program.into()), path: Vec::new() },
            None => self.interpreter.clone(),
        };
        let (program, modules) = (program.unwrap_or("python3".into()), [MODULES[0], MODULES[1], MODULES[2], COMPANION]);
        let arguments = ["-u", "-B", "-c", BOOTSTRAP].into_iter().chain(modules.map(|(name, _)| name));
        let (companion, Pipes { stdin, stdout, stderr }) =
            Companion::start(&program, &Vec::from_iter(arguments.map(str::to_owned)), &self.folder).map_err(
                |cause| {
                    Error::refused(format!("cannot start `{}`", program.display()))
                        .because(cause)
                        .with_help("put Python 3.9 or later on the PATH, or name it in FANFOLD_PYTHON")
                },
            )?;
        let vertex = vertex.to_owned();
        let stderr = tokio::spawn(async move {
            let mut tail = Vec::new();
            log_stderr(stderr, &vertex, &mut tail).await;
            tail
        });
        let (stdin, stdout) = (Box::new(stdin), BufReader::new(stdout));
        let mut process = Process { companion, stdin, stdout, stderr, definition: String::new() };
        let order =
            json!({ "function": self.function, "modules": self.modules, "path": path, "setup": setup }).to_string();
        let messages = modules.map(|(_, text)| text).into_iter().chain([order.as_str()]);
        match process.ask(&Vec::from_iter(messages.map(str::as_bytes))).await? {
            (DONE, installed) => {
                let files = self.modules.iter().flatten().map(|(path, text)| format!("\0{path}\0{text}"));
                let code = files.collect::<String>() + &String::from_utf8_lossy(&installed);
                process.definition = format!("{}{}", self.function, code.replace("\r\n", "\n"));
                Ok(Box::new(process))
            }
            (_, problem) => Err(refusal(ErrorKind::Invalid, &problem)),
        }
    }
}

struct Process {
    companion: Companion,
    stdin: Box<dyn AsyncWrite + Send + Unpin>,
    stdout: BufReader<ChildStdout>,
    /// Gives the end of what it printed.
    stderr: JoinHandle<Vec<u8>>,
    definition: String,
}

impl Process {
    /// Each message follows a line with its length. A reply's line starts with its kind.
    async fn ask(&mut self, messages: &[&[u8]]) -> Result<(u8, Vec<u8>)> {
        let Self { companion, stdin, stdout, .. } = self;
        let exchange = async {
            for message in messages {
                stdin.write_all(format!("{}\n", message.len()).as_bytes()).await?;
                stdin.write_all(message).await?;
            }
            let (kind, mut line) = (stdout.read_u8().await?, String::new());
            stdout.read_line(&mut line).await?;
            let mut reply = vec![0; line.trim_end().parse().map_err(io::Error::other)?];
            stdout.read_exact(&mut reply).await.map(|_| (kind, reply))
        };
        tokio::select! {
            biased;
            reply = exchange => if let Ok(reply) = reply { return Ok(reply) },
            _ = companion.wait() => {}
        }
        let status = timeout(STDERR_GRACE, self.companion.wait()).await.ok().and_then(Result::ok);
        self.companion.kill();
        let tail = timeout(STDERR_GRACE, &mut self.stderr).await.ok().and_then(Result::ok).unwrap_or_default();
        let how = status.map_or("gave no reply".to_owned(), |status| format!("ended ({status})"));
        Err(Error::transient(format!("Python {how}{}", quote_stderr(&tail))))
    }
}

#[async_trait]
impl Mapper for Process {
    fn definition(&self) -> String {
        self.definition.clone()
    }

    async fn map_rows(&mut self, lines: Vec<u8>) -> Result<Vec<u8>> {
        match self.ask(&[&lines]).await? {
            (DONE, json) => Ok(json),
            (_, problem) => Err(refusal(ErrorKind::Data, &problem)),
        }
    }

    async fn map_batch(&mut self, batch: RecordBatch) -> Result<Mapped> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        match self.ask(&[&writer.into_inner()?]).await? {
            (DONE, stream) => {
                let (mut decoder, mut stream) = (StreamDecoder::new(), Buffer::from(stream));
                Ok(Ok(std::iter::from_fn(|| decoder.decode(&mut stream).transpose()).collect::<Result<_, _>>()?))
            }
            (RAISED, message) => Ok(Err(String::from_utf8_lossy(&message).into_owned())),
            (_, problem) => Err(refusal(ErrorKind::Data, &problem)),
        }
    }

    async fn close(self: Box<Self>) {
        let Self { mut companion, stdin, stderr, .. } = *self;
        drop(stdin);
        let _ = timeout(STDERR_GRACE, async { (companion.wait().await, stderr.await) }).await;
    }
}

fn refusal(kind: ErrorKind, problem: &[u8]) -> Error {
    Error::new(kind, String::from_utf8_lossy(problem))
}
