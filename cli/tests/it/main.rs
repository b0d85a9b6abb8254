//! The `fanfold` binary as a user meets it, on local files and SQLite.

#![cfg(test)]

mod commands;
mod init;
mod mistakes;
mod recovery;
mod run;
mod secrets;
mod support;
mod surface;
mod timers;
mod transforms;
