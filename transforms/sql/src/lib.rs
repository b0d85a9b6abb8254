//! SQL transforms for fanfold, on DataFusion.
