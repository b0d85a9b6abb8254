//! Journals that are damaged, or from another version.

use std::fs;
use std::path::Path;

use fanfold::{ErrorKind, Outcome, Place, Result};

use super::faulty::{Call, Fault};
use super::reruns::files;
use super::{Site, key};

type Harm = fn(&Path, &str);

const HARMS: [(&str, Harm); 6] = [
    ("is cut short", |path, text| fs::write(path, &text[..text.len() / 2]).unwrap()),
    ("is cut short", |path, _| fs::write(path, "").unwrap()),
    ("has been altered", |path, text| fs::write(path, replace_last(text, "\":", "x\":")).unwrap()),
    ("has been altered", |path, _| fs::write(path, [0xff, 0, 0, 0]).unwrap()),
    ("format version 99", |path, text| fs::write(path, text.replacen(":2,", ":99,\"new\":0,", 1)).unwrap()),
    ("is missing", |path, _| fs::remove_file(path).unwrap()),
];

fn replace_last(text: &str, old: &str, new: &str) -> String {
    let (before, after) = text.rsplit_once(old).unwrap();
    format!("{before}{new}{after}")
}

/// Checks that the call names the file and the harm, and that it reaches neither a sink nor the journal.
async fn assert_refused<T>(site: &Site, call: impl Future<Output = Result<T>>, path: &Path, words: &str) {
    let changes = || site.table.calls().into_iter().filter(|&call| call != Call::Sweep).count();
    let before = (changes(), site.journal_files());
    let error = call.await.err().unwrap_or_else(|| panic!("{path:?}, which {words}, was accepted"));
    assert_eq!((error.kind(), error.place()), (ErrorKind::Damaged, Some(&Place::Journal)), "{error}");
    assert!(error.message().contains(path.file_name().unwrap().to_str().unwrap()), "{error}");
    assert!(error.message().contains(words), "{error}");
    assert!(error.help().unwrap().starts_with("no data was touched"));
    assert!(before == (changes(), site.journal_files()));
}

#[tokio::test]
async fn any_harm_to_any_record_is_refused_and_touches_nothing() {
    let site = Site::new();
    site.job(&[1]).run().await.unwrap();
    site.crash_in(Call::CommitJob, &[2]).await;
    let mut records = site.journal_files();
    records.retain(|path, _| path.parent().unwrap().ends_with("records"));
    assert_eq!(records.len(), 7);
    for (path, bytes) in records {
        // A journal without one of these is what a crash leaves, too.
        let may_lack = ["1.done.json", "2.outcome.json"].iter().any(|name| path.to_str().unwrap().ends_with(name));
        for (words, harm) in HARMS.into_iter().filter(|(words, _)| !may_lack || *words != "is missing") {
            harm(&path, str::from_utf8(&bytes).unwrap());
            let job = site.job(&[3]);
            assert_refused(&site, job.run(), &path, words).await;
            assert_refused(&site, job.recover(), &path, words).await;
            assert_refused(&site, job.status(), &path, words).await;
            fs::write(&path, &bytes).unwrap();
        }
    }
    site.job(&[]).recover().await.unwrap();
    site.assert_settled(&[1, 2]).await;
}

#[tokio::test]
async fn any_harm_to_a_state_file_is_refused_and_touches_nothing() {
    let site = Site::new();
    site.job(&[1]).run_with(key("a")).await.unwrap();
    let (path, bytes) = site.journal_files().pop_last().unwrap();
    assert!(path.parent().unwrap().ends_with("state"));
    for (words, harm) in HARMS {
        harm(&path, &String::from_utf8_lossy(&bytes));
        assert_refused(&site, site.job(&[1]).run_with(key("a")), &path, words.trim_start_matches("is ")).await;
        fs::write(&path, &bytes).unwrap();
    }
    site.assert_settled(&[1]).await;
}

#[tokio::test]
async fn a_record_from_another_run_or_journal_or_of_an_unknown_kind_is_refused() {
    let (site, other) = (Site::new(), Site::new());
    for site in [&site, &site, &other] {
        site.job(&[1]).run().await.unwrap();
    }
    let record = |site: &Site, name: &str| site.journal().join(format!("records/00000000000{name}.json"));
    for (from, to, words) in [
        (record(&site, "2.outcome"), record(&site, "1.outcome"), "has been altered"),
        (record(&other, "1.outcome"), record(&site, "1.outcome"), "has been altered"),
        (record(&site, "2.done"), record(&site, "2.compacted"), "written by a newer version"),
    ] {
        fs::copy(from, &to).unwrap();
        assert_refused(&site, site.job(&[2]).run(), &to, words).await;
    }
}

#[tokio::test]
async fn a_half_written_record_that_a_crash_left_is_removed() {
    let site = Site::new();
    site.job(&[1]).run().await.unwrap();
    let partial = site.journal().join("records/.partial-abc123");
    fs::write(&partial, "{\"vers").unwrap();
    site.job(&[2]).run().await.unwrap();
    assert!(!partial.exists());
    assert_eq!(site.outcomes().await, [Outcome::Committed; 2]);
}

/// The fixture has a record of every kind, one to a line. Journals like it exist, so never regenerate it.
/// The fixture spells a byte that is not printable as `%XX`.
fn unescape(text: &str) -> Vec<u8> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    bytes
}

#[tokio::test]
async fn a_journal_of_format_version_1_stays_readable() {
    let site = Site::new();
    for (name, record) in include_str!("journal_v1.txt").lines().map(|line| line.split_once(' ').unwrap()) {
        let path = site.journal().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, unescape(record)).unwrap();
    }
    let runs = site.bare_job().status().await.unwrap().runs;
    let [kept, dry, .., aborted] = &runs[..] else { panic!("too few runs: {runs:?}") };
    assert_eq!((kept.outcome, dry.outcome, aborted.outcome), (Outcome::Committed, Outcome::DryRun, Outcome::Aborted));
    assert_eq!(
        Vec::from_iter(kept.outputs.iter().map(|output| (output.rows, output.abandoned))),
        [(2, true), (2, false)]
    );

    let error = site.job(&[1]).run_with(key("first")).await.unwrap_err();
    assert!(error.message().starts_with("the key `first` is already committed"), "{error}");
    let error = site.job_reading(files(&[("a", 2, &[1, 2])])).run().await.unwrap_err();
    assert!(error.message().starts_with("/in/a is already committed, but not to"), "{error}");
    assert_eq!(site.job(&[1]).run().await.unwrap().sequence, Some(21));
}

#[tokio::test]
async fn an_output_that_fails_once_the_journal_is_gone_is_not_taken_for_published() {
    let site = Site::new();
    let publishing = site.lake.hold(Call::CommitJob);
    site.table.always(Call::CommitJob, Fault::Fails(ErrorKind::Refused));
    let job = site.job(&[1]);
    let lose_journal = async {
        publishing.reached().await;
        std::fs::remove_dir_all(site.journal()).unwrap();
        publishing.open();
    };
    let (result, ()) = tokio::join!(job.run(), lose_journal);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Unfinished);
}
