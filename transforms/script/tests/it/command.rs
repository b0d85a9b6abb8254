use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fanfold::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use fanfold::{Error, ErrorKind, schema};
use fanfold_transform_script::Command;

use crate::support::{csv, job, rows, run};

/// Far more than a pipe holds.
fn large() -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..500_000)) as ArrayRef)]).unwrap()
}

fn shell(script: &str, folder: &Path) -> Command {
    Command::new(["sh", "-c", script]).working_folder(folder)
}

async fn failure(batch: &RecordBatch, script: &str) -> Error {
    let folder = tempfile::tempdir().unwrap();
    run(job(batch, shell(script, folder.path())), &["it"]).await.unwrap_err()
}

/// Waits until every process whose id is in the file has ended.
async fn assert_ended(ids: &Path) {
    for id in std::fs::read_to_string(ids).unwrap().split_whitespace() {
        let is_running = || {
            let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", id]).output().unwrap().stdout;
            state.trim_ascii().first().is_some_and(|state| *state != b'Z')
        };
        eventually(|| !is_running()).await;
    }
}

async fn eventually(holds: impl Fn() -> bool) {
    for _ in 0..1000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

#[tokio::test]
async fn rows_stream_both_ways_while_stderr_floods() {
    let folder = tempfile::tempdir().unwrap();
    for script in ["head -c 1000000 /dev/zero >&2; cat", "cat > all; cat all"] {
        let (ports, _) = run(job(&large(), shell(script, folder.path())), &["it"]).await.unwrap();
        assert!(ports[0] == [large()]);
    }
}

#[tokio::test]
async fn arguments_reach_the_program_as_they_are() {
    let folder = tempfile::tempdir().unwrap();
    let name = "a b; $HOME *";
    run(job(&csv("n int", "1\n"), Command::new(["tee", name]).working_folder(folder.path())), &["it"]).await.unwrap();
    assert!(folder.path().join(name).exists());
}

#[tokio::test]
async fn a_failed_exit_shows_stderr_and_can_be_retried() {
    let error = failure(&large(), "echo 'no such model' >&2; exit 3").await;
    assert_eq!(error.kind(), ErrorKind::Transient);
    assert_eq!(error.message(), "`sh` failed (exit status: 3); its stderr ends with:\n  | no such model");

    let folder = tempfile::tempdir().unwrap();
    let once = shell("cat; test -e tried || { touch tried; exit 1; }", folder.path());
    let (ports, _) = run(job(&csv("n int", "1\n2\n"), once).max_attempts(2), &["it"]).await.unwrap();
    assert_eq!(rows(&ports[0]), ["1", "2"]);
}

#[tokio::test]
async fn a_cut_stream_fails_the_attempt_despite_a_clean_exit() {
    let cut = |bytes| format!("cat > all; head -c $(($(wc -c < all) - {bytes})) all");
    let cases = [
        (cut(8), "without finishing"),
        (cut(4), "without finishing"),
        (cut(20), "without finishing"),
        ("cat > all".to_owned(), "without finishing"),
        ("echo hello; cat".to_owned(), "it starts with \"hello"),
        ("cat; echo done".to_owned(), "not an Arrow IPC stream"),
    ];
    for (script, words) in cases {
        let error = failure(&csv("n int", "1\n-1\n"), &script).await;
        assert!(error.kind() == ErrorKind::Transient && error.message().contains(words), "{script}: {error}");
    }
}

#[tokio::test]
async fn a_whole_reply_to_unread_input_fails_the_attempt() {
    let folder = tempfile::tempdir().unwrap();
    let small = csv("n bigint", "1\n");
    run(job(&small, shell("tee reply", folder.path())), &["it"]).await.unwrap();
    for batch in [small, large()] {
        let error = run(job(&batch, shell("cat reply", folder.path())), &["it"]).await.unwrap_err();
        assert!(error.message().contains("before it had read all of its input"), "{error}");
    }
}

#[tokio::test]
async fn the_reply_is_matched_by_name_and_converted_only_without_loss() {
    let batch = csv("a bigint, b double", "1,2.5\n70000,\n");
    let reply =
        async |columns| run(job(&batch, Command::new(["cat"]).schema(schema::parse(columns).unwrap())), &["it"]).await;
    assert_eq!(rows(&reply("b decimal(3,1), a int").await.unwrap().0[0]), ["2.5|1", "|70000"]);
    for columns in [
        "a smallint, b double",
        "a int, b int",
        "a int, b double not null",
        "a int, c double",
        "a int",
        "a date, b double",
    ] {
        assert_eq!(reply(columns).await.unwrap_err().kind(), ErrorKind::Data, "{columns}");
    }
}

#[tokio::test]
async fn a_missing_program_is_refused_before_reading() {
    for (argv, kind) in
        [(&[][..], ErrorKind::Invalid), (&["cat -u"], ErrorKind::Refused), (&["./cat"], ErrorKind::Refused)]
    {
        let error = run(job(&large(), Command::new(argv.to_vec())), &["it"]).await.unwrap_err();
        assert_eq!((error.kind(), error.setting()), (kind, Some("argv")));
    }
}

#[tokio::test]
async fn what_the_program_left_running_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    run(job(&large(), shell("sleep 600 & echo $! > ids; cat", folder.path())), &["it"]).await.unwrap();
    assert_ended(&folder.path().join("ids")).await;
}

#[tokio::test]
async fn stopping_the_run_kills_a_program_that_hangs() {
    let folder = tempfile::tempdir().unwrap();
    let ids = folder.path().join("ids");
    let job = job(&large(), shell("trap '' TERM; sleep 600 & echo $$ $! > new; mv new ids; wait", folder.path()));
    let handle = job.stop_handle();
    let stop = async {
        eventually(|| ids.exists()).await;
        handle.stop();
    };
    let (ran, ()) = tokio::join!(run(job, &["it"]), stop);
    assert_eq!(ran.unwrap_err().kind(), ErrorKind::Stopped);
    assert_ended(&ids).await;
}
