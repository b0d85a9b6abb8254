//! The example's sink works in job files as a built-in one does.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

const JOB: &str = include_str!("../job/cities.toml");

fn command(folder: &Path, job: &str, arguments: &[&str]) -> Output {
    fs::write(folder.join("job.toml"), job).unwrap();
    fs::write(folder.join("cities.csv"), include_str!("../job/cities.csv")).unwrap();
    Command::new(env!("CARGO_BIN_EXE_custom-command")).current_dir(folder).args(arguments).output().unwrap()
}

#[test]
fn a_monitored_run_commits_the_rows_to_its_own_sink_beside_a_built_in_one() {
    let folder = tempfile::tempdir().unwrap();
    let run = command(folder.path(), JOB, &["run", "job.toml", "--json", "--listen", "127.0.0.1:0"]);
    assert!(run.status.success(), "{run:?}");
    let files = fs::read_dir(folder.path().join("out/json")).unwrap().map(|entry| entry.unwrap().path());
    let text: String = files.filter(|path| path.is_file()).map(|path| fs::read_to_string(path).unwrap()).collect();
    let rows: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(rows, [json!({"city": "Oslo", "country": "Norway"}), json!({"city": "Lima", "country": "Peru"})]);
    assert!(folder.path().join("out/lake").is_dir());
}

#[test]
fn its_key_is_suggested_and_is_in_the_json_schema() {
    let folder = tempfile::tempdir().unwrap();
    let check = command(folder.path(), &JOB.replace("folder =", "foldr ="), &["check", "job.toml"]);
    assert_eq!(check.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&check.stderr).contains("did you mean `folder`?"), "{check:?}");

    let schema: Value = serde_json::from_slice(&command(folder.path(), JOB, &["schema"]).stdout).unwrap();
    let kinds = schema["properties"]["outputs"]["additionalProperties"]["oneOf"].as_array().unwrap();
    let own = kinds.iter().find(|kind| kind["title"] == "json_folder").unwrap();
    assert_eq!(own["required"], json!(["type", "folder", "inputs"]));
}
