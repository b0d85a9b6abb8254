//! A process, and the one way in which it reaches the world.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::faults::{Effect, Fault, Step, Trap, spring};
use super::world::{Shared, World};
use crate::host::{Host, lock};
use crate::{Error, Result};

pub(super) const LEASE: Duration = Duration::from_secs(15);
const RETRY_FOR: Duration = Duration::from_millis(500);

pub(super) struct Process {
    pub(super) id: usize,
    pub(super) world: Shared,
    /// Whether it only runs a duplicate attempt.
    pub(super) is_worker: bool,
    pub(super) stop: CancellationToken,
    /// Cancelled at its first stall, and at its end.
    pub(super) gave_way: CancellationToken,
    killed: CancellationToken,
    /// Whether its calls take time, so that they fall between those of a rival.
    is_slow: bool,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    traps: Vec<Trap>,
    /// Cancelled when the stall ends.
    stall: Option<CancellationToken>,
    outage_ends: Option<Instant>,
    /// It cannot reach its lease, and so never learns that it has lost it.
    is_blind: bool,
}

impl Process {
    pub(super) fn driver(world: &Shared, id: usize, traps: Vec<Trap>, is_slow: bool) -> Arc<Self> {
        Arc::new(Self { is_slow, ..Self::new(world, id, traps) })
    }

    /// A process for a duplicate of one of this one's attempts. It starts late.
    pub(super) fn worker(&self) -> Arc<Self> {
        let traps = vec![Trap::after(0, Fault::Stall, Effect::After), Trap::random(&mut self.world().rng)];
        Arc::new(Self { is_worker: true, ..Self::new(&self.world, self.id, traps) })
    }

    fn new(world: &Shared, id: usize, traps: Vec<Trap>) -> Self {
        let (stop, gave_way, killed) = Default::default();
        let health = Mutex::new(Health { traps, ..Health::default() });
        Self { id, world: world.clone(), is_worker: false, stop, gave_way, killed, is_slow: false, health }
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    pub(super) fn host(&self) -> Host {
        let (world, started) = (self.world.clone(), self.world().started);
        // Some clocks are wrong by more than a lease.
        let offset = self.world().rng.choice([0, 100, 100, 100, 100, 200]).unwrap();
        let offset = Duration::from_secs(if self.world().is_scripted { 0 } else { offset });
        Host {
            random: Arc::new(move || lock(&world).rng.u64(..)),
            clock: Arc::new(move || SystemTime::UNIX_EPOCH + offset + started.elapsed()),
            task_threads: false,
            retry_for: RETRY_FOR,
        }
    }

    /// Runs `main` until it ends, or the process crashes.
    pub(super) fn start(self: &Arc<Self>, main: impl Future<Output = ()> + Send + 'static) {
        let (process, main) = (self.clone(), Box::pin(main));
        let task = tokio::spawn(async move {
            let _ends = process.gave_way.clone().drop_guard();
            process.killed.run_until_cancelled(main).await;
        });
        self.world().tasks.push(task);
    }

    /// Makes one call to a server, which may go wrong in any way.
    pub(super) async fn call<T>(
        &self,
        step: Step,
        about: &str,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.is_slow {
            let latency = self.world().rng.u64(..40);
            sleep(Duration::from_millis(latency)).await;
        } else if self.world().one_in(4) {
            tokio::task::yield_now().await;
        }
        self.wait_while_frozen().await;
        let Some((fault, timing)) = self.draw_fault(step, about) else { return effect(&mut self.world()) };
        let (mut result, mut unsent) = (None, None);
        match timing {
            Effect::Before => result = Some(effect(&mut self.world())),
            Effect::After => unsent = Some(effect),
            Effect::Late => {
                let (id, about) = (self.id, about.to_owned());
                self.world().put_off(move |world| {
                    world.note(format_args!("process {id}'s {step:?} {about} lands"));
                    drop(effect(world));
                });
            }
        }
        self.suffer(fault)?;
        self.wait_while_frozen().await;
        result.unwrap_or_else(|| unsent.unwrap()(&mut self.world()))
    }

    fn draw_fault(&self, step: Step, about: &str) -> Option<(Fault, Effect)> {
        let (mut world, mut health) = (self.world(), lock(&self.health));
        if step != Step::Lease {
            world.count_call();
        }
        let is_cut_off = health.outage_ends.is_some_and(|end| Instant::now() < end);
        let fault = if is_cut_off || (health.is_blind && step == Step::Lease) {
            Some((Fault::Error, Effect::After))
        } else {
            spring(&mut health.traps, step).filter(|_| !world.calm)
        };
        let name = if self.is_worker { "a worker of process" } else { "process" };
        match fault {
            Some((fault, effect)) => {
                world.note(format_args!("{name} {}: {step:?} {about}: {fault:?}, effect {effect:?}", self.id));
            }
            None => world.note(format_args!("{name} {}: {step:?} {about}", self.id)),
        }
        fault
    }

    fn suffer(&self, fault: Fault) -> Result<()> {
        let (mut world, mut health) = (self.world(), lock(&self.health));
        match fault {
            Fault::Crash => self.killed.cancel(),
            Fault::Stop => self.stop.cancel(),
            Fault::Stall => {
                let (over, driver) = (CancellationToken::new(), (!self.is_worker).then_some(self.id));
                health.stall = Some(over.clone());
                health.is_blind = world.rng.bool() || world.is_scripted;
                world.stalled.extend(driver);
                world.put_off(move |world| {
                    world.stalled.retain(|&id| Some(id) != driver);
                    over.cancel();
                });
                self.gave_way.cancel();
            }
            Fault::Error => return Err(Error::transient("the call failed")),
            Fault::Refusal => return Err(Error::refused("the call was refused")),
            Fault::Outage | Fault::Partition => {
                let length =
                    if fault == Fault::Outage { RETRY_FOR.mul_f64(world.rng.f64() * 8.0) } else { LEASE * 1000 };
                health.outage_ends = Some(Instant::now() + length);
                return Err(Error::transient("the network is down"));
            }
        }
        Ok(())
    }

    async fn wait_while_frozen(&self) {
        while let Some(stall) = self.stall() {
            stall.cancelled().await;
        }
        if self.killed.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    fn stall(&self) -> Option<CancellationToken> {
        lock(&self.health).stall.clone().filter(|stall| !stall.is_cancelled())
    }
}
