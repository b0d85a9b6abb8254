//! What a driver asks of the committed keyed state before a run.

use std::ops::Bound;
use std::time::SystemTime;

use crate::dag::Dag;
use crate::edge::Routing;
use crate::events::Observer;
use crate::keyed::Keyed;
use crate::keyed::layout::{self, EVENT_TIMER, FIRED_THROUGH, Header, PROCESSING_TIMER, TABLE_PREFIX};
use crate::output::{GroupMember, Mode};
use crate::table::{StateChanges, Table, Tables};
use crate::{Error, Place, Result};

/// Whether a run has timers to fire, even with no new input.
pub(crate) fn has_due_timers(tables: &Tables, now: SystemTime) -> bool {
    keyed_tables(tables).any(|(_, table)| {
        let first = |kind| table.with_prefix(&[kind]).next().and_then(|(name, _)| layout::read_time(&name[1..]).ok());
        let is_passed = |time| layout::committed_watermark(table).is_ok_and(|watermark| Some(time) < watermark);
        first(PROCESSING_TIMER).is_some_and(|time| time <= layout::since_1970(now))
            || first(EVENT_TIMER).is_some_and(is_passed)
    })
}

/// Refuses an incremental job that would misread the keyed state, leave some of it behind, or count rows in it twice.
pub(crate) fn check_keyed_state(dag: &Dag, tables: &Tables) -> Result<()> {
    for node in dag.nodes.iter().filter(|node| node.keyed.is_some()) {
        let mut by_key = node.inputs.iter().filter(|link| link.edge.routing != Routing::Broadcast);
        if let Some(link) = by_key.find(|link| dag.nodes[link.from.node].is_lookup) {
            return Err(Error::invalid(format!("`{}` is a lookup, so every run would add it to the state", link.name))
                .with_help("join it to the rows before this transform, or do not mark it as a `lookup`")
                .at(node.place()));
        }
    }
    Error::all(keyed_tables(tables).filter_map(|(vertex, table)| match keyed_vertex(dag, vertex) {
        Some(keyed) => check_header(keyed, table).err().map(|error| error.at(Place::Transform(vertex.to_owned()))),
        None => holds_keys(table).then(|| {
            Error::invalid(format!("the state holds the windows or keys of `{vertex}`, which the job no longer has"))
                .with_help("put that transform back under its name, or start over with `--reset-state`")
        }),
    }))
}

/// A full run reads everything, and so starts from no keyed state.
pub(crate) fn clear_keyed_state(
    (dag, members): (&Dag, &[GroupMember]),
    tables: &Tables,
    force: bool,
    observer: &Observer,
    changes: &mut StateChanges,
) -> Result<()> {
    if !force {
        check_nothing_discarded(tables, members)?;
    }
    for (vertex, table) in keyed_tables(tables) {
        if let Some(loss) = discarded(vertex, table)? {
            observer.warn(format!("this full run discards {loss}"));
        }
        let changes = changes.entry(layout::table_name(vertex)).or_default();
        changes.clear();
        // What earlier runs emitted may still be in the outputs, so a later incremental one must not emit it again.
        if keyed_vertex(dag, vertex).is_some_and(|keyed| check_header(keyed, table).is_ok())
            && let Some(watermark) = layout::committed_watermark(table)?
        {
            changes.put(vec![FIRED_THROUGH], layout::sortable(watermark.saturating_sub(1)).to_vec());
        }
    }
    Ok(())
}

/// Refuses a full run that appends while earlier runs' state is still open.
pub(crate) fn check_nothing_discarded(tables: &Tables, members: &[GroupMember]) -> Result<()> {
    let appends = members.iter().any(|output| output.mode == Mode::Append);
    for (vertex, table) in keyed_tables(tables).filter(|_| appends) {
        if let Some(loss) = discarded(vertex, table)? {
            return Err(Error::refused(format!("a full run would discard {loss}"))
                .with_help("run with `incremental` or `--follow` to continue from it, or give `--force`"));
        }
    }
    Ok(())
}

/// What a full run would discard of a vertex's state, in words.
fn discarded(vertex: &str, table: &Table) -> Result<Option<String>> {
    let is_open = holds_keys(table) && Header::of(table)?.is_some_and(|header| !header.plain);
    Ok(is_open.then(|| format!("the open windows or keyed state that earlier runs left in `{vertex}`")))
}

fn keyed_vertex<'a>(dag: &'a Dag, vertex: &str) -> Option<&'a Keyed> {
    dag.nodes.iter().filter(|node| node.name == vertex).find_map(|node| node.keyed.as_deref())
}

fn keyed_tables(tables: &Tables) -> impl Iterator<Item = (&str, &Table)> {
    tables.iter().filter_map(|(name, table)| Some((name.strip_prefix(TABLE_PREFIX)?, table)))
}

fn holds_keys(table: &Table) -> bool {
    table.range(Bound::Included(&[EVENT_TIMER]), Bound::Unbounded).next().is_some()
}

fn check_header(keyed: &Keyed, table: &Table) -> Result<()> {
    let header = Header::of(table)?.ok_or_else(layout::malformed)?;
    let parts = [
        ("key", header.key, keyed.describe_key()),
        ("event time", header.time.unwrap_or_default(), keyed.time.clone().unwrap_or_default()),
    ];
    let (part, detail) = match parts.into_iter().find(|(_, was, is)| was != is) {
        Some((part, was, is)) => (part, format!("was: {was}\n  now: {is}")),
        None if header.definition == keyed.definition => return Ok(()),
        None => ("definition", "for a window, that is its size, its slide and what it aggregates".to_owned()),
    };
    Err(Error::invalid(format!("its {part} has changed, and does not fit its state\n  {detail}"))
        .with_help("change it back, or start over with `--reset-state`"))
}
