//! CSV, JSON and Parquet sources for fanfold, in folders and on S3.
