//! The README's example: `orders.csv`, in the working folder, to Parquet and a quarantine.

use fanfold::{Job, Output, Vertex};
use fanfold_sink_file::{FileOutput, Format};
use fanfold_source_file::FileSource;

#[tokio::main]
async fn main() -> fanfold::Result<()> {
    let report = Job::new("orders")
        .vertex(Vertex::source("raw", FileSource::new("orders.csv")))
        .output(Output::new("lake", FileOutput::new("out/orders", Format::Parquet)).input("raw"))
        .output(Output::new("quarantine", FileOutput::new("out/bad", Format::Jsonl)).input("raw.rejected"))
        .run()
        .await?;
    println!("{:?}", report.outcome);
    Ok(())
}
