//! Running again: keys, committed files, and what pruning keeps of them.

use std::sync::Arc;

use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Source, SourceInput, Split};
use fanfold::{ErrorKind, Outcome, Output, Result, RunOptions, Vertex, async_trait};

use super::faulty::{Call, Fault, Faulty};
use super::{Site, batch, key};

/// Files of ids, each with a name and a stamp. An id counts as one byte.
pub(super) struct Files(Arc<[(String, u32, Vec<i64>)]>);

pub(super) fn files(files: &[(&str, u32, &[i64])]) -> Files {
    Files(files.iter().map(|&(name, stamp, ids)| (format!("/in/{name}"), stamp, ids.to_vec())).collect())
}

#[async_trait]
impl Source for Files {
    async fn discover(&self) -> Result<Discovery> {
        let inputs =
            self.0.iter().map(|(name, stamp, ids)| SourceInput::new(name, ids.len() as u64, stamp.to_string()));
        Ok(Discovery::new(batch(&[]).schema()).with_inputs(inputs.collect()))
    }

    async fn read(&self, _: &Split, out: &Collector) -> Result<()> {
        out.emit(batch(&Vec::from_iter(self.0.iter().flat_map(|(_, _, ids)| ids.clone())))).await
    }

    async fn fingerprint(&self, input: &SourceInput, length: u64) -> Result<u128> {
        let (_, _, ids) = self.0.iter().find(|(name, ..)| name == input.location()).unwrap();
        Ok(ids[..length as usize].iter().fold(0, |print, &id| print * 1000 + id as u128))
    }
}

impl Site {
    async fn load(&self, inputs: &[(&str, u32, &[i64])]) -> Result<Outcome> {
        self.job_reading(files(inputs)).run().await.map(|report| report.outcome)
    }
}

#[tokio::test]
async fn a_committed_key_is_skipped_unless_forced_and_an_aborted_one_is_not() {
    let site = Site::new();
    site.table.once(Call::PrepareJob, Fault::Fails(ErrorKind::Refused));
    site.job(&[1]).run_with(key("a")).await.unwrap_err();
    let first = site.job(&[1]).run_with(key("a")).await.unwrap();
    let again = site.job(&[2]).run_with(key("a")).await.unwrap();
    assert_eq!((first.outcome, again.outcome), (Outcome::Committed, Outcome::Skipped));
    assert!(again.note.unwrap().contains(&first.run));
    site.job(&[3]).run_with(key("a").force(true)).await.unwrap();
    site.assert_settled(&[1, 3]).await;
}

#[tokio::test]
async fn appending_without_a_key_or_files_appends_again_with_a_warning() {
    let site = Site::new();
    for _ in 0..2 {
        site.job(&[1]).run().await.unwrap();
    }
    assert!(site.was_warned("`--key`"));
    site.assert_settled(&[1, 1]).await;
}

#[tokio::test]
async fn a_file_is_known_by_its_path_and_content() {
    let site = Site::new();
    assert_eq!(site.load(&[("a", 1, &[1, 2])]).await.unwrap(), Outcome::Committed);
    for (case, input, outcome) in [
        ("unchanged", ("a", 1, &[1, 2][..]), Outcome::Skipped),
        ("touched", ("a", 2, &[1, 2]), Outcome::Skipped),
        ("rewritten", ("a", 3, &[3, 4]), Outcome::Committed),
        ("put back", ("a", 4, &[1, 2]), Outcome::Skipped),
        ("copied", ("b", 1, &[1, 2]), Outcome::Committed),
    ] {
        assert_eq!(site.load(&[input]).await.unwrap(), outcome, "{case}");
    }
    site.assert_settled(&[1, 2, 3, 4, 1, 2]).await;
}

#[tokio::test]
async fn input_that_is_partly_committed_is_refused_unless_forced() {
    let site = Site::new();
    site.load(&[("a", 1, &[1])]).await.unwrap();
    let (grown, one_more) = ([("a", 2, &[1, 2][..])], [("a", 1, &[1][..]), ("b", 1, &[2])]);
    for (inputs, words) in [(&grown[..], "/in/a has only grown"), (&one_more, "/in/a is already committed")] {
        let error = site.load(inputs).await.unwrap_err();
        assert!(error.message().starts_with(words), "{error}");
        assert!(["incremental", "lookup", "--force"].iter().all(|way| error.help().unwrap().contains(way)));
    }
    site.assert_settled(&[1]).await;
    site.job_reading(files(&one_more)).run_with(RunOptions::new().force(true)).await.unwrap();
    assert_eq!(site.load(&one_more).await.unwrap(), Outcome::Skipped);
    site.assert_settled(&[1, 1, 2]).await;
}

#[tokio::test]
async fn lookup_files_and_jobs_that_only_replace_are_read_again() {
    let (site, replaced) = (Site::new(), Faulty::replacing());
    for _ in 0..2 {
        let job = site.bare_job().vertex(Vertex::source("ids", files(&[("a", 1, &[1])])));
        let report = job.output(Output::new("latest", replaced.clone()).input("ids")).run().await.unwrap();
        assert_eq!((report.outcome, replaced.ids()), (Outcome::Committed, vec![1]));
    }
    let (site, reference) = (Site::new(), Faulty::default());
    for (name, id) in [("a", 1), ("b", 2)] {
        let job = site.job_reading(files(&[(name, 1, &[id])]));
        let job = job.vertex(Vertex::source("codes", files(&[("codes", 1, &[9])])).lookup());
        job.output(Output::new("reference", reference.clone()).input("codes")).run().await.unwrap();
    }
    assert_eq!(reference.ids(), [9, 9]);
}

#[tokio::test]
async fn a_skip_that_would_leave_out_an_added_output_is_refused_by_its_name() {
    let site = Site::new();
    site.job_reading(files(&[("a", 1, &[1])])).run_with(key("a")).await.unwrap();
    for options in [key("a"), RunOptions::new()] {
        let job = site.job_reading(files(&[("a", 1, &[1])])).output(Output::new("new", Faulty::default()).input("ids"));
        let error = job.run_with(options).await.unwrap_err();
        assert!(error.to_string().starts_with("output `new`") && error.iter().count() == 1, "{error:?}");
    }
    site.assert_settled(&[1]).await;
}

#[tokio::test]
async fn pruning_keeps_the_journal_flat_and_every_key_and_file_survives_it() {
    let site = Site::new();
    let job = |id: i64| site.job_reading(files(&[(&id.to_string(), 1, &[id])]));
    let mut most_files = 0;
    for id in 0..45 {
        job(id).run_with(key(id)).await.unwrap();
        most_files = most_files.max(site.journal_files().len());
    }
    // These push the latest commit below the floor.
    for _ in 0..20 {
        job(99).run_with(RunOptions::new().dry_run(true)).await.unwrap();
    }
    assert!(most_files <= 4 * 20 + 2 + 6, "the journal grew to {most_files} files");
    let runs = site.bare_job().status().await.unwrap().runs;
    assert_eq!((runs[0].sequence, runs[1].sequence), (Some(45), Some(51)));
    for id in [0, 22, 44] {
        assert_eq!(job(99).run_with(key(id)).await.unwrap().outcome, Outcome::Skipped);
        assert_eq!(job(id).run().await.unwrap().outcome, Outcome::Skipped);
    }
    site.assert_settled(&Vec::from_iter(0..45)).await;
}
