//! Parquet, CSV and JSON Lines outputs for fanfold, in folders and on S3.
