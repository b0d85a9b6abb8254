//! Interrupted runs, signals and locks. Fail points exist only in a debug build on Unix.

#![cfg(all(unix, debug_assertions))]

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{JOB, Project, edited};

fn killed_at(step: &str) -> Project {
    let project = Project::new(JOB);
    assert_eq!(project.fanfold(&format!("FANFOLD_FAIL_POINT=kill@{step} run")).status, None);
    project
}

#[test]
fn recover_and_status_need_no_input_script_or_source_variable() {
    let project = killed_at("journal.outcome");
    fs::remove_file(project.path("people.csv")).unwrap();
    let script = ("\"validate\"", "\"javascript\"\nfile = \"gone.js\"");
    project.write("job.toml", edited([("people.csv", "${INPUT}"), script]));
    project.fanfold("status").exits(0).says(["unfinished", "2 rows for /TMP/job/out/good", "fanfold recover"]);
    assert_eq!(project.fanfold("recover --json").exits(0).says(["recovered: "]).outcomes(), ["committed"]);
    assert_eq!(project.column("good", "id"), ["1", "2"]);
    assert!(project.fanfold("recover --json").exits(0).says(["nothing to recover"]).stdout.is_empty());
}

#[test]
fn recover_refuses_a_misspelt_journal_key_rather_than_finding_nothing() {
    Project::new(&format!("jurnal = \"kept\"\n{JOB}")).fanfold("recover").exits(2).says(["did you mean `journal`?"]);
}

#[test]
fn run_reports_the_recovered_run_first() {
    for (step, outcomes) in
        [("task.committed", ["aborted", "committed"]), ("journal.outcome", ["committed", "skipped"])]
    {
        let project = killed_at(step);
        project.fanfold("run --dry-run").exits(3).says(["recover"]);
        let ended = project.fanfold("run --json").exits(0);
        assert_eq!(ended.outcomes(), outcomes);
        assert_eq!([&ended.runs()[0]["recovered"], &ended.runs()[1]["recovered"]], [true, false]);
        assert_eq!(project.column("good", "id"), ["1", "2"]);
    }
}

#[test]
fn output_that_cannot_publish_exits_3_until_it_is_abandoned_with_its_loss_stated() {
    let project = killed_at("journal.outcome");
    project.write("out/good", "a file in the folder's place");
    assert_eq!(project.fanfold("recover --json").exits(3).says(["--abandon good"]).outcomes(), ["unfinished"]);
    project.fanfold("run").exits(3).says(["its data is kept"]);
    project.fanfold("recover --abandon god").exits(2).says(["did you mean `good`?"]);
    let loss = "abandoned: /TMP/job/out/good will lack some or all of the run's 2 rows";
    project.fanfold("recover --abandon good --abandon bad").exits(0).says([loss, "`bad` published after all"]);
    project.fanfold("status").exits(0).says([loss, "nothing is unfinished"]);
    assert_eq!(project.column("bad", "line"), ["5", "6"]);
}

#[test]
fn signal_aborts_before_the_outcome_and_finishes_publishing_after_it() {
    for signal in ["int", "term"] {
        let project = Project::new(JOB);
        let ended = project.fanfold(&format!("FANFOLD_FAIL_POINT={signal}@task.committed run --json")).exits(1);
        assert_eq!(ended.says(["stopped", "nothing was published"]).outcomes(), ["aborted"]);
        assert!(!project.path("out/good").exists());
        let ended = project.fanfold(&format!("FANFOLD_FAIL_POINT={signal}@journal.outcome run --json")).exits(0);
        assert_eq!(ended.outcomes(), ["committed"]);
        assert_eq!(project.column("good", "id"), ["1", "2"]);
    }
}

/// A process that is ended when its test is, however that ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts the command, and gives a way to wait for a line on its stderr.
fn start(project: &Project, line: &str) -> (Running, impl FnMut(&str) + use<>) {
    let mut running = Running(project.command(line).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(running.0.stderr.take().unwrap()).lines();
    (running, move |text: &str| assert!(lines.any(|line| line.unwrap().contains(text)), "no {text:?}"))
}

#[test]
fn second_process_exits_4_and_status_shows_the_run_under_way() {
    let project = Project::new(JOB);
    let (_paused, mut wait_for) = start(&project, "FANFOLD_FAIL_POINT=stop@journal.begin run");
    wait_for("fail point");
    assert!(project.fanfold("run --json").exits(4).says(["another process"]).stdout.is_empty());
    project.fanfold("recover").exits(4);
    project.fanfold("status").exits(0).says(["running this job now"]);
    assert_eq!(project.fanfold("status --json").runs()[0]["running"], true);
}

#[test]
fn second_signal_ends_the_process_at_once() {
    // A server that never answers keeps the recovery waiting for its journal.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let aws =
        format!("AWS_ENDPOINT_URL=http://{} AWS_ALLOW_HTTP=true AWS_REGION=us-east-1", silent.local_addr().unwrap());
    let project = Project::new(&format!("journal = \"s3://lake/journal\"\n{JOB}"));
    let (mut stuck, mut wait_for) =
        start(&project, &format!("{aws} AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b recover -vv"));
    wait_for("listening for signals");
    let pid = Pid::from_child(&stuck.0);
    kill_process(pid, Signal::INT).unwrap();
    wait_for("stopping");
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(stuck.0.wait().unwrap().code(), Some(3));
}
