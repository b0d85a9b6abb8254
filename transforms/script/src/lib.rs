//! JavaScript and external command transforms for fanfold.
