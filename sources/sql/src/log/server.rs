//! The server's settings, the slot and the publication: what they must be, and setting them up.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fanfold::source::{Lag, Reader};
use fanfold::{Error, ErrorKind, Result, fail_point};
use fanfold_database::{DatabaseUrl, Dialect};
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::position::{SourceMemory, Visibility, spell};
use super::table::logged_key;
use crate::selection::{Selection, text_literal};
use crate::session::{IdleConnections, Session};
use crate::tables::{Leaf, PostgresTable};

const RELOAD: &str =
    "run once with `--reset-state`, which reads every table anew; an `append` output must be emptied first";

pub(super) struct Names {
    pub(super) slot: String,
    pub(super) publication: String,
    /// What the slots of this source start with under any journal.
    stem: String,
}

/// As of the session's snapshot. Places in the log are numbers of bytes.
#[derive(Deserialize)]
pub(super) struct Server {
    version: u32,
    wal_level: String,
    is_standby: bool,
    user: String,
    may_replicate: bool,
    may_create: bool,
    slot_count: u32,
    slot_limit: u32,
    lock_wait_ms: u64,
    pub(super) slot: Option<Slot>,
    other_slots: Vec<String>,
    publication: Option<Publication>,
    snapshot: String,
    pub(super) inserted: u64,
    flushed: u64,
}

#[derive(Deserialize)]
pub(super) struct Slot {
    /// `None` while it is being made.
    pub(super) confirmed: Option<u64>,
    pub(super) restart: Option<u64>,
    is_lost: bool,
}

#[derive(Deserialize)]
struct Publication {
    has_all_operations: bool,
    is_via_root: bool,
    /// The transaction that last changed its settings.
    version: String,
    is_owned: bool,
    /// By quoted name, whether only some of its rows are published.
    tables: HashMap<String, bool>,
    /// By table, the oid of its own entry.
    entries: HashMap<i64, i64>,
}

impl Names {
    /// The journal is in the slot's name, so that a second copy of the job cannot move this one's slot. So is the
    /// database, since the names are the whole server's.
    pub(super) fn new(reader: &Reader, url: &DatabaseUrl, publication: Option<&str>) -> Self {
        let plain = |name: &str| {
            String::from_iter(
                name.chars()
                    .take(20)
                    .map(|letter| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' }),
            )
        };
        let stem = format!("fanfold_{}_{}", plain(&reader.job), plain(&reader.source));
        let database = url.to_string().rsplit('/').next().unwrap_or_default().to_owned();
        let own = XxHash3_64::oneshot(
            format!("{}/{}/{database}", reader.journal_id.as_deref().unwrap_or_default(), reader.source).as_bytes(),
        );
        Self {
            slot: format!("{stem}_{:08x}", own as u32),
            publication: publication.map_or_else(|| stem.clone(), str::to_owned),
            stem,
        }
    }

    fn call(&self, function: &str, rest: &str) -> String {
        format!("SELECT pg_catalog.{function}({}{rest})", text_literal(&self.slot, Dialect::Postgres))
    }
}

impl Server {
    /// The places in the log are read after the snapshot has begun, so all that it shows lies before them.
    pub(super) async fn ask(session: &mut Session<'_>, names: &Names) -> Result<Self> {
        let [slot, publication, stem] =
            [&names.slot, &names.publication, &names.stem].map(|name| text_literal(name, Dialect::Postgres));
        // Through `to_jsonb`, a column that this version lacks is null.
        let sql = format!(
            "SELECT json_build_object(
                 'version', current_setting('server_version_num')::int, 'wal_level', current_setting('wal_level'),
                 'is_standby', pg_is_in_recovery(), 'user', quote_ident(current_user),
                 'may_replicate', (
                     SELECT bool_or(rolname = current_user AND (rolsuper OR rolreplication)
                         OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')) FROM pg_catalog.pg_roles),
                 'may_create', has_database_privilege(current_database(), 'CREATE'),
                 'slot_count', (SELECT count(*) FROM pg_catalog.pg_replication_slots),
                 'slot_limit', current_setting('max_replication_slots')::int,
                 'lock_wait_ms', (extract(epoch FROM current_setting('lock_timeout')::interval) * 1000)::int8,
                 'slot', (
                     SELECT json_build_object('confirmed', confirmed_flush_lsn - '0/0', 'restart', restart_lsn - '0/0', 'is_lost',
                         to_jsonb(s) ->> 'wal_status' IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL)
                     FROM pg_catalog.pg_replication_slots s WHERE slot_name = {slot} AND database = current_database()),
                 'other_slots', ARRAY(
                     SELECT slot_name FROM pg_catalog.pg_replication_slots
                     WHERE slot_name <> {slot} AND left(slot_name, -9) = {stem}),
                 'publication', (
                     SELECT json_build_object(
                         'version', p.xmin::text, 'has_all_operations', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
                         'is_via_root', (to_jsonb(p) ->> 'pubviaroot')::bool IS TRUE, 'is_owned', pg_has_role(pubowner, 'USAGE'),
                         'tables', (
                             SELECT coalesce(json_object_agg(format('%I.%I', schemaname, tablename), to_jsonb(t) ->> 'rowfilter' IS NOT NULL), '{{}}')
                             FROM pg_catalog.pg_publication_tables t WHERE t.pubname = {publication}),
                         'entries', (
                             SELECT coalesce(json_object_agg(prrelid, r.oid::int8), '{{}}') FROM pg_catalog.pg_publication_rel r WHERE prpubid = p.oid))
                     FROM pg_catalog.pg_publication p WHERE pubname = {publication}),
                 'snapshot', txid_current_snapshot()::text,
                 'inserted', CASE WHEN pg_is_in_recovery() THEN 0 ELSE pg_current_wal_insert_lsn() - '0/0' END,
                 'flushed', CASE WHEN pg_is_in_recovery() THEN 0 ELSE pg_current_wal_flush_lsn() - '0/0' END)"
        );
        session.json(&sql).await
    }

    pub(super) fn visibility(&self) -> Result<Visibility> {
        Visibility::parse(&self.snapshot, self.inserted).ok_or_else(|| Error::data("cannot read the server's snapshot"))
    }

    pub(super) fn entry_of(&self, table: &PostgresTable) -> String {
        let entry = |own: &Publication| format!("{}/{}", own.version, own.entries.get(&table.oid).unwrap_or(&0));
        self.publication.as_ref().map(entry).unwrap_or_default()
    }

    pub(super) fn lag(&self, names: &Names, committed: Option<u64>) -> Option<Lag> {
        let slot = self.slot.as_ref()?;
        let since = |place: Option<u64>| place.map_or(0, |place| self.inserted.saturating_sub(place));
        Some(Lag::new(format!("slot `{}`", names.slot), since(committed.or(slot.confirmed)), since(slot.restart)))
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.other_slots.iter().map(|slot| {
            format!(
                "the slot `{slot}` belongs to another journal or database of this job, and makes the server keep its log; if that one \
                 is gone, run `SELECT pg_drop_replication_slot('{slot}');`"
            )
        })
    }

    pub(super) fn unpublished<'t>(&self, tables: &'t [PostgresTable]) -> Vec<&'t PostgresTable> {
        let is_published =
            |table: &PostgresTable| self.publication.as_ref().is_some_and(|own| own.tables.contains_key(&table.quoted));
        tables.iter().filter(|table| !is_published(table)).collect()
    }

    /// Refuses all that is missing and that we cannot make, each with the statement that makes it.
    pub(super) fn check(&self, names: &Names, tables: &[PostgresTable]) -> Result<()> {
        let (user, publication) = (&self.user, Dialect::Postgres.quote(&names.publication));
        let mut faults = Vec::new();
        let mut fault = |is_wrong: bool, message: String, help: String| {
            faults.extend(is_wrong.then(|| Error::refused(message).with_help(help).with_setting("changes")));
        };
        fault(
            self.version < 130_000,
            "reading the log needs PostgreSQL 13 or later".into(),
            "leave out `changes`".into(),
        );
        fault(self.is_standby, "the server is a standby".into(), "read the log of its primary".into());
        fault(
            self.wal_level != "logical",
            format!("the server's `wal_level` is `{}`, and reading its log needs `logical`", self.wal_level),
            "run `ALTER SYSTEM SET wal_level = logical;` and restart the server".into(),
        );
        fault(
            !self.may_replicate,
            format!("the role {user} may not read the log"),
            format!("run `ALTER ROLE {user} REPLICATION;`"),
        );
        fault(
            self.slot.is_none() && self.slot_count >= self.slot_limit,
            format!("all of the server's {} replication slots are taken", self.slot_limit),
            format!(
                "drop one, or run `ALTER SYSTEM SET max_replication_slots = {};` and restart the server",
                self.slot_limit + 10
            ),
        );
        let unpublished = self.unpublished(tables);
        let may_add = self.publication.as_ref().map_or(self.may_create, |own| own.is_owned);
        fault(
            !(unpublished.is_empty() || may_add && unpublished.iter().all(|table| table.is_owned)),
            format!(
                "the publication {publication} lacks {}, and the role {user} may not add to it",
                unpublished
                    .first()
                    .filter(|_| unpublished.len() == 1)
                    .map_or_else(|| format!("{} tables", unpublished.len()), |only| format!("table {}", only.quoted))
            ),
            format!("as the tables' owner, run `{};`", self.publishing(names, &unpublished)),
        );
        if let Some(own) = &self.publication {
            fault(
                !own.has_all_operations || (!own.is_via_root && tables.iter().any(|table| table.is_partitioned)),
                format!(
                    "the publication {publication} leaves out some operations, or names partitions in place of their table"
                ),
                format!(
                    "run `ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = true);`"
                ),
            );
            for PostgresTable { quoted, .. } in tables {
                fault(
                    own.tables.get(quoted) == Some(&true),
                    format!("the publication {publication} has only some rows of table {quoted}"),
                    format!(
                        "run `ALTER PUBLICATION {publication} DROP TABLE {quoted};` and add the table again without WHERE"
                    ),
                );
            }
        }
        Error::all(faults.into_iter().chain(tables.iter().flat_map(faults_of)))
    }

    /// Refuses a slot that no longer has every change after the committed position.
    pub(super) fn check_slot(&self, names: &Names, memory: &SourceMemory) -> Result<()> {
        let (slot, committed) = (&names.slot, memory.position.lsn);
        let why = match &self.slot {
            None => format!("the slot `{slot}` is gone: it was dropped, or this is another server or database"),
            Some(own) if own.is_lost => {
                format!("the server has given up the slot `{slot}`, as it does beyond `max_slot_wal_keep_size`")
            }
            Some(Slot { confirmed: Some(confirmed), .. }) if *confirmed > committed => format!(
                "the slot `{slot}` is at {}, past the committed {}: another reader has advanced it, or the journal is an older copy",
                spell(*confirmed),
                spell(committed)
            ),
            Some(_) if self.inserted < committed => {
                format!("the server's log ends before the committed {}, as after a restore", spell(committed))
            }
            Some(_) if self.publication.is_none() || memory.publication != names.publication => {
                format!("the publication `{}` is gone, or no longer the job's", memory.publication)
            }
            Some(_) => return Ok(()),
        };
        Err(Error::refused(format!("{why}\n  the changes since the last commit cannot be read")).with_help(RELOAD))
    }

    fn publishing(&self, names: &Names, tables: &[&PostgresTable]) -> String {
        let (name, tables) = (
            Dialect::Postgres.quote(&names.publication),
            Vec::from_iter(tables.iter().map(|table| table.relation())).join(", "),
        );
        match self.publication {
            Some(_) => format!("ALTER PUBLICATION {name} ADD TABLE {tables}"),
            None => format!("CREATE PUBLICATION {name} FOR TABLE {tables} WITH (publish_via_partition_root = true)"),
        }
    }

    /// Adds tables to the publication of a slot that is in use.
    pub(super) async fn publish(
        &self,
        session: &mut Session<'_>,
        names: &Names,
        tables: &[&PostgresTable],
    ) -> Result<()> {
        for &table in tables {
            // What an open transaction has written to it would be in neither the log nor the snapshot. Writers queue behind
            // this lock, so it is not waited for long.
            let lock = format!("SET LOCAL lock_timeout = '1s'; LOCK TABLE {} IN SHARE MODE", table.relation());
            let added = session.commit(&format!("{lock}; {}", self.publishing(names, &[table]))).await;
            added.map_err(|error| {
                Error::new(error.kind(), format!("cannot add table {} to the publication", table.quoted)).because(error)
            })?;
        }
        Ok(())
    }

    /// Makes the publication and the slot. It gives a place in the log before which any later snapshot shows every transaction,
    /// and after which the slot has them all.
    pub(super) async fn start(
        &self,
        session: &mut Session<'_>,
        names: &Names,
        unpublished: &[&PostgresTable],
    ) -> Result<u64> {
        let waiting = |error: Error| {
            match error.kind() {
            ErrorKind::Transient => error.with_help("the first snapshot waits for the transactions that have written; end the long ones, or raise `lock_timeout`"),
            _ => error,
        }
        };
        if self.slot.as_ref().is_some_and(|slot| slot.confirmed.is_none() && !slot.is_lost) {
            return Err(waiting(Error::transient(format!(
                "an earlier run's session is still making the replication slot `{}`",
                names.slot
            ))));
        }
        if !unpublished.is_empty() {
            session.commit(&self.publishing(names, unpublished)).await?;
            self.outlast_transactions(session).await.map_err(waiting)?;
        }
        if self.slot.as_ref().is_some_and(|slot| slot.is_lost) {
            session.commit(&names.call("pg_drop_replication_slot", "")).await?;
        }
        if self.slot.as_ref().is_none_or(|slot| slot.is_lost) {
            session.commit(&names.call("pg_create_logical_replication_slot", ", 'pgoutput'")).await.map_err(waiting)?;
            fail_point("log.slot_created");
        }
        self.outlast_transactions(session).await.map_err(waiting)
    }

    /// Gives the log's end, once every transaction that had written by then has ended.
    async fn outlast_transactions(&self, session: &mut Session<'_>) -> Result<u64> {
        let [end, own] =
            session.rows("SELECT pg_current_wal_insert_lsn() - '0/0', txid_current()").await?.pop().unwrap_or_default();
        let (started, ended) = (Instant::now(), format!("SELECT txid_snapshot_xmin(txid_current_snapshot()) > {own}"));
        while session.texts(&ended, 0).await? != ["t"] {
            if started.elapsed() > Duration::from_millis(self.lock_wait_ms) {
                return Err(Error::transient(format!(
                    "a transaction has been open for over {} s",
                    self.lock_wait_ms / 1000
                )));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        end.parse().map_err(|_| Error::data("the server did not give the end of its log"))
    }

    /// Only what is flushed can be decoded, or outlasts a crash. A commit that waits for its flush has all before it flushed.
    pub(super) async fn flush(&self, url: &DatabaseUrl, idle: &IdleConnections) -> Result<()> {
        if self.flushed >= self.inserted {
            return Ok(());
        }
        let catalog = Selection::of_catalog();
        let mut session = Session::open(url, &catalog, idle).await?;
        session
            .commit("SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'fanfold', '')")
            .await?;
        session.finish(Some(idle)).await;
        Ok(())
    }
}

/// The statement that lets the server drop the log before a committed position.
pub(super) fn advancing(slot: &str, lsn: u64) -> String {
    format!(
        "SELECT pg_catalog.pg_replication_slot_advance(slot_name, '{lsn}') FROM pg_catalog.pg_replication_slots
         WHERE slot_name = {} AND confirmed_flush_lsn < '{lsn}'",
        text_literal(slot, Dialect::Postgres),
        lsn = spell(lsn)
    )
}

/// Publishing a table with no replica identity would make the application's own updates and deletes fail.
fn faults_of(table: &PostgresTable) -> Vec<Error> {
    let key = logged_key(table);
    let of_leaf = |leaf: &Leaf| {
        let (name, has_default) = (&leaf.quoted, table.has_primary_key && !key.is_empty());
        let is_by_key =
            leaf.identity_columns.len() == key.len() && key.iter().all(|column| leaf.identity_columns.contains(column));
        let (why, statement) = match leaf.identity {
            _ if !leaf.is_logged => ("is not in the log", format!("ALTER TABLE {name} SET LOGGED")),
            'f' => return None,
            'd' if has_default => return None,
            'i' if is_by_key && !key.is_empty() => return None,
            _ if has_default => (
                "has a replica identity that is not its primary key",
                format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT"),
            ),
            _ => (
                "has no primary key that the log can name its rows by, and no replica identity",
                format!("ALTER TABLE {name} REPLICA IDENTITY FULL"),
            ),
        };
        Some(
            Error::refused(format!("table {name} {why}"))
                .with_help(format!("run `{statement};`, or `exclude` the table"))
                .with_setting("tables"),
        )
    };
    table.leaves.iter().filter_map(of_leaf).chain(table.denial()).collect()
}
