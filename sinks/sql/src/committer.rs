//! Takes a database's outputs through the commit.

use std::path::Path;

use async_trait::async_trait;
use fanfold::output::{JobContext, OutputCommitter, Plan, Receipt};
use fanfold::{Error, ErrorKind, Result, fail_point};
use fanfold_database::{Dialect, SqliteAccess};

use crate::engine::{Limits, sqlite, unpublished};
use crate::group::{LoadPlan, Member, acts_as};
use crate::judge::explain_refusal;
use crate::keep_alive::KeptAlive;
use crate::ledger::Progress;
use crate::load::{Loaded, can_load_in_parts, insert_only, load};
use crate::session::Session;
use crate::staging::files_of;
use crate::target::Target;
use crate::writer::stage_replaced;
use crate::{SqlOutput, engine, ledger, sequences};
use fanfold_staging::check_present;

pub(crate) struct SqlCommitter {
    /// Gives the credentials, and nothing else: all the rest is as the run recorded it.
    output: SqlOutput,
    /// Random, and in the names of its sessions.
    id: u32,
    loaded: Option<KeptAlive>,
    /// The SQLite file that the transaction has open.
    file: Option<sqlite::FileId>,
    /// The room on its disk that the COMMIT will need.
    reserved: Option<sqlite::Reservation>,
    /// Their rows are in the open transaction, ahead of `prepare_job`.
    preloaded: Vec<Receipt>,
    /// Set once the table turns out not to suit preloading.
    is_loaded_whole: bool,
}

#[async_trait]
impl OutputCommitter for SqlCommitter {
    async fn setup_job(&mut self, job: &JobContext) -> Result<()> {
        let is_first = job.group().first().is_some_and(|first| first.name() == job.output());
        if !is_first && job.destination().details::<Target>()?.cascades_into.is_empty() {
            return Ok(());
        }
        let members = Member::all(job, LoadPlan::default())?;
        let Some(own) = members.iter().find(|member| member.name == job.output()) else { return Ok(()) };
        own.check_cascades(&own.target.cascades_into, &members)?;
        if is_first { self.check_privileges_of_others(job, &members).await } else { Ok(()) }
    }

    async fn preload(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<()> {
        if self.is_loaded_whole {
            return Ok(());
        }
        let (mut session, is_new) = self.resume_or_begin(job).await?;
        let members = Member::all(job, LoadPlan::of(receipts)?)?;
        let loading = async {
            self.is_loaded_whole = is_new && !can_load_in_parts(&mut session, &members[0]).await?;
            if self.is_loaded_whole { Ok(()) } else { insert_only(&mut session, job, &members[0]).await }
        };
        let result = loading.await;
        if result.is_err() || self.is_loaded_whole {
            session.close().await;
            let Err(error) = result else { return Ok(()) };
            return Err(explain_refusal(
                error,
                &self.output,
                job,
                &[&self.preloaded, receipts].concat(),
                self.preloaded.len(),
            )
            .await);
        }
        self.preloaded.extend_from_slice(receipts);
        self.loaded = Some(KeptAlive::new(session, &Limits::of(job)));
        Ok(())
    }

    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let (replaced, later_wins) = (stage_replaced(job).await?, job.run().is_incremental());
        let (mut session, _) = self.resume_or_begin(job).await?;
        let preloaded = std::mem::take(&mut self.preloaded);
        let left = Vec::from_iter(
            receipts
                .iter()
                .filter(|receipt| preloaded.iter().all(|other| other.attempt_id() != receipt.attempt_id()))
                .cloned(),
        );
        let loading = async {
            let members =
                Member::all(job, LoadPlan { replaced: replaced.clone(), later_wins, ..LoadPlan::of(&left)? })?;
            let counts = load(&mut session, job, &members, &members.iter().collect::<Vec<_>>()).await?;
            if session.dialect() == Dialect::Sqlite {
                self.reserved = Some(sqlite::reserve(&mut session, Path::new(&members[0].target.database)).await?);
            }
            // A recovery would load these again.
            let loaded = Member::all(job, LoadPlan::of(&preloaded)?)?;
            check_present(&loaded[0].scratch, &files_of(&loaded[0].staged)).await.map(|()| counts)
        };
        let Loaded { deleted, unchanged } = match loading.await {
            Ok(counts) => counts,
            Err(error) => {
                session.close().await;
                return Err(explain_refusal(
                    error,
                    &self.output,
                    job,
                    &[&preloaded[..], &left].concat(),
                    preloaded.len(),
                )
                .await);
            }
        };
        self.loaded = Some(KeptAlive::new(session, &Limits::of(job)));
        let plan = Plan::new(&LoadPlan { replaced, later_wins, ..LoadPlan::of(receipts)? })?;
        let plan = unchanged.into_iter().fold(plan, |plan, (output, rows)| plan.leaving_unchanged(&output, rows));
        Ok(deleted.into_iter().fold(plan, |plan, (output, deleted)| plan.deleting(&output, deleted)))
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let members = Member::all(job, plan.decode()?)?;
        if let Some(session) = self.take_session().await {
            match self.commit(session, job, &members).await {
                Ok(()) => return Ok(()),
                Err(busy) if self.loaded.is_some() => return Err(busy),
                Err(error) => {
                    tracing::debug!(error = error.message().lines().next(), "asking the ledger about a COMMIT")
                }
            }
        }
        self.reserved = None;
        let mut session = self.connect_to_load(job, &members).await?;
        match load_again(&mut session, job, &members, self.id).await {
            Ok(true) => self.commit(session, job, &members).await,
            result => {
                session.close().await;
                result.map(drop)
            }
        }
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        self.release().await;
        let target: Target = job.destination().details()?;
        if target.dialect == Dialect::Sqlite {
            sqlite::clear_stale_journal(Path::new(&target.database)).await;
        }
        self.drop_unpublished(job, &target, false).await
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        self.drop_unpublished(job, &job.destination().details()?, true).await
    }
}

impl SqlCommitter {
    pub(crate) fn new(output: SqlOutput) -> Self {
        Self {
            output,
            id: fastrand::u32(..),
            loaded: None,
            file: None,
            reserved: None,
            preloaded: Vec::new(),
            is_loaded_whole: false,
        }
    }

    /// The transaction that holds the preloaded rows, or else a new one, and whether it is new.
    async fn resume_or_begin(&mut self, job: &JobContext) -> Result<(Session, bool)> {
        if !self.preloaded.is_empty()
            && let Some(session) = self.take_session().await
        {
            return Ok((session, false));
        }
        self.preloaded.clear();
        self.release().await;
        let members = Member::all(job, LoadPlan::default())?;
        let mut session = self.connect_to_load(job, &members).await?;
        let refusal = match begin(&mut session, job, &members, self.id).await {
            Ok(Progress::NotLoaded) => return Ok((session, true)),
            Ok(_) => ledger::journal_is_behind(&session, job),
            Err(error) => error,
        };
        session.close().await;
        Err(refusal)
    }

    async fn take_session(&mut self) -> Option<Session> {
        self.loaded.take()?.take().await
    }

    async fn release(&mut self) {
        self.reserved = None;
        if let Some(session) = self.take_session().await {
            session.close().await;
            fail_point("sql.rolled_back");
        }
    }

    /// The first member's connection loads every table, so its user needs the others' privileges too.
    async fn check_privileges_of_others(&self, job: &JobContext, members: &[Member]) -> Result<()> {
        let first = &members[0];
        for other in members.iter().filter(|other| other.target.user != first.target.user) {
            let mut session = self.connect(job, &first.target).await?;
            let target = Target { ledger: first.target.ledger.clone(), ..other.target.clone() };
            let mut checked = Ok(());
            for mode in acts_as(other.mode, &target) {
                checked =
                    checked.and(engine::catalog(target.dialect).check_privileges(&mut session, &target, mode).await);
            }
            session.close().await;
            let help = format!("outputs to one database share a transaction, as the user of output `{}`", first.name);
            checked.map_err(|error| error.with_help(help).at(other.place()))?;
        }
        Ok(())
    }

    async fn connect_to_load(&mut self, job: &JobContext, members: &[Member]) -> Result<Session> {
        let target = &members[0].target;
        if target.dialect != Dialect::Sqlite {
            return self.connect(job, target).await;
        }
        if let Some(inspecting) = self.output.warm.take_any(job.run().job()).await {
            inspecting.close().await;
        }
        let path = Path::new(&target.database);
        let session = sqlite::open(path, members.iter().all(|member| !member.target.existed)).await?;
        self.file = sqlite::FileId::of(path);
        Ok(session)
    }

    /// Connects to the server that the job names today, which must hold the database that the run recorded.
    async fn connect(&self, job: &JobContext, target: &Target) -> Result<Session> {
        let url = self.output.url()?;
        let other_database = || {
            Error::refused(format!("{url} is not the database that this run began with, at {}", target.address))
                .with_help("set the output's `url` to that database")
                .with_setting("url")
        };
        if url.dialect() != target.dialect {
            return Err(other_database());
        }
        if let Some(session) = self.output.warm.take(job.run().job(), target).await {
            return Ok(session);
        }
        let mut session = Session::open(&url, SqliteAccess::Write).await?;
        if engine::catalog(target.dialect).identify(&mut session).await?.database == target.database {
            return Ok(session);
        }
        // After a failover or an upgrade the server has a new identity, but the same address and this journal's past.
        let past = ledger::rows_of_journal(&mut session, &target.ledger, job.run().journal_id()).await;
        if url.to_string() == target.address && past.is_ok_and(|rows| !rows.is_empty()) {
            return Ok(session);
        }
        session.close().await;
        Err(other_database())
    }

    /// Keeps the transaction for the next try if SQLite is only waiting for its readers.
    async fn commit(&mut self, mut session: Session, job: &JobContext, members: &[Member]) -> Result<()> {
        let (target, limits) = (&members[0].target, Limits::of(job));
        let committing = async {
            sequences::advance_all(&mut session, members).await?;
            session.on_failure(format!("cannot commit to {}", target.address));
            self.reserved = None;
            engine::loader(target.dialect).commit(&mut session).await
        };
        let mut result = committing.await;
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy) {
            self.loaded = Some(KeptAlive::new(session, &limits));
            return Err(Error::transient(format!("cannot commit to {}: a reader has it locked", target.address)));
        }
        if result.is_ok() {
            fail_point("sql.committed");
            result = match target.dialect {
                Dialect::MySql => unpublished::publish(&mut session, job, members).await,
                Dialect::Sqlite if sqlite::FileId::of(Path::new(&target.database)) != self.file => {
                    Err(Error::transient(format!("{} was moved or removed while it was being loaded", target.database)))
                }
                _ => Ok(()),
            };
        }
        if result.is_ok() && job.run().is_epoch() {
            self.output.warm.keep(job.run().job(), session).await;
        } else {
            session.close().await;
        }
        result
    }

    /// Connects only if a note says that there may be a table to drop.
    async fn drop_unpublished(&self, job: &JobContext, target: &Target, of_earlier_runs: bool) -> Result<()> {
        if target.dialect != Dialect::MySql {
            return Ok(());
        }
        let noted = unpublished::noted(job, target, of_earlier_runs).await?;
        if noted.is_empty() {
            return Ok(());
        }
        let mut session = self.connect(job, target).await?;
        let result = unpublished::drop_all(&mut session, job, target, noted).await;
        session.close().await;
        result
    }
}

async fn begin(session: &mut Session, job: &JobContext, members: &[Member], id: u32) -> Result<Progress> {
    session.on_failure(format!("cannot start loading {}", members[0].target.address));
    engine::loader(session.dialect()).begin(session, job, members, id).await?;
    let progress = ledger::claim(session, job, members).await?;
    fail_point("sql.claimed");
    Ok(progress)
}

/// Loads whatever of the run the database lacks, and says whether there is anything to commit.
async fn load_again(session: &mut Session, job: &JobContext, members: &[Member], id: u32) -> Result<bool> {
    let missing = match begin(session, job, members, id).await? {
        Progress::NotLoaded => members.iter().collect(),
        Progress::Loaded if session.dialect() == Dialect::MySql => {
            let stranded = unpublished::unload_stranded(session, job, members).await?;
            // The job that took a table's name has cleared this one's mark on it.
            ledger::advance(session, job, &members[0].target.ledger, &stranded, Vec::new()).await?;
            stranded
        }
        Progress::Loaded | Progress::Superseded => return Ok(false),
    };
    load(session, job, members, &missing).await.map(|_| true)
}
