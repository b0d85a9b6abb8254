//! Schemas written as SQL column lists, such as `id bigint not null, "unit price" decimal(12,2)`.
//!
//! | SQL | Also spelled | Arrow |
//! |---|---|---|
//! | `boolean` | `bool` | `Boolean` |
//! | `smallint` | `int2` | `Int16` |
//! | `int` | `integer`, `int4` | `Int32` |
//! | `bigint` | `int8` | `Int64` |
//! | `real` | `float4` | `Float32` |
//! | `double` | `double precision`, `float`, `float8` | `Float64` |
//! | `decimal(p,s)` | `numeric(p,s)`, `decimal(p)` | `Decimal128` |
//! | `text` | `varchar`, `character varying`, `string` | `Utf8` |
//! | `bytea` | `blob`, `binary`, `varbinary` | `Binary` |
//! | `date` | | `Date32` |
//! | `time` | `time without time zone` | `Time64` in microseconds |
//! | `timestamp` | `datetime`, `timestamp without time zone` | `Timestamp` in microseconds |
//! | `timestamptz` | `timestamp with time zone` | `Timestamp` in microseconds, in UTC |
//! | `uuid`, `json` | `jsonb` | `Utf8`, with a [`TextForm`] |
//! | `T[]` | | `List` |
//! | `struct(name T, …)` | | `Struct` |
//!
//! Names keep their case. One that is not a plain word goes in double quotes, with any quote in it doubled.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};

use crate::{Error, Result};

/// The key in a field's metadata that names its [`TextForm`].
const TEXT_FORM: &str = "fanfold.type";
/// Readers of Arrow and Parquet refuse schemas that are much deeper.
const NESTING: usize = 12;
const TYPES: [&str; 15] = [
    "boolean",
    "smallint",
    "int",
    "bigint",
    "real",
    "double",
    "decimal",
    "text",
    "bytea",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "uuid",
    "json",
];

/// Reads a column list. Every mistake in it is reported at once, as an error about the setting `schema`.
///
/// ```
/// let schema = fanfold::schema::parse("id integer not null, \"unit price\" numeric(12, 2)")?;
/// assert_eq!(fanfold::schema::format(&schema), "id int not null, \"unit price\" decimal(12,2)");
/// # Ok::<(), fanfold::Error>(())
/// ```
pub fn parse(text: &str) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::new(parse_fields(text, 0)?)))
}

fn parse_fields(text: &str, depth: usize) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = vec![];
    let mut mistakes = vec![];
    for definition in definitions(text) {
        match parse_column(definition, depth) {
            Ok(field) if fields.iter().any(|earlier| earlier.name() == field.name()) => mistakes
                .push(Error::invalid(format!("column `{}` is listed twice", field.name())).with_help("remove one")),
            Ok(field) => fields.push(field),
            Err(mistake) => mistakes.push(mistake),
        }
    }
    Error::all(mistakes.into_iter().map(|mistake| mistake.with_setting("schema")))?;
    Ok(fields)
}

/// What every value of a text column is. Sources check it, and a PostgreSQL table that is created gets that type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextForm {
    /// A UUID, in lower case and with hyphens.
    Uuid,
    /// One JSON value.
    Json,
}

/// The form that a schema declared for a text column.
pub fn text_form(field: &Field) -> Option<TextForm> {
    match field.metadata().get(TEXT_FORM).filter(|_| field.data_type().is_string())?.as_str() {
        "uuid" => Some(TextForm::Uuid),
        "json" => Some(TextForm::Json),
        _ => None,
    }
}

/// The narrowest type that holds every value of two types of number exactly, if there is one.
pub fn wider_type(a: &DataType, b: &DataType) -> Option<DataType> {
    let digits_and_places = |data_type: &DataType| match *data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale @ 0..) => Some((precision.checked_sub(scale as u8)?, scale as u8)),
        _ => None,
    };
    if a == b || (a.is_signed_integer() && b.is_signed_integer()) || (a.is_floating() && b.is_floating()) {
        return Some(if a.primitive_width() >= b.primitive_width() { a } else { b }.clone());
    }
    let (a, b) = (digits_and_places(a)?, digits_and_places(b)?);
    let (digits, places) = (a.0.max(b.0), a.1.max(b.1));
    (digits + places <= DECIMAL128_MAX_PRECISION).then_some(DataType::Decimal128(digits + places, places as i8))
}

/// Writes a schema as a column list that [`parse`] reads back.
///
/// Other layouts of the same values, such as views, dictionaries and narrow integers, get the name of the type that
/// holds them. [`parse`] refuses the names of other types, such as `interval`.
pub fn format(schema: &Schema) -> String {
    let columns = schema.fields().iter().map(|field| {
        let constraint = if field.is_nullable() { "" } else { " not null" };
        format!("{} {}{constraint}", quote_name(field.name()), column_type(field))
    });
    columns.collect::<Vec<_>>().join(", ")
}

/// The SQL name of a column's type, which unlike [`type_name`] may be `uuid` or `json`.
pub fn column_type(field: &Field) -> String {
    match text_form(field) {
        Some(TextForm::Uuid) => "uuid".to_owned(),
        Some(TextForm::Json) => "json".to_owned(),
        None => type_name(field.data_type()),
    }
}

/// The SQL name of a type, as [`format()`] writes it.
pub fn type_name(data_type: &DataType) -> String {
    use DataType as T;
    let name = match data_type {
        T::Boolean => "boolean",
        T::Int8 | T::UInt8 | T::Int16 => "smallint",
        T::UInt16 | T::Int32 => "int",
        T::UInt32 | T::Int64 => "bigint",
        T::UInt64 => "decimal(20,0)",
        T::Float16 | T::Float32 => "real",
        T::Float64 => "double",
        T::Decimal32(precision, scale)
        | T::Decimal64(precision, scale)
        | T::Decimal128(precision, scale)
        | T::Decimal256(precision, scale) => return format!("decimal({precision},{scale})"),
        T::Utf8 | T::LargeUtf8 | T::Utf8View => "text",
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => "bytea",
        T::Date32 | T::Date64 => "date",
        T::Time32(_) | T::Time64(_) => "time",
        T::Timestamp(_, None) => "timestamp",
        T::Timestamp(_, Some(_)) => "timestamptz",
        T::Dictionary(_, values) => return type_name(values),
        // The state keeps digests of these names, so none may follow Arrow's own spelling.
        T::RunEndEncoded(_, values) => return type_name(values.data_type()),
        T::List(item) | T::LargeList(item) | T::ListView(item) | T::LargeListView(item) | T::FixedSizeList(item, _) => {
            return format!("{}[]", column_type(item));
        }
        T::Struct(fields) => return format!("struct({})", format(&Schema::new(fields.clone()))),
        T::Map(entries, _) => return format!("map of {}", type_name(entries.data_type())),
        T::Union(..) => "union",
        T::Duration(_) | T::Interval(_) => "interval",
        T::Null => "null",
    };
    name.to_owned()
}

fn quote_name(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_numeric()) && name.chars().all(is_word_character);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Cuts a list at the commas outside quotes and brackets. A comma may follow the last column.
fn definitions(text: &str) -> impl Iterator<Item = &str> {
    let (mut quoted, mut depth) = (false, 0_usize);
    let text = text.trim();
    let parts = text.strip_suffix(',').unwrap_or(text).split(move |character| {
        match character {
            '"' => quoted = !quoted,
            '(' if !quoted => depth += 1,
            ')' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && !quoted && depth == 0
    });
    parts.map(str::trim)
}

fn parse_column(definition: &str, depth: usize) -> Result<Field> {
    let (name, rest) = take_name(definition)?;
    let without_word = |text: &'_ str, word: &str| -> Option<usize> {
        let (before, last) = text.rsplit_once(|character: char| !character.is_ascii_alphabetic())?;
        last.eq_ignore_ascii_case(word)
            .then(|| text[..text.len() - last.len()].trim_end().len())
            .filter(|_| !before.is_empty())
    };
    let rest = rest.trim();
    let before_null = without_word(rest, "null").map(|end| &rest[..end]);
    let (written, nullable) = match before_null.map(|text| (text, without_word(text, "not"))) {
        Some((text, Some(end))) => (&text[..end], false),
        Some((text, None)) => (text, true),
        None => (rest, true),
    };
    Ok(parse_nested(&name, written, depth)?.with_name(name).with_nullable(nullable))
}

/// A nullable field of this type, named as a list's items are.
fn parse_nested(column: &str, written: &str, depth: usize) -> Result<Field> {
    if depth > NESTING {
        return Err(Error::invalid(format!("column `{column}` passes the nesting limit of {NESTING} levels"))
            .with_help("declare its inner parts as `json`"));
    }
    let item = |data_type| Field::new_list_field(data_type, true);
    if let Some(items) = written.strip_suffix("[]") {
        return Ok(item(DataType::List(Arc::new(parse_nested(column, items.trim_end(), depth + 1)?))));
    }
    if let Some((word, members)) = written.strip_suffix(')').and_then(|text| text.split_once('('))
        && word.trim_end().eq_ignore_ascii_case("struct")
    {
        return Ok(item(DataType::Struct(parse_fields(members, depth + 1)?.into())));
    }
    let lowered = written.to_lowercase().replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
    let in_form =
        |form: &str| item(DataType::Utf8).with_metadata(HashMap::from([(TEXT_FORM.to_owned(), form.to_owned())]));
    match &lowered.split_whitespace().collect::<Vec<_>>()[..] {
        ["uuid"] => Ok(in_form("uuid")),
        ["json" | "jsonb"] => Ok(in_form("json")),
        words => parse_type(column, words).map(item),
    }
}

fn take_name(definition: &str) -> Result<(String, &str)> {
    let Some(mut rest) = definition.strip_prefix('"') else {
        let (name, rest) = definition.split_once(char::is_whitespace).unwrap_or((definition, ""));
        if name.is_empty() {
            return Err(Error::invalid("a column is missing from the list")
                .with_help("list columns as in `id bigint not null, name text`"));
        }
        if !name.chars().all(is_word_character) {
            return Err(Error::invalid(format!("the column name `{name}` is not a plain word"))
                .with_help(format!("write it in double quotes: {}", quote_name(name))));
        }
        return Ok((name.to_owned(), rest));
    };
    let mut name = String::new();
    while let Some((part, after)) = rest.split_once('"') {
        name.push_str(part);
        match after.strip_prefix('"') {
            Some(more) => rest = more,
            None if name.is_empty() => return Err(Error::invalid("a column has an empty name").with_help("name it")),
            None => return Ok((name, after)),
        }
        name.push('"');
    }
    Err(Error::invalid(format!("the quote in `{definition}` is not closed")).with_help("add the closing quote"))
}

fn parse_type(column: &str, words: &[&str]) -> Result<DataType> {
    Ok(match words {
        ["boolean" | "bool"] => DataType::Boolean,
        ["smallint" | "int2"] => DataType::Int16,
        ["int" | "integer" | "int4"] => DataType::Int32,
        ["bigint" | "int8"] => DataType::Int64,
        ["real" | "float4"] => DataType::Float32,
        ["double" | "float" | "float8"] | ["double", "precision"] => DataType::Float64,
        ["decimal" | "numeric", size @ ..] => return parse_decimal(column, size),
        ["text" | "varchar" | "string"] | ["character", "varying"] => DataType::Utf8,
        ["varchar" | "char" | "character", "(", _, ")"] | ["character", "varying", "(", _, ")"] => {
            // Taking the length and not enforcing it would be a promise broken in silence.
            return Err(Error::invalid(format!("column `{column}` has a length, which a schema cannot enforce"))
                .with_help("write `text`, and check the length with a `validate` rule"));
        }
        ["bytea" | "blob" | "binary" | "varbinary"] => DataType::Binary,
        ["date"] => DataType::Date32,
        ["time"] | ["time", "without", "time", "zone"] => DataType::Time64(TimeUnit::Microsecond),
        ["timestamp" | "datetime"] | ["timestamp", "without", "time", "zone"] => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        ["timestamptz"] | ["timestamp", "with", "time", "zone"] => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        [] => {
            return Err(Error::invalid(format!("column `{column}` has no type"))
                .with_help(format!("add one, as in `{} text`", quote_name(column))));
        }
        _ => return Err(unknown_type(column, words)),
    })
}

fn parse_decimal(column: &str, size: &[&str]) -> Result<DataType> {
    let size = match size {
        ["(", precision, ")"] => precision.parse::<u8>().ok().zip(Some(0)),
        ["(", precision, ",", scale, ")"] => precision.parse::<u8>().ok().zip(scale.parse::<u8>().ok()),
        _ => None,
    };
    match size {
        Some((precision @ 1..=DECIMAL128_MAX_PRECISION, scale)) if scale <= precision => {
            Ok(DataType::Decimal128(precision, scale.cast_signed()))
        }
        _ => Err(Error::invalid(format!("column `{column}` needs a precision of 1 to 38, and a scale no larger"))
            .with_help("write, say, `decimal(12,2)` for 12 digits of which 2 follow the point")),
    }
}

fn unknown_type(column: &str, words: &[&str]) -> Error {
    let written = words.join(" ").replace(" ( ", "(").replace(" )", ")").replace(" , ", ",");
    let nearest = TYPES.iter().map(|name| (strsim::damerau_levenshtein(name, &written), name)).min();
    let help = match (nearest, words) {
        (Some((..=2, name)), _) => format!("did you mean `{name}`?"),
        (_, [first, _, ..]) if TYPES.contains(first) => {
            "only `not null` may follow a type, and a comma comes before the next column".to_owned()
        }
        (_, [_, .., last]) if TYPES.contains(last) => "put a name that has spaces in double quotes".to_owned(),
        _ => format!("the types are {}, T[] and struct(name T, …)", TYPES.join(", ")),
    };
    Error::invalid(format!("column `{column}` has the unknown type `{written}`")).with_help(help)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_type_is_written_as_it_was_read() {
        let text = "a boolean, b smallint, c int not null, d bigint, e real, f double, g decimal(12,2), h text, \
                    i bytea, j date, k time, l timestamp, m timestamptz not null";
        assert_eq!(format(&parse(text).unwrap()), text);
    }

    #[test]
    fn nested_types_keep_their_names() {
        let pair = DataType::Struct(parse("key text not null, value int").unwrap().fields().clone());
        let map = DataType::Map(Arc::new(Field::new("entries", pair, false)), false);
        assert_eq!(type_name(&DataType::new_list(map, true)), "map of struct(key text not null, value int)[]");
    }

    #[test]
    fn nested_types_and_text_forms_are_written_as_they_were_read() {
        let text = "a uuid not null, b json[], c struct(\"Zip Code\" text not null, Tags decimal(5,2)[][])[] not null";
        assert_eq!(format(&parse(text).unwrap()), text);
        assert!(parse(&format!("a int{}", "[]".repeat(100_000))).unwrap_err().message().contains("nesting limit"));
    }

    #[test]
    fn a_wider_type_loses_no_digit_of_either() {
        let wider = |text| {
            let pair = parse(text).unwrap();
            wider_type(pair.field(0).data_type(), pair.field(1).data_type()).as_ref().map(type_name)
        };
        assert_eq!(wider("a int, b bigint").unwrap(), "bigint");
        assert_eq!(wider("a bigint, b decimal(18,2)").unwrap(), "decimal(21,2)");
        assert_eq!(
            [wider("a bigint, b double"), wider("a decimal(38,0), b decimal(3,1)"), wider("a int, b text")],
            [None, None, None]
        );
    }

    #[test]
    fn aliases_and_capitals_give_the_plain_types() {
        let schema = parse("Id INTEGER NOT NULL,\n b Numeric (5), c varchar null, d timestamp with time zone,");
        assert_eq!(format(&schema.unwrap()), "Id int not null, b decimal(5,0), c text, d timestamptz");
    }

    #[test]
    fn all_mistakes_are_reported_with_their_next_step() {
        let error = parse("a bigitn, b, c decimal, unit price int, d int, d int, e varchar(5), \"f int").unwrap_err();
        let help: Vec<_> = error.iter().map(|mistake| mistake.help().unwrap()).collect();
        assert_eq!(help.len(), 7);
        assert_eq!(help[0], "did you mean `bigint`?");
        assert_eq!(help[3], "put a name that has spaces in double quotes");
        assert!(error.iter().all(|mistake| mistake.setting() == Some("schema")));
        assert!(parse(" ").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_survives_format_and_parse(name in "[a-z0-9é\",() \n]{1,8}") {
            let fields = vec![Field::new(name, DataType::Utf8, true), Field::new("_", DataType::Int32, false)];
            let schema = Schema::new(fields);
            prop_assert_eq!(&*parse(&format(&schema)).unwrap(), &schema);
        }
    }
}
