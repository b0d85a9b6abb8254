//! `--var` and `--env-file`.

use std::path::Path;

use fanfold::{Error, Result};
use fanfold_jobfile::Loader;

use crate::args::JobArgs;

/// It changes the environment, so it must be called before any thread starts.
pub(crate) fn apply(args: &JobArgs, loader: &Loader) -> Result<Loader> {
    args.env_files.iter().try_for_each(|file| load_env_file(file))?;
    args.variables.iter().try_fold(loader.clone(), |loader, variable| match variable.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok(loader.variable(name, value)),
        // It is not shown, since it may be a secret's value.
        _ => Err(Error::invalid("a `--var` has no name").with_help("write it as NAME=VALUE")),
    })
}

/// They go into the environment, where S3's credentials are looked for too.
fn load_env_file(file: &Path) -> Result<()> {
    let name = file.display();
    dotenvy::from_path_override(file).map_err(|cause| match cause {
        dotenvy::Error::Io(cause) => Error::invalid(format!("cannot read {name}")).because(cause),
        // The cause quotes the line, which may hold a secret.
        _ => Error::invalid(format!("{name} has a line that is not NAME=VALUE"))
            .with_help("put a value that has spaces, `$` or `#` in single quotes"),
    })
}
