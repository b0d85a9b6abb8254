//! Row counts over many runs, and how fast they grow.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use fanfold::runtime::Counters;
use fanfold_jobfile::Outlet;

/// Rates are averages over this long.
const WINDOW: Duration = Duration::from_secs(10);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

pub(super) const REJECTED: &str = "rejected";

#[derive(Clone, Default)]
pub(super) struct Totals {
    pub(super) outlets: BTreeMap<Outlet, u64>,
    /// By vertex and reason.
    pub(super) reasons: BTreeMap<(String, String), u64>,
}

impl Totals {
    pub(super) fn add(&mut self, counters: &Counters) {
        for (vertex, counted) in counters.iter() {
            // A source's table is one of its ports.
            let Outlet { vertex, port: table } = Outlet::named(vertex);
            let through_ports: u64 = counted.group("ports").map(|(_, rows)| rows).sum();
            let main = (table, counted.get("rows").saturating_sub(through_ports));
            let named = counted.group("ports").chain([(REJECTED, counted.get(REJECTED))]);
            for (port, rows) in named.map(|(port, rows)| (Some(port.to_owned()), rows)).chain([main]) {
                *self.outlets.entry(Outlet { vertex: vertex.clone(), port }).or_default() += rows;
            }
            for (reason, rows) in counted.group("reasons") {
                *self.reasons.entry((vertex.clone(), reason.to_owned())).or_default() += rows;
            }
        }
    }

    pub(super) fn through(&self, outlet: &Outlet) -> u64 {
        match outlet.port.as_deref() {
            Some("*") => self.of_vertex(&outlet.vertex).0,
            _ => self.outlets.get(outlet).copied().unwrap_or(0),
        }
    }

    /// The rows that a vertex passed on, and those that it rejected.
    pub(super) fn of_vertex(&self, vertex: &str) -> (u64, u64) {
        let outlets = self.outlets.iter().filter(|(outlet, _)| outlet.vertex == vertex);
        outlets.fold((0, 0), |(passed, rejected), (outlet, rows)| match outlet.port.as_deref() {
            Some(REJECTED) => (passed, rejected + rows),
            _ => (passed + rows, rejected),
        })
    }
}

/// What the totals were just before their recent changes, oldest first.
#[derive(Default)]
pub(super) struct Rates(VecDeque<(Instant, Totals)>);

impl Rates {
    pub(super) fn before_change(&mut self, totals: &Totals, now: Instant) {
        self.0.retain(|(time, _)| now.duration_since(*time) < WINDOW);
        if self.0.back().is_none_or(|(time, _)| now.duration_since(*time) >= SAMPLE_EVERY) {
            self.0.push_back((now, totals.clone()));
        }
    }

    /// Rows per second. A count that has fallen, since a task is being tried again, has a rate of zero.
    pub(super) fn of(&self, outlet: &Outlet, rows: u64, started: Instant, now: Instant) -> f64 {
        let earliest = self.0.iter().find(|(time, _)| now.duration_since(*time) < WINDOW);
        let gained = earliest.map_or(0, |(_, before)| rows.saturating_sub(before.through(outlet)));
        gained as f64 / now.duration_since(started).clamp(SAMPLE_EVERY, WINDOW).as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_covers_the_last_ten_seconds_or_the_time_since_the_start() {
        let (start, outlet, mut rates) = (Instant::now(), Outlet::named("raw"), Rates::default());
        let at = |second| start + Duration::from_secs(second);
        let mut rows = 0;
        for second in 1..=30 {
            rates.before_change(&Totals { outlets: [(outlet.clone(), rows)].into(), ..Totals::default() }, at(second));
            rows += 100;
            assert_eq!(rates.of(&outlet, rows, start, at(second)), 100.0, "after {second} s");
        }
        assert_eq!([35, 40].map(|second| rates.of(&outlet, rows, start, at(second))), [50.0, 0.0]);
        assert_eq!(rates.0.len(), 10);
    }
}
