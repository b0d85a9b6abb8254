//! The `fanfold` command: runs job files.

#[global_allocator]
static ALLOCATOR: fanfold_cli::Allocator = fanfold_cli::Allocator;

fn main() -> std::process::ExitCode {
    fanfold_cli::main(fanfold_cli::registry())
}
