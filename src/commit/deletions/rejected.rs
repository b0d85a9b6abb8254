//! Refuses to delete rows for a delivery that was mostly rejected, in the ways that no one vertex's `max_rejected` sees:
//! over several vertices, in an epoch too small for a percentage, or in one file among others that are read again.

use super::{PreparedRun, describe_loss};
use crate::dag::{Feed, PortKind, RejectLimit};
use crate::names::printable;
use crate::runtime::{DEFAULT_PERCENT, RejectShare, default_limit_help, show_samples};
use crate::{Error, Result};

/// The vertices on one way to an output that rejected rows, in order, with how many.
type RejectsOnPath = Vec<(usize, RejectShare)>;

impl PreparedRun<'_> {
    pub(super) fn check_no_rejected_delivery(&self) -> Result<()> {
        for (feed, member, rows) in self.deleting() {
            let files = self.redeliveries_to(feed).flat_map(|again| &again.files).map(|file| Some(file.as_str()));
            for file in files.chain([None]) {
                if let Some((losses, limit)) = self.excess_losses(feed, file) {
                    return Err(self.refusal(&losses, limit, file, &describe_loss(&member.name, rows)));
                }
            }
        }
        Ok(())
    }

    /// The losses of one file, or of the whole run, that pass a limit; with that limit, unless it is the default.
    fn excess_losses(&self, feed: &Feed, file: Option<&str>) -> Option<(RejectsOnPath, Option<RejectLimit>)> {
        let feeding = self.dag.passing_rows_to(feed);
        // By node, the way to it that loses the largest share.
        let mut worst: Vec<RejectsOnPath> = Vec::new();
        for (index, node) in self.dag.nodes.iter().enumerate() {
            let inputs = node.inputs.iter().filter(|link| self.dag.port(link.from).kind != PortKind::Rejected);
            let ways = inputs.map(|link| &worst[link.from.node]);
            let mut losses = ways.min_by(|a, b| kept(a).total_cmp(&kept(b))).cloned().unwrap_or_default();
            let share = match file {
                Some(file) => self.rejects.of_file(&node.name, file),
                None => RejectShare::of(&node.name, &self.commit.counters),
            };
            if feeding[index] && !node.is_combiner && share.rejected > 0 {
                match node.max_rejected {
                    None => losses.push((index, share)),
                    // A lower limit is meant for many rows, of which these may be few.
                    Some(limit @ RejectLimit::Percent(most))
                        if RejectLimit::Percent(most.max(DEFAULT_PERCENT)).is_passed(share.rejected, share.judged) =>
                    {
                        return Some((vec![(index, share)], Some(limit)));
                    }
                    Some(_) => {}
                }
            }
            // The margin keeps a share that is exactly at the limit from failing on a rounding error.
            if (1.0 - kept(&losses)) * 100.0 > DEFAULT_PERCENT * (1.0 + 1e-12) {
                return Some((losses, None));
            }
            worst.push(losses);
        }
        None
    }

    fn refusal(&self, losses: &RejectsOnPath, limit: Option<RejectLimit>, file: Option<&str>, loss: &str) -> Error {
        let name = |node: usize| self.dag.nodes[node].name.as_str();
        let of_file = file.map(|file| format!(" of {}", printable(file))).unwrap_or_default();
        let steps = losses.iter().enumerate().map(|(step, &(node, RejectShare { rejected, judged }))| match step {
            0 => format!("it rejected {rejected} of {judged} rows{of_file}"),
            _ => format!("then `{}` rejected {rejected} of {judged}", name(node)),
        });
        let steps = Vec::from_iter(steps).join(", ");
        let samples = show_samples(losses.iter().flat_map(|&(node, _)| match file {
            Some(file) => self.rejects.samples_of_file(name(node), file),
            None => self.rejects.samples(name(node)),
        }));
        let error = match limit {
            Some(limit) => {
                Error::data(format!("{steps}, max_rejected is {limit}, and the run would delete {loss}{samples}"))
                    .with_help("fix the input, or raise `max_rejected`")
            }
            None => {
                let in_all = if losses.len() > 1 { " in all" } else { "" };
                let why = format!("by default, since the run would delete {loss}");
                Error::data(format!("{steps}, and max_rejected is {DEFAULT_PERCENT}%{in_all} {why}{samples}"))
                    .with_help(default_limit_help(losses.iter().map(|&(node, _)| name(node))))
            }
        };
        losses.first().into_iter().fold(error, |error, &(node, _)| error.at(self.dag.nodes[node].place()))
    }
}

/// The share of the rows that gets past them all.
fn kept(losses: &RejectsOnPath) -> f64 {
    losses.iter().map(|(_, share)| 1.0 - (share.rejected as f64 / share.judged as f64).min(1.0)).product()
}
