//! The journal's store: objects in memory, as one process reaches them.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;

use super::faults::Step;
use super::process::Process;
use super::world::World;
use crate::Result;
use crate::store::{Backend, ObjectInfo, ObjectWriter, Put, Store};

pub(super) const JOB: &str = "job";

pub(super) fn store_of(process: &Arc<Process>) -> Store {
    Store::on(Arc::new(Objects(process.clone())))
}

/// The keys in a folder, which ends in `/`.
pub(super) fn keys_in<'a>(world: &'a World, folder: &'a str) -> impl Iterator<Item = &'a String> {
    world.objects.range(folder.to_owned()..).map(|(key, _)| key).take_while(move |key| key.starts_with(folder))
}

struct Objects(Arc<Process>);

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
    Delete,
}

impl Objects {
    async fn call<T>(
        &self,
        access: Access,
        key: &str,
        effect: impl FnOnce(&mut World, String) -> T + Send + 'static,
    ) -> Result<T> {
        let owned = key.to_owned();
        self.0.call(step_of(access, key), key, move |world| Ok(effect(world, owned))).await
    }
}

fn step_of(access: Access, key: &str) -> Step {
    let path = &key[JOB.len() + 1..];
    match access {
        _ if path.starts_with("lease/") => Step::Lease,
        Access::Write if path.starts_with("staging/") => Step::Stage,
        Access::Delete if path.starts_with("staging/") => Step::Unstage,
        Access::Read | Access::Write if path.starts_with("state/") => Step::State,
        Access::Read => Step::Read,
        Access::Delete => Step::Delete,
        Access::Write if path.ends_with(".begin.json") => Step::Begin,
        Access::Write if path.ends_with(".outcome.json") => Step::Outcome,
        Access::Write if path.ends_with(".floor.json") => Step::Floor,
        Access::Write => Step::Mark,
    }
}

#[async_trait]
impl Backend for Objects {
    fn location(&self, key: &str) -> String {
        key.to_owned()
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.call(Access::Read, key, |world, key| world.objects.get(&key).cloned()).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let describe = |key: &String| ObjectInfo {
            key: key.clone(),
            size: 0,
            modified: SystemTime::UNIX_EPOCH,
            stamp: String::new(),
        };
        self.call(Access::Read, folder, move |world, folder| keys_in(world, &folder).map(describe).collect()).await
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        self.call(Access::Read, folder, |world, folder| {
            let inner = keys_in(world, &folder).filter_map(|key| key[folder.len()..].split_once('/'));
            let mut names: Vec<_> = inner.map(|(name, _)| name.to_owned()).collect();
            names.dedup();
            names
        })
        .await
    }

    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.call(Access::Write, key, |world, key| drop(world.objects.insert(key, bytes))).await
    }

    async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<Put> {
        let (writer, step) = (self.0.id, step_of(Access::Write, key));
        self.call(Access::Write, key, move |world, key| {
            without!(BeginIsWrittenOnce, world.objects.retain(|old, _| step != Step::Begin || *old != key));
            without!(OutcomeIsWrittenOnce, world.objects.retain(|old, _| step != Step::Outcome || *old != key));
            if world.objects.contains_key(&key) {
                return Put::AlreadyExists;
            }
            if step == Step::Outcome {
                let sequence = key.rsplit('/').next().unwrap().split('.').next().unwrap().parse().unwrap();
                let commits = str::from_utf8(&bytes).unwrap().contains(r#""outcome":"commit""#);
                world.truth.outcome_written(sequence, commits.then_some(writer));
            }
            world.objects.insert(key, bytes);
            Put::Created
        })
        .await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.call(Access::Delete, key, |world, key| drop(world.objects.remove(&key))).await
    }

    async fn delete_all(&self, folder: &str) -> Result<()> {
        self.call(Access::Delete, folder, |world, folder| world.objects.retain(|key, _| !key.starts_with(&folder)))
            .await
    }

    async fn get_range(&self, _: &str, _: &str, _: Range<u64>) -> Result<Bytes> {
        unreachable!("the commit reads whole objects")
    }

    async fn list_names(&self, _: &str, _: &str) -> Result<Vec<String>> {
        unreachable!("the commit lists whole folders")
    }

    async fn head(&self, _: &str) -> Result<Option<ObjectInfo>> {
        unreachable!("the commit reads whole objects")
    }

    async fn create(&self, _: &str) -> Result<Box<dyn ObjectWriter>> {
        unreachable!("the commit writes whole objects")
    }
}
