//! Decides what a run reads of the log and of the snapshot.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use fanfold::source::{Discovery, Lag, Purpose, Since};
use fanfold::{Error, ErrorKind, Result, fail_point};
use fanfold_database::DatabaseUrl;

use super::change::Shape;
use super::decode::Stretch;
use super::position::{LogPosition, SourceMemory};
use super::rows::LoggedTable;
use super::server::{Names, Server, advancing};
use super::table::{Need, TableMemory, logged_key};
use crate::column::schema_of;
use crate::origin::Origin;
use crate::scan::Scan;
use crate::selection::Selection;
use crate::session::{IdleConnections, Session};
use crate::snapshot::SharedSnapshot;
use crate::tables;
use crate::tables::{Patterns, PostgresTable, describe_postgres, pages_of};

/// What a message is taken to weigh, in an epoch's limit.
const BYTES_PER_MESSAGE: u64 = 256;
/// With this much log that concerns no table, letting the server drop it is worth a commit with no rows.
const IDLE_BYTES: u64 = 16 << 20;
/// The server lets go of its log only some time after the slot has passed it, and learns of that only from a later move.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// How long a slot or a new table that is in use is waited for. A killed reader's session may still have the slot.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(crate) struct Log {
    pub(crate) publication: Option<String>,
    /// Two positions between which the log has nothing for us, which spares an idle look the decoding.
    quiet: Arc<Mutex<Option<(LogPosition, u64)>>>,
}

/// A table, and what the run needs of it.
struct Planned {
    table: PostgresTable,
    memory: TableMemory,
    earlier: Option<TableMemory>,
    need: Need,
}

/// The slot and the position to move it to.
type Acknowledgement = Option<(String, u64)>;

impl Log {
    fn names(&self, url: &DatabaseUrl, since: &Since, memory: Option<&SourceMemory>) -> Names {
        let mut names = Names::new(since.reader(), url, self.publication.as_deref());
        memory.inspect(|memory| names.slot.clone_from(&memory.slot));
        names
    }

    pub(crate) async fn discover(
        &self,
        url: &DatabaseUrl,
        patterns: &Patterns,
        since: &Since,
        idle: &IdleConnections,
    ) -> Result<Discovery> {
        let started = Instant::now();
        loop {
            match self.try_discover(url, patterns, since, idle).await {
                Err(error) if is_in_use(&error) && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(250)).await
                }
                result => return result,
            }
        }
    }

    async fn try_discover(
        &self,
        url: &DatabaseUrl,
        patterns: &Patterns,
        since: &Since,
        idle: &IdleConnections,
    ) -> Result<Discovery> {
        let (memory, purpose, catalog) =
            (since.memory::<SourceMemory>()?, since.reader().purpose, Selection::of_catalog());
        let (names, mut session) = (self.names(url, since, memory.as_ref()), Session::open(url, &catalog, idle).await?);
        match &memory {
            Some(memory) => session.locale = memory.locale.clone(),
            None => session.adopt_locale().await?,
        }
        let (server, tables, start) = begin(&mut session, &names, patterns, since, memory.as_ref()).await?;
        let snapshot = server.visibility()?;
        let mut planned = plan_tables(tables, &server, since, memory.as_ref())?;

        let (from, is_read) =
            (memory.as_ref().map(|memory| &memory.position), matches!(purpose, Purpose::Run | Purpose::DryRun));
        if is_read {
            server.flush(url, idle).await?;
        }
        let stretch = match from.filter(|_| is_read) {
            Some(from) => self.read_log(&mut session, (&server, &names), &planned, from, since).await?,
            None => Stretch::empty(
                shapes(&planned),
                since.reader(),
                LogPosition::at(start.unwrap_or(server.inserted), &snapshot),
            ),
        };
        for (planned, _) in planned
            .iter_mut()
            .zip(&stretch.tables)
            .filter(|(planned, log)| log.needs_reload && planned.need == Need::Changes)
        {
            planned.need = Need::Reload;
        }

        let present = BTreeSet::from_iter(planned.iter().map(|planned| planned.table.name.name.as_str()));
        let left = BTreeSet::from_iter(since.tables().filter(|name| !present.contains(name)).map(str::to_owned));
        let gone = Vec::from_iter(
            left.iter().filter(|name| memory.as_ref().is_some_and(|memory| !memory.left.contains(*name))),
        );
        let mut warnings = Vec::from_iter(
            gone.iter()
                .map(|name| format!("table `{name}` is gone or no longer matches; its outputs stay as they are")),
        );
        warnings.extend(server.warnings().filter(|_| memory.is_none() || !since.is_following()));
        let is_due = !gone.is_empty()
            || stretch.is_cut
            || memory.as_ref().is_some_and(|memory| holds_log_back(memory, &server, &stretch.end));
        let backlog = from.filter(|_| stretch.is_cut).map_or(0, |from| backlog(&stretch, from, server.inserted));
        let (locale, position) = (session.locale.clone(), stretch.end.clone());
        let acknowledgement: Acknowledgement =
            Some((names.slot.clone(), position.lsn)).filter(|_| purpose == Purpose::Run);

        let tables = discover_tables(session, planned, stretch, since, idle).await?;
        let memory = SourceMemory {
            slot: names.slot.clone(),
            publication: names.publication.clone(),
            position,
            time: SystemTime::now(),
            locale,
            left,
        };
        let discovery = Discovery::of_tables(tables)
            .resuming(is_due)
            .with_backlog(backlog)
            .with_memory(&memory)?
            .with_details(&acknowledgement)?;
        let discovery = discovery.with_lag(from.map_or(0, |from| server.inserted.saturating_sub(from.lsn)));
        Ok(warnings
            .into_iter()
            .fold(discovery, Discovery::with_warning)
            .needing_driver("only the driver reads the log"))
    }

    async fn read_log(
        &self,
        session: &mut Session<'_>,
        (server, names): (&Server, &Names),
        planned: &[Planned],
        from: &LogPosition,
        since: &Since,
    ) -> Result<Stretch> {
        let (snapshot, reader) = (server.visibility()?, since.reader());
        let look = Some((from.clone(), snapshot.until));
        if snapshot.until <= from.lsn || *self.quiet.lock().unwrap_or_else(PoisonError::into_inner) == look {
            return Ok(Stretch::empty(shapes(planned), reader, from.advanced_to(snapshot.until)));
        }
        if reader.purpose == Purpose::Run {
            session.texts(&advancing(&names.slot, from.lsn), 0).await?;
        }
        let logged = planned.iter().enumerate().filter(|(_, planned)| !matches!(planned.need, Need::Snapshot { .. }));
        let places = HashMap::from_iter(logged.map(|(place, planned)| (planned.table.oid as u32, place)));
        let limit = since.limit().filter(|_| planned.iter().all(|planned| planned.need == Need::Changes));
        let mut most = limit.map(|bytes| (bytes / BYTES_PER_MESSAGE).clamp(1, i32::MAX as u64) as u32);
        loop {
            let stretch = Stretch::empty(shapes(planned), reader, from.clone())
                .extend(session, names, &snapshot, &places, most.take())
                .await?;
            let is_quiet = !stretch.is_cut
                && !stretch.has_deferred
                && places.len() == planned.len()
                && stretch.tables.iter().all(|table| table.messages == 0 && !table.needs_reload);
            *self.quiet.lock().unwrap_or_else(PoisonError::into_inner) = look.clone().filter(|_| is_quiet);
            if stretch.is_whole() {
                return Ok(stretch);
            }
        }
    }

    pub(crate) async fn acknowledge(
        &self,
        url: &DatabaseUrl,
        discovery: &Discovery,
        idle: &IdleConnections,
    ) -> Result<()> {
        let (catalog, Some((slot, lsn))) = (Selection::of_catalog(), discovery.details::<Acknowledgement>()?) else {
            return Ok(());
        };
        let mut session = Session::open(url, &catalog, idle).await?;
        session.commit(&advancing(&slot, lsn)).await?;
        fail_point("log.advanced");
        session.finish(Some(idle)).await;
        Ok(())
    }

    pub(crate) async fn lag(&self, url: &DatabaseUrl, since: &Since) -> Result<Option<Lag>> {
        let (memory, catalog) = (since.memory::<SourceMemory>()?, Selection::of_catalog());
        let (names, mut session) =
            (self.names(url, since, memory.as_ref()), Session::open(url, &catalog, &IdleConnections::default()).await?);
        session.begin().await?;
        let server = Server::ask(&mut session, &names).await?;
        session.finish(None).await;
        memory.iter().try_for_each(|memory| server.check_slot(&names, memory))?;
        Ok(server.lag(&names, memory.map(|memory| memory.position.lsn)))
    }
}

/// Begins the run's snapshot, once the server is set up for its tables. For a first run it also gives the log's start.
async fn begin(
    session: &mut Session<'_>,
    names: &Names,
    patterns: &Patterns,
    since: &Since,
    memory: Option<&SourceMemory>,
) -> Result<(Server, Vec<PostgresTable>, Option<u64>)> {
    let (purpose, mut start) = (since.reader().purpose, None);
    loop {
        session.begin().await?;
        let server = Server::ask(session, names).await?;
        let mut listed = tables::list(session, patterns, memory.is_none()).await?;
        // A table that no run has read has no outputs yet.
        listed.retain(|table| {
            purpose != Purpose::Describe || memory.is_none() || since.tables().any(|known| known == table.name)
        });
        let tables = describe_postgres(session, &listed).await?;
        if purpose != Purpose::Describe {
            memory.iter().try_for_each(|memory| server.check_slot(names, memory))?;
            server.check(names, &tables)?;
        }
        let (unpublished, has_started) = (server.unpublished(&tables), memory.is_some() || start.is_some());
        if purpose != Purpose::Run || (has_started && unpublished.is_empty()) {
            return Ok((server, tables, start));
        }
        session.end().await?;
        match has_started {
            true => server.publish(session, names, &unpublished).await?,
            false => start = Some(server.start(session, names, &unpublished).await?),
        }
    }
}

fn plan_tables(
    tables: Vec<PostgresTable>,
    server: &Server,
    since: &Since,
    source: Option<&SourceMemory>,
) -> Result<Vec<Planned>> {
    let (mut planned, mut refusals) = (Vec::new(), Vec::new());
    for table in tables {
        let (name, memory) = (&table.name.name, TableMemory::of(&table, server.entry_of(&table)));
        let earlier = since.memory_of::<TableMemory>(name)?.filter(|_| source.is_some());
        let need = match &earlier {
            _ if since.reader().purpose == Purpose::Describe => Ok(Need::Snapshot { is_again: false }),
            Some(earlier) if !since.is_reset(name) => {
                earlier.need(&memory, &table, source.is_some_and(|source| source.left.contains(name)))
            }
            earlier => Ok(Need::Snapshot { is_again: earlier.is_some() }),
        };
        match need {
            Ok(Need::Changes) if since.is_reloaded(name) => {
                planned.push(Planned { table, memory, earlier, need: Need::Reload })
            }
            Ok(need) => planned.push(Planned { table, memory, earlier, need }),
            Err(why) => refusals.push(
                Error::refused(format!("table {} has changed in a way that cannot be followed: {why}", table.quoted))
                    .with_help(format!("`--reset-state {}.{name}` reloads that table alone", since.reader().source)),
            ),
        }
    }
    Error::all(refusals).map(|()| planned)
}

fn shapes(planned: &[Planned]) -> Vec<Shape> {
    planned.iter().map(|planned| Shape::new(&planned.table, planned.earlier.as_ref())).collect()
}

/// Keeps the session's snapshot if a task will need it.
async fn discover_tables(
    mut session: Session<'_>,
    planned: Vec<Planned>,
    stretch: Stretch,
    since: &Since,
    idle: &IdleConnections,
) -> Result<Vec<(String, Discovery)>> {
    let (origin, locale) = (Origin::of(&mut session).await?, session.locale.clone());
    let whole = Vec::from_iter(
        planned.iter().filter(|planned| planned.need != Need::Changes).map(|planned| planned.table.name.clone()),
    );
    let mut pages = if whole.is_empty() { Vec::new() } else { pages_of(&mut session, &whole).await? }.into_iter();
    let (snapshot, stretch) = (Arc::new(SharedSnapshot::new(Some(idle))), Arc::new(stretch));
    match since.reader().purpose {
        Purpose::Check => session.finish(None).await,
        _ if whole.is_empty() && !stretch.tables.iter().any(|table| table.lacks_values) => {
            session.finish(Some(idle)).await
        }
        _ => snapshot.hold(session).await,
    }
    let mut tables = Vec::new();
    for (place, Planned { table, memory, earlier, need }) in planned.into_iter().enumerate() {
        let scan = Scan {
            pages: if need == Need::Changes { 0 } else { pages.next().unwrap_or(0) },
            ..table.scan(&origin, &locale)
        };
        let is_same = earlier.as_ref() == Some(&memory);
        let logged = LoggedTable { scan, need, stretch: stretch.clone(), place, snapshot: snapshot.clone() };
        let discovery = Discovery::new(schema_of(&logged.columns_of_changes()))
            .with_table(
                table.to_source_table(logged_key(&table))?.with_new_columns(stretch.tables[place].shape.new.clone()),
            )
            .with_current_rows(&schema_of(&table.columns), need == Need::Changes)
            .resuming(need != Need::Changes || !is_same || stretch.tables[place].messages > 0)
            .with_local(Arc::new(logged));
        tables.push((table.name.name, if is_same { discovery } else { discovery.with_memory(&memory)? }));
    }
    Ok(tables)
}

fn holds_log_back(memory: &SourceMemory, server: &Server, end: &LogPosition) -> bool {
    let retained =
        server.slot.as_ref().and_then(|slot| slot.restart).map_or(0, |restart| end.lsn.saturating_sub(restart));
    let (passed, is_old) =
        (end.lsn.saturating_sub(memory.position.lsn), memory.time.elapsed().is_ok_and(|age| age > IDLE_TIME));
    passed >= IDLE_BYTES || (passed > 0 && retained >= IDLE_BYTES && is_old)
}

/// The rest of the log is taken to be as dense as what was read.
fn backlog(stretch: &Stretch, from: &LogPosition, end_of_log: u64) -> u64 {
    let messages: u64 = stretch.tables.iter().map(|table| table.messages).sum();
    let (read, left) = (stretch.end.lsn.saturating_sub(from.lsn), end_of_log.saturating_sub(stretch.end.lsn));
    (messages as f64 * left as f64 / read.max(1) as f64) as u64 + 1
}

fn is_in_use(error: &Error) -> bool {
    error.kind() == ErrorKind::Transient
        && ["replication slot", "to the publication"].iter().any(|words| error.message().contains(words))
}
