//! Finds a full disk before the outcome. SQLite holds a transaction's pages in its cache until the COMMIT.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use fanfold::{Error, Result};

use super::load::{CACHE_KIB, driver};
use crate::session::Session;

/// The pages that the COMMIT itself changes, with their headers in the journal.
const SPARE_PAGES: u64 = 4;
/// The write-ahead log's index grows by this much at a time.
const INDEX_BYTES: u64 = 32 << 10;

/// A file without a name beside the database. Dropping it, or the end of the process, frees its room.
pub(crate) struct Reservation {
    _file: File,
}

/// Takes the room that committing the open transaction needs, so that nothing else does while the outcome is written.
pub(crate) async fn reserve(session: &mut Session, path: &Path) -> Result<Reservation> {
    let doing = format!("cannot make room for the rows in {}", path.display());
    session.on_failure(doing.clone());
    let sql = "SELECT journal_mode, CAST(page_size AS text), CAST(page_count AS text), \
               CAST(IIF(auto_vacuum = 1, freelist_count, 0) AS text) \
               FROM pragma_journal_mode, pragma_page_size, pragma_page_count, pragma_auto_vacuum, pragma_freelist_count";
    let row = session.query_one(sql, &[]).await?;
    let [page_size, pages, vacuumed] = [1, 2, 3].map(|index| row.number::<u64>(index).unwrap_or_default());
    // Vacuuming moves a page into each free one, and logs both.
    let spare = (SPARE_PAGES + 2 * vacuumed) * page_size;
    let help = "free some space on that disk, or raise its quota or the limit on the size of files";
    let (mut growing, is_wal) = (path.as_os_str().to_owned(), row.text(0) == "wal");
    if is_wal {
        flush_cache(session).await?.map_err(|cause| Error::refused(format!("{doing}: {cause}")).with_help(help))?;
        growing.push("-wal");
    }
    let reserving = move || {
        let (growing, size) = (Path::new(&growing), pages * page_size);
        let now = growing.metadata()?;
        check_size_limit(if is_wal { now.len() + spare } else { size })?;
        // Writing the pages now would lock readers out until the COMMIT, except in WAL mode.
        let unwritten = if is_wal { INDEX_BYTES } else { size.saturating_sub(written_bytes(&now)) };
        allocate(growing.parent().unwrap_or(growing), unwritten + spare)
    };
    let reserved = tokio::task::spawn_blocking(reserving).await.unwrap_or_else(|cause| Err(cause.into()));
    reserved
        .map(|file| Reservation { _file: file })
        .map_err(|cause| Error::refused(doing).because(cause).with_help(help))
}

/// Writes the changed pages to the write-ahead log, where no reader sees them. The inner error is SQLite's.
#[expect(unsafe_code, reason = "no statement does this, or tells how many pages have changed")]
async fn flush_cache(session: &mut Session) -> Result<Result<(), libsqlite3_sys::Error>> {
    let locked = driver(session)?.lock_handle().await;
    let mut locked = locked.map_err(|cause| fanfold_database::database_error("cannot use SQLite", cause))?;
    // SAFETY: the handle is an open connection, and while `locked` lives sqlx neither uses nor closes it.
    let code = unsafe { libsqlite3_sys::sqlite3_db_cacheflush(locked.as_raw_handle().as_ptr()) };
    Ok(if code == libsqlite3_sys::SQLITE_OK { Ok(()) } else { Err(libsqlite3_sys::Error::new(code)) })
}

/// Pages that left the cache early leave holes where the others belong. A compressed file only seems to have more.
fn written_bytes(file: &std::fs::Metadata) -> u64 {
    #[cfg(unix)]
    let allocated = std::os::unix::fs::MetadataExt::blocks(file) * 512;
    #[cfg(not(unix))]
    let allocated = file.len();
    allocated.clamp(file.len().saturating_sub(CACHE_KIB << 10), file.len())
}

fn check_size_limit(size: u64) -> io::Result<()> {
    #[cfg(unix)]
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    #[cfg(not(unix))]
    let limit = None;
    if limit.is_some_and(|limit: u64| size > limit) { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

fn allocate(folder: &Path, bytes: u64) -> io::Result<File> {
    let mut file = tempfile::tempfile_in(folder)?;
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP | rustix::io::Errno::NOSYS | rustix::io::Errno::INTR) => {}
        result => return result.map(|()| file).map_err(Into::into),
    }
    io::copy(&mut io::repeat(0).take(bytes), &mut file)?;
    // A network file system reports a full disk only now.
    file.sync_data().map(|()| file)
}
