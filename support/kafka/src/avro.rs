//! Turns Avro messages into JSON, so that each version of their schema is fitted to the declared one by name, exactly,
//! and a rejected row has a record that can be read and edited.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use arrow_avro::reader::{DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use fanfold::Result;
use fanfold::arrow::datatypes::Schema;
use fanfold::output::json_lines;
use fanfold::runtime::Rejection;
use fanfold_formats::names::normalized;
use serde_json::Value;

use crate::{MAGIC, SchemaRegistry};

type Json = Result<Vec<u8>, Rejection>;

/// The schemas that have been fetched, by id. A registry never changes one.
#[derive(Default)]
pub struct Schemas(Mutex<HashMap<u32, AvroSchema>>);

impl Schemas {
    /// One result for each message.
    pub async fn to_json(&self, registry: &SchemaRegistry, declared: &Schema, messages: &[&[u8]]) -> Result<Vec<Json>> {
        let unframed = Rejection::new("invalid_avro", "it does not start with a zero byte and the id of its schema");
        let mut results = vec![Err(unframed); messages.len()];
        let mut by_id = BTreeMap::<u32, (Vec<usize>, Vec<&[u8]>)>::new();
        for (place, message) in messages.iter().enumerate() {
            if let Some(([MAGIC, id @ ..], body)) = message.split_first_chunk::<5>() {
                let (places, bodies) = by_id.entry(u32::from_be_bytes(*id)).or_default();
                places.push(place);
                bodies.push(body);
            }
        }
        for (id, (places, bodies)) in by_id {
            let decoded = match self.get(registry, id).await? {
                Some(schema) => decode_each(id, &schema, declared, &bodies),
                None => vec![
                    Err(Rejection::new("unknown_schema", format!("the registry has no schema {id}")));
                    bodies.len()
                ],
            };
            places.into_iter().zip(decoded).for_each(|(place, json)| results[place] = json);
        }
        Ok(results)
    }

    async fn get(&self, registry: &SchemaRegistry, id: u32) -> Result<Option<AvroSchema>> {
        if let Some(known) = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&id) {
            return Ok(Some(known.clone()));
        }
        let Some(mut text) = registry.schema(id).await? else { return Ok(None) };
        if let Ok(mut tree) = serde_json::from_str(&text) {
            keep_uuids_as_text(&mut tree);
            text = tree.to_string();
        }
        let schema = AvroSchema::new(text);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(id, schema.clone());
        Ok(Some(schema))
    }
}

/// The decoder would make bytes of them.
fn keep_uuids_as_text(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            members.retain(|name, value| name != "logicalType" || value != "uuid");
            members.values_mut().for_each(keep_uuids_as_text);
        }
        Value::Array(items) => items.iter_mut().for_each(keep_uuids_as_text),
        _ => {}
    }
}

/// A bad message spoils its batch, so it is found by halves.
fn decode_each(id: u32, schema: &AvroSchema, declared: &Schema, bodies: &[&[u8]]) -> Vec<Json> {
    match decode(id, schema, declared, bodies) {
        Ok(lines) => lines.split(|byte| *byte == b'\n').take(bodies.len()).map(|line| Ok(line.to_vec())).collect(),
        Err(_) if bodies.len() > 1 => {
            bodies.chunks(bodies.len().div_ceil(2)).flat_map(|half| decode_each(id, schema, declared, half)).collect()
        }
        Err(why) => vec![Err(Rejection::new("invalid_avro", format!("it cannot be read with schema {id}: {why}")))],
    }
}

fn decode(
    id: u32,
    schema: &AvroSchema,
    declared: &Schema,
    bodies: &[&[u8]],
) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(id), schema.clone())?;
    let mut decoder = ReaderBuilder::new()
        .with_writer_schema_store(store)
        .with_active_fingerprint(Fingerprint::Id(id))
        .with_decoder_mode(DecoderMode::UnframedDatum)
        .with_batch_size(bodies.len())
        .build_decoder()?;
    for body in bodies {
        if decoder.decode(body)? < body.len() {
            return Err("bytes follow the record".into());
        }
    }
    let batch = decoder.flush()?.ok_or("it has no record")?;
    // A field that no column takes is kept for a rejected row's record, unless JSON cannot hold it.
    let is_kept = |at: &usize| {
        let name = normalized(batch.schema_ref().field(*at).name());
        declared.fields().iter().any(|column| normalized(column.name()) == name)
            || batch.slice(0, 1).project(&[*at]).is_ok_and(|column| json_lines(&column).is_ok())
    };
    Ok(json_lines(&batch.project(&Vec::from_iter((0..batch.num_columns()).filter(is_kept)))?)?)
}
