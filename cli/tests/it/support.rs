//! A folder with a job in it, and the binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// Two good rows, one blank, one that the source rejects and one that a rule rejects.
pub(crate) const PEOPLE: &str = "id,name\n1,ada\n2,bo\n,\nthree,cy\n-4,di\n";

pub(crate) const JOB: &str = r#"name = "people"

[sources.raw]
type = "file"
path = "people.csv"
schema = "id bigint, name text"

[transforms.clean]
type = "validate"
inputs = ["raw"]
rules = { positive = "id > 0" }

[outputs.good]
type = "file"
inputs = ["clean"]
path = "out/good"
format = "jsonl"

[outputs.bad]
type = "file"
inputs = ["raw.rejected", "clean.rejected"]
path = "out/bad"
format = "jsonl"
"#;

pub(crate) struct Project {
    temporary: TempDir,
    folder: String,
}

pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    pub(crate) fn new(job: &str) -> Self {
        Self::in_folder("job", job)
    }

    /// The binary runs in the parent of this folder, so that no relative path is right by chance.
    pub(crate) fn in_folder(folder: &str, job: &str) -> Self {
        let project = Self { temporary: TempDir::new().unwrap(), folder: folder.to_owned() };
        project.write("job.toml", job);
        project.write("people.csv", PEOPLE);
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.temporary.path().join(&self.folder).join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The command for a line such as `NAME=value run --json`, given the job file if it takes one.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fanfold"));
        command.current_dir(self.temporary.path()).env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
        let mut words = line.split(' ').peekable();
        while let Some(variable) = words.next_if(|word| word.contains('=')) {
            command.envs(variable.split_once('='));
        }
        let takes_job = words.peek() != Some(&"init");
        command.args(words).args(takes_job.then(|| Path::new(&self.folder).join("job.toml")));
        command
    }

    pub(crate) fn fanfold(&self, line: &str) -> Ended {
        self.ended(self.command(line).output().unwrap())
    }

    pub(crate) fn ended(&self, output: Output) -> Ended {
        let root = self.temporary.path().canonicalize().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(root.to_str().unwrap(), "/TMP");
        Ended { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// One column of a JSON Lines output, each value as JSON without its quotes, sorted.
    pub(crate) fn column(&self, output: &str, column: &str) -> Vec<String> {
        let files = fs::read_dir(self.path("out").join(output)).into_iter().flatten();
        let text: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        let cell = |line| serde_json::from_str::<Value>(line).unwrap()[column].to_string().trim_matches('"').to_owned();
        let mut values: Vec<String> = text.lines().map(cell).collect();
        values.sort();
        values
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks that stdout or stderr has each of these.
    #[track_caller]
    pub(crate) fn says<const N: usize>(self, texts: [&str; N]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        for text in texts {
            assert!(all.contains(text), "no {text:?} in:\n{all}");
        }
        self
    }

    #[track_caller]
    pub(crate) fn never_says(self, text: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(!all.contains(text), "{text:?} in:\n{all}");
        self
    }

    pub(crate) fn runs(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn outcomes(&self) -> Vec<String> {
        self.runs().iter().map(|run| run["outcome"].as_str().unwrap().to_owned()).collect()
    }

    /// The lines of the job file that errors point to.
    pub(crate) fn lines(&self) -> Vec<usize> {
        let number = |after: &str| after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        self.stderr.split("job.toml:").skip(1).filter_map(number).collect()
    }
}

/// The usual job file, with each text replaced once.
pub(crate) fn edited<const N: usize>(edits: [(&str, &str); N]) -> String {
    edits.iter().fold(JOB.to_owned(), |job, (from, to)| {
        assert!(job.contains(from), "{from}");
        job.replacen(from, to, 1)
    })
}
