//! What can go wrong, and where a process is set to meet it.

use fastrand::Rng;

/// The kinds of call. Faults aim at a kind, since at random they would seldom hit the few calls that matter most.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    Lease,
    Read,
    Begin,
    Stage,
    State,
    Prepare,
    Outcome,
    Publish,
    Mark,
    Unstage,
    Floor,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Crash,
    /// The whole process freezes, its lease's keeper included, while others go on.
    Stall,
    /// A transient error.
    Error,
    /// An error that no retry follows.
    Refusal,
    /// Every call of the process fails for a while, perhaps longer than its retries.
    Outage,
    /// Every call of the process fails from now on.
    Partition,
    /// The user asks the process to stop.
    Stop,
}

/// Whether the call takes effect before the fault or after it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Before,
    /// So never, after a crash or an error.
    After,
    /// The request is held up in the network.
    Late,
}

#[derive(Debug)]
pub(super) struct Trap {
    /// Any step, if missing.
    step: Option<Step>,
    /// How many such calls pass first.
    skips: u32,
    fault: Fault,
    effect: Effect,
}

impl Trap {
    pub(super) fn random(rng: &mut Rng) -> Self {
        use Fault::*;
        use Step::*;
        let aims = [
            (None, 80),
            (None, 80),
            (Some(Lease), 12),
            (Some(Read), 30),
            (Some(Begin), 1),
            (Some(Stage), 8),
            (Some(Stage), 8),
            (Some(State), 2),
            (Some(Prepare), 3),
            (Some(Outcome), 1),
            (Some(Outcome), 1),
            (Some(Outcome), 1),
            (Some(Publish), 4),
            (Some(Publish), 4),
            (Some(Mark), 2),
            (Some(Unstage), 5),
            (Some(Floor), 1),
            (Some(Delete), 5),
        ];
        let (step, calls) = rng.choice(aims).unwrap();
        let fault =
            rng.choice([Crash, Crash, Stall, Stall, Stall, Stall, Error, Refusal, Outage, Outage, Stop]).unwrap();
        let effect = rng.choice([Effect::Before, Effect::Before, Effect::After, Effect::After, Effect::Late]).unwrap();
        let effect = if effect == Effect::Late && matches!(fault, Stall | Stop) { Effect::After } else { effect };
        Self { step, skips: rng.u32(..calls), fault, effect }
    }

    /// Springs at the first such call.
    pub(super) fn at(step: Step, fault: Fault, effect: Effect) -> Self {
        Self { step: Some(step), skips: 0, fault, effect }
    }

    /// Springs after this many calls of any kind.
    pub(super) fn after(skips: u32, fault: Fault, effect: Effect) -> Self {
        Self { step: None, skips, fault, effect }
    }
}

/// Counts a call against the traps, and takes the first that springs.
pub(super) fn spring(traps: &mut Vec<Trap>, step: Step) -> Option<(Fault, Effect)> {
    let aims_here = |trap: &Trap| trap.step.is_none_or(|aim| aim == step);
    let sprung = traps.iter().position(|trap| aims_here(trap) && trap.skips == 0).map(|index| traps.remove(index));
    traps.iter_mut().filter(|trap| aims_here(trap)).for_each(|trap| trap.skips = trap.skips.saturating_sub(1));
    sprung.map(|trap| (trap.fault, trap.effect))
}
