//! One module for each command.

mod check;
mod compact;
mod completions;
mod follow;
mod graph;
mod history;
mod init;
mod preview;
mod recover;
mod replay;
mod run;
mod schema;
mod status;
pub(crate) mod task;
mod verify;

use fanfold_jobfile::Loader;

use crate::args::Command;
use crate::console::Console;
use crate::failure::Failure;

pub(crate) async fn execute(command: Command, loader: &Loader, console: &Console) -> Result<(), Failure> {
    match command {
        Command::Run(args) => run::execute(args, loader, console).await,
        Command::Recover(args) => recover::execute(args, loader, console).await,
        Command::Check(args) => check::execute(args, loader, console).await,
        Command::Preview(args) => preview::execute(args, loader, console).await,
        Command::Status(args) => status::execute(args, loader, console).await,
        Command::History(args) => history::execute(args, loader, console).await,
        Command::Verify(args) => verify::execute(args, loader, console).await,
        Command::Replay(args) => replay::execute(args, loader, console).await,
        Command::Compact(args) => compact::execute(args, loader, console).await,
        Command::Graph(args) => graph::execute(args, loader, console).await,
        Command::Task(args) => task::execute(args, loader, console).await,
        Command::Init(args) => init::execute(args, loader, console).await,
        Command::Schema => schema::execute(loader, console),
        Command::Completions(args) => completions::execute(&args, console),
    }
}
