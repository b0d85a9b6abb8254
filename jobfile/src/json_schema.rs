//! A JSON Schema of the job file, for editors.

use fanfold::config::{KeySpec, Presence, Registry, Shape};
use serde_json::{Map, Value, json};

use crate::parts::Group;
use crate::top_level;

/// The JSON Schema, of draft 7, of the job files that use a registry's kinds.
pub fn json_schema(registry: &Registry) -> Value {
    let mut schema = table(&top_level::specs());
    for group in Group::ALL {
        let kinds: Vec<Value> = group.kinds(registry).iter().map(|(name, specs)| part(name, specs)).collect();
        schema["properties"][group.key()] =
            json!({ "type": "object", "additionalProperties": { "oneOf": kinds }, "description": group.description() });
    }
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("fanfold job file");
    schema
}

fn part(kind: &str, specs: &[KeySpec]) -> Value {
    let mut schema = table(specs);
    schema["title"] = json!(kind);
    schema["properties"]["type"] = json!({ "const": kind });
    schema["required"] = std::iter::once("type").chain(required(specs)).collect();
    schema
}

fn required(specs: &[KeySpec]) -> impl Iterator<Item = &'static str> {
    specs.iter().filter(|spec| spec.presence == Presence::Required).map(|spec| spec.name)
}

fn table(specs: &[KeySpec]) -> Value {
    let property = |spec: &KeySpec| {
        let mut schema = value(&spec.shape);
        schema["description"] = json!(spec.description);
        (spec.name.to_owned(), schema)
    };
    let (properties, required): (Map<_, _>, Vec<_>) = (specs.iter().map(property).collect(), required(specs).collect());
    let mut schema =
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
    let choice = |spec: &KeySpec| match &spec.presence {
        Presence::OneOf(keys) if spec.name == keys[0] => {
            Some(json!({ "oneOf": Vec::from_iter(keys.iter().map(|key| json!({ "required": [key] }))) }))
        }
        _ => None,
    };
    let choices: Vec<Value> = specs.iter().filter_map(choice).collect();
    if !choices.is_empty() {
        schema["allOf"] = choices.into();
    }
    schema
}

fn value(shape: &Shape) -> Value {
    let text = json!({ "type": "string" });
    let texts = json!({ "type": "array", "items": text });
    let count = json!({ "type": "integer", "minimum": 0 });
    let variable = json!({ "type": "string", "pattern": r"\$\{" });
    match shape {
        Shape::Text => text,
        Shape::Choice(choices) => json!({ "anyOf": [{ "enum": choices }, variable] }),
        Shape::Flag => json!({ "anyOf": [{ "type": "boolean" }, variable] }),
        Shape::Count => json!({ "anyOf": [count, variable] }),
        Shape::CountOr(word) => json!({ "anyOf": [count, { "const": word }, variable] }),
        Shape::Amount => json!({ "anyOf": [count, text] }),
        Shape::Texts => texts,
        Shape::TextsOr([]) => json!({ "anyOf": [texts, text] }),
        Shape::Options => json!({ "type": "object" }),
        Shape::TextsOr(choices) => json!({ "anyOf": [texts, { "enum": choices }, variable] }),
        Shape::NamedTexts => json!({ "type": "object", "additionalProperties": text }),
        Shape::NamedLists => json!({ "type": "object", "additionalProperties": { "anyOf": [texts, text] } }),
        Shape::Tables(specs) => json!({ "type": "array", "items": table(specs) }),
    }
}
