//! The script transforms, through whole jobs.
#![cfg(test)]

mod command;
mod javascript;
mod support;
