//! SQLite, PostgreSQL and MySQL sources for fanfold.
