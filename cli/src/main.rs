//! The `fanfold` command.

fn main() {}
