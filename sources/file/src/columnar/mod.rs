//! What the formats share whose files have typed columns of their own: Parquet and Avro.

pub(crate) mod fit;
pub(crate) mod schema;
pub(crate) mod types;

use fanfold::Result;

use self::schema::FileColumns;
use crate::format::Found;
use crate::settings::Settings;

/// The source's schema, and as each file's layout the names of its partition columns.
pub(crate) fn settle(settings: &Settings, files: &[FileColumns<'_>]) -> Result<Found<Vec<String>>> {
    let schema = match (&settings.schema, &settings.remembered) {
        (Some(declared), _) => schema::check_declared(settings, declared, files).map(|()| declared.clone())?,
        (None, Some(remembered)) => schema::check_remembered(remembered, files).map(|()| remembered.clone())?,
        (None, None) => schema::infer(files)?,
    };
    Ok(Found { schema, layouts: files.iter().map(FileColumns::partition_names).collect() })
}

pub(crate) fn describe(format: &str, partitions: &[String]) -> String {
    if partitions.is_empty() {
        format.to_owned()
    } else {
        format!("{format}, partitioned by {}", partitions.join(", "))
    }
}
