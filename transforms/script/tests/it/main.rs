//! The script transforms, through whole jobs.
#![cfg(test)]

#[cfg(unix)]
mod command;
mod javascript;
mod support;
