//! SQLite, PostgreSQL and MySQL outputs for fanfold.
