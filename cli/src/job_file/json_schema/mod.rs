//! A JSON Schema of the job file, for editors. Its types and keys come from the parser's own tables.

mod keys;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

use self::keys::{Shape, describe};
use super::section::{Keys, Kind};
use super::{outputs, sources, top_level, transforms};

/// One `type` of part, with all the keys that it takes.
struct Form {
    table: &'static str,
    kind: &'static str,
    keys: [Keys; 2],
}

pub(crate) fn json_schema() -> Value {
    let mut schema = table("", "", &[top_level::KEYS]);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("fanfold job file");
    schema
}

fn forms() -> Vec<Form> {
    fn of<T>(table: &'static str, common: Keys, kinds: &[Kind<T>]) -> Vec<Form> {
        kinds.iter().map(|kind| Form { table, kind: kind.name, keys: [kind.keys, common] }).collect()
    }
    let mut forms = of("sources", sources::COMMON, &sources::KINDS);
    forms.extend(of("transforms", transforms::COMMON, &transforms::KINDS));
    forms.extend(of("outputs", outputs::COMMON, &outputs::KINDS));
    forms
}

fn names(keys: &[Keys]) -> impl Iterator<Item = &'static str> {
    keys.iter().flat_map(|keys| keys.required.iter().chain(keys.optional)).copied()
}

fn table(table: &str, kind: &str, keys: &[Keys]) -> Value {
    let property = |key: &str| {
        let Some((shape, description)) = describe(table, kind, key) else { return json!({}) };
        let mut schema = value(key, shape);
        schema["description"] = json!(description);
        schema
    };
    let properties: Map<String, Value> = names(keys).map(|key| (key.to_owned(), property(key))).collect();
    let required: Vec<&str> = keys.iter().flat_map(|keys| keys.required).copied().collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn part(form: &Form) -> Value {
    let mut schema =
        table(form.table, form.kind, &[Keys { required: &["type"], optional: &[] }, form.keys[0], form.keys[1]]);
    schema["title"] = json!(form.kind);
    schema["properties"]["type"] = json!({ "const": form.kind });
    if let Some(pair) = keys::either(form.table, form.kind) {
        schema["oneOf"] = pair.iter().map(|key| json!({ "required": [key] })).collect();
    }
    schema
}

fn value(key: &str, shape: Shape) -> Value {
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
        Shape::TextsOr(choices) => json!({ "anyOf": [texts, { "enum": choices }, variable] }),
        Shape::NamedTexts => json!({ "type": "object", "additionalProperties": text }),
        Shape::Routes => json!({ "type": "array", "items": table("routes", "", &[transforms::ROUTE_KEYS]) }),
        Shape::Parts => {
            let kinds: Vec<Value> = forms().iter().filter(|form| form.table == key).map(part).collect();
            json!({ "type": "object", "additionalProperties": { "oneOf": kinds } })
        }
    }
}
