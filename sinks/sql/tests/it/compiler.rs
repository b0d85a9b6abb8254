//! A compiler's layer in a table, which is told of emptied partitions by values of several types.

use fanfold::arrow::array::RecordBatch;
use fanfold::compiler::{Compilation, Compiler, Emitter, InputLayer, Inputs, Key, OutputLayer};
use fanfold::output::Mode;
use fanfold::{Job, Result, async_trait};

use crate::support::{Db, rows};

on_every_database!(emptied_partitions_are_deleted_and_the_others_kept);

const COLUMNS: &str = "day date, zone bigint, label text, file text";

/// Each line of a file is the key of a partition that lists the file.
struct Listing;

#[async_trait]
impl Compiler for Listing {
    type Value = ();

    async fn compile_in(&self, files: &Inputs, out: &mut Emitter<()>) -> Result<()> {
        for file in files {
            for line in file.read_to_string().await?.lines() {
                out.emit(file.key(), &Key::new("listing", line), ()).await?;
            }
        }
        Ok(())
    }

    async fn compile_out(&self, key: &Key, files: Vec<(Key, ())>) -> Result<Option<RecordBatch>> {
        let line = |(file, ()): &(Key, ())| format!("{}|{}", key.name().replacen('/', "|", 2), file.name());
        Ok(Some(rows(COLUMNS, &files.iter().map(line).collect::<Vec<_>>())))
    }
}

async fn emptied_partitions_are_deleted_and_the_others_kept(db: Db) {
    let (files, schema) = (db.store("files"), rows(COLUMNS, &[""; 0]).schema());
    let table = db.table("listing").mode(Mode::ReplacePartitions).partition_by(["day", "zone", "label"]);
    let compilation = Compilation::new(Listing)
        .input(InputLayer::new("files", files.clone()))
        .output(OutputLayer::new("listing", schema, table));
    let job = Job::new("listing").journal(db.store("journal")).compile(compilation);
    let listed = async || db.sql("select zone, label, file from listing").await;

    files.put("a", "2024-02-29/-7/it's\n2024-02-29/1/x/y").await.unwrap();
    files.put("b", "2024-02-29/1/x/y\n2024-03-01/-7/it's").await.unwrap();
    files.put("c", "2024-02-29/-7/IT'S").await.unwrap();
    job.run().await.unwrap();
    assert_eq!(listed().await, ["-7|IT'S|c", "-7|it's|a", "-7|it's|b", "1|x/y|a", "1|x/y|b"]);
    files.delete("a").await.unwrap();
    job.run().await.unwrap();
    assert_eq!(listed().await, ["-7|IT'S|c", "-7|it's|b", "1|x/y|b"]);
    files.delete("b").await.unwrap();
    job.run().await.unwrap();
    assert_eq!(listed().await, ["-7|IT'S|c"]);
}
