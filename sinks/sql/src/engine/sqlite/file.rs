//! The database's file. Only SQLite itself may open it: closing any other handle would drop the process's locks on it.

use std::path::{Path, PathBuf};

use fanfold::{Error, Result, fail_point};
use fanfold_database::{DatabaseUrl, SqliteAccess};

use crate::engine::Server;
use crate::session::Session;

/// Tells a file from another that later takes its path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct FileId(u64);

impl FileId {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        return path.metadata().ok().map(|found| Self(std::os::unix::fs::MetadataExt::ino(&found)));
        #[cfg(not(unix))]
        return path.exists().then_some(Self(0));
    }
}

pub(crate) fn identify(url: &DatabaseUrl) -> Result<Server> {
    let path = url.sqlite_path()?.unwrap_or_default();
    let database = path.to_str().ok_or_else(|| Error::refused(format!("the path {} is not UTF-8", path.display())))?;
    Ok(Server { database: database.to_owned(), ..Server::default() })
}

/// SQLite writes the file, and a journal beside it.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    let refused = |why: String| Error::refused(format!("cannot write {}: {why}", path.display())).with_setting("url");
    let folder = path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(path);
    if path.is_dir() {
        return Err(refused("it is a folder".to_owned()));
    }
    if !folder.is_dir() {
        return Err(refused(format!("{} is not a folder", folder.display())));
    }
    #[cfg(unix)]
    for existing in [path, folder].into_iter().filter(|path| path.exists()) {
        rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).map_err(|cause| {
            refused(format!("{}: {cause}", existing.display())).with_help("check the permissions on that path")
        })?;
    }
    Ok(())
}

pub(crate) async fn open(path: &Path, may_create: bool) -> Result<Session> {
    let url = DatabaseUrl::sqlite(path);
    if path.exists() {
        return Session::open(&url, SqliteAccess::Write).await;
    }
    if !may_create {
        return Err(Error::refused(format!("{} has gone since the run began", path.display())).with_help("put it back"));
    }
    let folder = path.parent().unwrap_or(path).to_owned();
    let created = tokio::task::spawn_blocking(move || create_folders(&folder)).await;
    let failed = |cause| Error::io(format!("cannot create the folder of {}", path.display()), cause);
    created.unwrap_or_else(|cause| Err(cause.into())).map_err(failed)?;
    let session = Session::open(&url, SqliteAccess::Create).await?;
    fail_point("sql.file_created");
    Ok(session)
}

/// SQLite syncs the folder that holds the file, but not the ones above.
fn create_folders(folder: &Path) -> std::io::Result<()> {
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    std::fs::create_dir_all(folder)?;
    let mut parents = folder.ancestors().skip(1).take(if cfg!(unix) { missing } else { 0 });
    parents.try_for_each(|parent| std::fs::File::open(parent)?.sync_all())
}

/// Removes the rollback journal of a process that died while loading. If that fails, the next writer does it.
pub(crate) async fn clear_stale_journal(path: &Path) {
    let mut journal = path.as_os_str().to_owned();
    journal.push("-journal");
    if !PathBuf::from(journal).exists() {
        return;
    }
    let Ok(mut session) = Session::open(&DatabaseUrl::sqlite(path), SqliteAccess::Write).await else { return };
    // Only a write makes SQLite reuse and then delete a journal that was never synced. A live writer refuses it at once.
    let _ = session.execute("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE; PRAGMA user_version = 0; ROLLBACK").await;
    session.close().await;
}
