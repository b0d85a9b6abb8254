//! One seed's story: a scheduler starts the job again and again, things go wrong, and at last all is calm.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::faults::Trap;
use super::staging::FOLDER;
use super::story::{Batch, Launch, Played, Setup, end, let_leases_lapse, start, tell};
use super::world::Shared;
use crate::host::lock;
use crate::output::Mode;

pub(super) fn play(seed: u64, is_traced: bool) -> Played {
    tell(seed, is_traced, random_story)
}

async fn random_story(world: &Shared) {
    let mut rng = lock(world).rng.fork();
    let setup = Setup::random(&mut rng);
    lock(world).note(format_args!("{setup:?}"));

    let mut is_racing = false;
    for _ in 0..rng.usize(2..8) {
        // Those that follow a stalled driver mostly go well, so that it wakes to find its run finished and pruned.
        let counts = if lock(world).stalled.is_empty() { [0, 1, 1, 2, 2, 3] } else { [0, 0, 0, 1, 1, 2] };
        let traps = (0..rng.choice(counts).unwrap()).map(|_| Trap::random(&mut rng)).collect();
        let has_rival = rng.u8(..12) == 0;
        let process = start(world, &setup, Launch::random(&mut rng, &setup), traps, is_racing || has_rival);
        is_racing = has_rival;
        if has_rival {
            sleep(Duration::from_millis(rng.u64(..3).pow(9))).await;
        } else {
            process.gave_way.cancelled().await;
            // Most processes come when any lease has long lapsed; a few have to watch it.
            if rng.u8(..12) != 0 {
                let_leases_lapse().await;
            }
        }
    }

    let last = Launch { only_recovers: rng.bool(), is_dry: false, ..Launch::random(&mut rng, &setup) };
    end(world, &setup, last).await;
}

impl Setup {
    fn random(rng: &mut Rng) -> Self {
        let names = &[FOLDER, "parents", "children"][..rng.choice([1, 2, 2, 3]).unwrap()];
        let outputs = names.iter().map(|&name| (name, if rng.u8(..3) == 0 { Mode::Replace } else { Mode::Append }));
        Self { outputs: outputs.collect(), kept_runs: rng.choice([1, 1, 1, 2]).unwrap() }
    }
}

impl Launch {
    fn random(rng: &mut Rng, setup: &Setup) -> Self {
        // A job that only replaces reads its files again, by design.
        let appends = setup.outputs.iter().any(|(_, mode)| *mode == Mode::Append);
        let batch = match rng.u8(..4) {
            0 => Batch::Unnamed,
            1 if appends => Batch::File(rng.u8(..2)),
            _ => Batch::Key(rng.u8(..4)),
        };
        let tasks = rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 2, 2]).unwrap();
        Self { only_recovers: rng.u8(..8) == 0, batch, tasks, is_forced: rng.u8(..12) == 0, is_dry: rng.u8(..12) == 0 }
    }
}
