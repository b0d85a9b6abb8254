//! A model sink that stages files beside a folder, and publishes by renaming them one at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::faults::Step;
use super::process::Process;
use super::staging::FOLDER;
use super::world::{Row, World};
use crate::output::{JobContext, Mode, OutputCommitter, Plan, Receipt, TaskContext};
use crate::{Error, Result};

/// The run's sequence number and the attempt's id.
type Name = (u64, String);

#[derive(Default)]
pub(super) struct Folder {
    pub(super) staged: BTreeMap<Name, Row>,
    pub(super) visible: BTreeMap<Name, Row>,
}

pub(super) async fn stage(process: &Process, task: &TaskContext, row: Row) -> Result<()> {
    let name = (task.job().run().sequence(), task.attempt_id().to_owned());
    let write = move |world: &mut World| {
        world.folder.staged.insert(name, row);
        Ok(())
    };
    process.call(Step::Stage, task.attempt_id(), write).await
}

pub(super) struct FileCommitter(pub(super) Arc<Process>);

impl FileCommitter {
    async fn unstage(&self, chosen: impl Fn(&Name) -> bool + Send + 'static) -> Result<()> {
        let delete = move |world: &mut World| {
            world.folder.staged.retain(|name, _| !chosen(name));
            Ok(())
        };
        self.0.call(Step::Unstage, FOLDER, delete).await
    }
}

#[async_trait]
impl OutputCommitter for FileCommitter {
    async fn setup_job(&mut self, job: &JobContext) -> Result<()> {
        self.0.world().truth.run_set_up(job.run().sequence(), self.0.id);
        Ok(())
    }

    async fn abort_task(&mut self, task: &TaskContext) -> Result<()> {
        let own = (task.job().run().sequence(), task.attempt_id().to_owned());
        self.unstage(move |name| *name == own).await
    }

    /// The plan is the files to publish, and those to delete after that.
    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let (sequence, replaces) = (job.run().sequence(), job.mode() == Mode::Replace);
        let new: Vec<Name> = receipts.iter().map(|receipt| (sequence, receipt.attempt_id().to_owned())).collect();
        let look = move |world: &mut World| {
            let Folder { staged, visible } = &world.folder;
            if !new.iter().all(|name| staged.contains_key(name)) {
                return Err(Error::refused("a staged file is gone"));
            }
            without!(OneReceiptPerTask, let new = staged.keys().filter(|name| name.0 == sequence).cloned().collect());
            Plan::new(&(new, Vec::from_iter(visible.keys().filter(|_| replaces))))
        };
        self.0.call(Step::Prepare, FOLDER, look).await
    }

    async fn commit_job(&mut self, _: &JobContext, plan: &Plan) -> Result<()> {
        let (new, old): (Vec<Name>, Vec<Name>) = plan.decode()?;
        for name in new {
            self.0.call(Step::Publish, "rename", |world| rename(world, name)).await?;
        }
        for name in old {
            self.0.call(Step::Publish, "delete", move |world| Ok(world.folder.visible.remove(&name))).await?;
        }
        Ok(())
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        let sequence = job.run().sequence();
        self.unstage(move |name| name.0 == sequence).await
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        let sequence = job.run().sequence();
        self.unstage(move |name| name.0 <= sequence).await
    }
}

fn rename(world: &mut World, name: Name) -> Result<()> {
    if let Some(row) = world.folder.staged.remove(&name) {
        world.truth.row_shown(FOLDER, row);
        world.folder.visible.insert(name, row);
    } else if !world.folder.visible.contains_key(&name) {
        return Err(Error::refused("a staged file is gone"));
    }
    Ok(())
}
