//! The files that a command's `argv` names, which are part of its definition.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::process::is_executable;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
/// No program writes its own code, so a change to such a file is an edit even if it is made during a run.
const CODE: [&str; 15] =
    ["awk", "cjs", "jar", "jl", "js", "lua", "mjs", "php", "pl", "py", "r", "rb", "sh", "sql", "ts"];

pub(super) struct NamedFile {
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) may_be_written: bool,
}

/// Every word that is, or may become, a file of the program's own. `folder` is canonical.
pub(super) fn named_files(argv: &[String], folder: &Path) -> Vec<NamedFile> {
    let Some((program, arguments)) = argv.split_first() else { return Vec::new() };
    let is_shell = Path::new(program).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell));
    // A program that is looked for in `PATH` belongs to the system.
    let mut names = BTreeSet::from_iter(Some(program.as_str()).filter(|name| name.contains(std::path::is_separator)));
    for argument in arguments {
        names.insert(argument);
        names.extend(argument.split_once('=').map(|(_, value)| value));
        if is_shell {
            names.extend(
                argument.split(|character: char| character.is_whitespace() || "'\"=;&|<>()".contains(character)),
            );
        }
    }
    let file = |name: &str| {
        let path = folder.join(name);
        let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default().to_ascii_lowercase();
        // `/dev/stderr` leads to a plain file when the log is redirected.
        let is_of_system = ["/dev", "/proc", "/sys"].iter().any(|root| Path::new(name).starts_with(root));
        let may_be_written = !CODE.contains(&extension.as_str()) && !is_executable(&path);
        let counts = !is_of_system && extension != "log" && !is_installed_binary(name, &path, folder);
        counts.then(|| NamedFile { name: name.to_owned(), path, may_be_written })
    };
    names.into_iter().filter_map(file).collect()
}

/// Such as `/usr/bin/python3`, or the link to it in a virtual environment, which an upgrade replaces.
fn is_installed_binary(name: &str, path: &Path, folder: &Path) -> bool {
    let Ok(real) = path.canonicalize() else { return false };
    let is_beside_job = Path::new(name).is_relative() && real.starts_with(folder);
    let is_in_bin = [path, &real].iter().filter_map(|path| path.parent()?.file_name()).any(|parent| parent == "bin");
    !is_beside_job && is_in_bin && is_executable(&real) && !is_script(&real)
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}
