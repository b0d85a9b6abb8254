//! Hive partitions: columns whose values are in the names of a file's folders, as in `country=DE/`.

use fanfold::{Error, Result};
use percent_encoding::percent_decode_str;

use crate::input::InputFile;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug, Clone)]
pub(super) struct Partition {
    pub(super) name: String,
    pub(super) value: Option<String>,
}

/// The partitions in `path`, which is the file's name or its location. Of two with one name, the inner counts.
pub(super) fn in_path(file: &InputFile, path: &str) -> Result<Vec<Partition>> {
    let decode = |text| {
        percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| {
            Error::refused(format!("a partition folder of {file} has escapes that are not UTF-8"))
                .with_help("rename it")
        })
    };
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let mut partitions: Vec<Partition> = Vec::new();
    for (name, value) in folders.filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty()) {
        let name = decode(name)?;
        partitions.retain(|outer| outer.name != name);
        partitions.push(Partition { name, value: (value != NULL).then(|| decode(value)).transpose()? });
    }
    Ok(partitions)
}
