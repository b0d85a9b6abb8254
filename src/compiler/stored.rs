//! What a compiler keeps in the state's tables. Later versions must keep reading it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Compilation, DepGraph, Input, Key};
use crate::Result;
use crate::error::damaged;
use crate::output::{GroupMember, PartitionKey};
use crate::table::{Changes, Table, Tables, decode, encode};

/// An input's key to its [`Seen`].
pub(super) const INPUTS: &str = "inputs/compile_in";
/// An output's key to the keys of its inputs, one after another.
pub(super) const GRAPH: &str = "graph/compile_out";
/// The keys of the outputs that the latest commit may have emptied. They still have rows if it was abandoned.
pub(super) const EMPTIED: &str = "emptied/compile_out";
/// The empty key to the [`Setup`].
pub(super) const SETUP: &str = "setup/compile_out";

#[derive(Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) size: u64,
    pub(super) stamp: String,
    /// Missing for an input that was never read.
    pub(super) digest: Option<String>,
}

/// What every partition depends on, besides its inputs.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Setup {
    version: String,
    pub(super) outputs: BTreeMap<String, LayerSetup>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct LayerSetup {
    pub(super) destination: String,
    pub(super) partition_by: Vec<String>,
    columns: Vec<(String, String)>,
}

impl Setup {
    pub(super) fn of(compilation: &Compilation, members: &[GroupMember]) -> Self {
        let outputs = compilation.outputs.iter().zip(members).map(|(layer, member)| {
            let fields = layer.schema.fields().iter();
            let setup = LayerSetup {
                destination: member.ledger_name(),
                partition_by: layer.output.format.partition_columns().to_vec(),
                columns: fields.map(|field| (field.name().clone(), field.data_type().to_string())).collect(),
            };
            (layer.name().to_owned(), setup)
        });
        Self { version: compilation.version.clone(), outputs: outputs.collect() }
    }

    pub(super) fn load(tables: &Tables) -> Result<Option<Self>> {
        tables.get(SETUP).get(b"").map(|json| decode(json)).transpose()
    }

    pub(super) fn store(&self, edits: &mut Changes) -> Result<()> {
        encode(self).map(|json| edits.put("", json))
    }
}

pub(super) fn spell_digest(input: &Input) -> Option<String> {
    input.digest().map(|digest| format!("{digest:032x}"))
}

pub(super) fn load_inputs(tables: &Tables) -> Result<BTreeMap<Key, Seen>> {
    tables.get(INPUTS).with_prefix(b"").map(|(key, seen)| Ok((read_key(&mut &key[..])?, decode(seen)?))).collect()
}

pub(super) fn remember_input(edits: &mut Changes, input: &Input) -> Result<()> {
    let seen = Seen { size: input.size(), stamp: input.stamp().to_owned(), digest: spell_digest(input) };
    encode(&seen).map(|json| edits.put(key_bytes(input.key()), json))
}

pub(super) fn forget_input(edits: &mut Changes, input: &Key) {
    edits.delete(key_bytes(input));
}

pub(super) fn load_outputs(tables: &Tables) -> Result<Vec<Key>> {
    keys_of(&tables.get(GRAPH))
}

pub(super) fn load_emptied(tables: &Tables) -> Result<Vec<Key>> {
    keys_of(&tables.get(EMPTIED))
}

pub(super) fn remember_emptied(edits: &mut Changes, output: &Key) {
    edits.put(key_bytes(output), Vec::new());
}

fn keys_of(table: &Table) -> Result<Vec<Key>> {
    table.with_prefix(b"").map(|(output, _)| read_key(&mut &output[..])).collect()
}

pub(crate) fn load_graph(tables: &Tables) -> Result<DepGraph> {
    let mut graph = DepGraph::new();
    for (output, inputs) in tables.get(GRAPH).with_prefix(b"") {
        let (output, mut inputs) = (read_key(&mut &output[..])?, &inputs[..]);
        while !inputs.is_empty() {
            graph.add(&read_key(&mut inputs)?, &output);
        }
    }
    Ok(graph)
}

/// Gives an output these inputs, which are in order, and says whether it had others.
pub(super) fn update_output<'a>(
    graph: &Table,
    edits: &mut Changes,
    output: &Key,
    inputs: impl Iterator<Item = &'a Key>,
) -> bool {
    let (output, inputs) = (key_bytes(output), inputs.flat_map(key_bytes).collect::<Vec<_>>());
    if graph.get(&output).map_or(&[][..], |stored| stored) == inputs {
        return false;
    }
    if inputs.is_empty() {
        edits.delete(output);
    } else {
        edits.put(output, inputs);
    }
    true
}

fn key_bytes(key: &Key) -> Vec<u8> {
    PartitionKey(vec![Some(key.layer().to_owned()), Some(key.name().to_owned())]).to_bytes()
}

fn read_key(bytes: &mut &[u8]) -> Result<Key> {
    match &PartitionKey::read(bytes)?.0[..] {
        [Some(layer), Some(name)] => Ok(Key::new(layer, name)),
        _ => Err(damaged("a key in the compiler's state is malformed".to_owned())),
    }
}
