//! What scripts are written against. These snapshots may grow, but nothing in them may be renamed or removed.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::support::{JOB, Project};

fn help(command: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_fanfold")).env_clear().args(command).arg("--help").output().unwrap();
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Every key's path, with the type of its value.
fn keys(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(entries) => {
            return entries.iter().for_each(|(key, value)| keys(&format!("{path}.{key}"), value, found));
        }
        Value::Array(items) => return items.iter().for_each(|item| keys(&format!("{path}[]"), item, found)),
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    found.insert(format!("{path}: {kind}\n"));
}

fn keys_of(lines: &[Value]) -> String {
    let mut found = BTreeSet::new();
    lines.iter().for_each(|line| keys("", line, &mut found));
    found.into_iter().collect()
}

#[test]
fn help_of_every_command() {
    let overview = help(&[]);
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let pages = commands.filter(|name| !["", "help"].contains(name));
    let pages: String = pages.map(|name| format!("\n$ fanfold {name} --help\n{}", help(&[name]))).collect();
    insta::assert_snapshot!(format!("{overview}{pages}"));
}

#[test]
fn json_keys_of_every_outcome() {
    let project = Project::new(JOB);
    let mut lines = Vec::new();
    for command in ["run --json --dry-run", "run --json --key monday", "run --json", "status --json"] {
        lines.extend(project.fanfold(command).exits(0).runs());
    }
    project.write("people.csv", "other,columns\n1,2\n");
    lines.extend(project.fanfold("run --json").runs());
    let outcomes: BTreeSet<_> = lines.iter().filter_map(|line| line["outcome"].as_str()).collect();
    assert_eq!(outcomes, ["aborted", "committed", "dry_run", "skipped"].into());
    insta::assert_snapshot!(keys_of(&lines));
}
