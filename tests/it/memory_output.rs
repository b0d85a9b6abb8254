use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use fanfold::output::Mode;
use fanfold::source::MemorySource;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Job, Outcome, Output, Vertex};

fn batch(ids: &[i64]) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef)]).unwrap()
}

#[tokio::test]
async fn two_runs_append_to_one_memory_output_and_replace_another() {
    let journal = tempfile::tempdir().unwrap();
    let (appended, replaced) = (MemoryOutput::new(), MemoryOutput::new().mode(Mode::Replace));
    for batches in [vec![batch(&[1, 2]), batch(&[3])], vec![batch(&[4])]] {
        let job = Job::new("smoke")
            .journal(Store::local(journal.path()).unwrap())
            .vertex(Vertex::source("ids", MemorySource::new(batches[0].schema(), batches)))
            .output(Output::new("appended", appended.clone()).input("ids"))
            .output(Output::new("replaced", replaced.clone()).input("ids"));
        assert_eq!(job.run().await.unwrap().outcome, Outcome::Committed);
    }
    assert_eq!(appended.batches(), [batch(&[1, 2]), batch(&[3]), batch(&[4])]);
    assert_eq!(replaced.batches(), [batch(&[4])]);
    assert_eq!([appended.leftovers(), replaced.leftovers()].concat(), [""; 0]);
}
