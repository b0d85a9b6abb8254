//! Any file, with everything detected, is refused with a message or gives the same rows however it is cut.
#![no_main]

use fanfold::arrow::compute::concat_batches;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{ErrorKind, Job, Output, Vertex};
use fanfold_source_file::FileSource;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, content)) = data.split_first() else { return };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(["a.csv", "a.csv", "a.jsonl", "a.json"][usize::from(choice & 3)]);
    std::fs::write(&path, content).unwrap();
    // A recent file that breaks off would be watched for a while.
    std::fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut source = FileSource::new(path.to_str().unwrap()).min_split_size(1);
    if choice & 4 != 0 {
        source = source.schema(fanfold::schema::parse("a int, b text, c date").unwrap());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let read = |parallelism: usize| {
        let rows = MemoryOutput::new();
        let job = Job::new(format!("tasks-{parallelism}"))
            .journal(Store::local(folder.path()).unwrap())
            .parallelism(parallelism)
            .vertex(Vertex::source("raw", source.clone()))
            .output(Output::new("rows", rows.clone()).input("raw"))
            .output(Output::new("rejected", MemoryOutput::new()).input("raw.rejected"));
        let report = runtime.block_on(job.run());
        let report = report.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Panic, "{error}")).ok()?;
        let (batches, counters) = (rows.batches(), report.counters.vertex("raw"));
        let rows = batches.first().map(|first| concat_batches(first.schema_ref(), &batches).unwrap());
        Some((rows, counters.get("rejected"), counters.get("blank")))
    };
    assert_eq!(read(1), read(3));
});
