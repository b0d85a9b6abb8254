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
//!
//! Names keep their case. One that is not a plain word goes in double quotes, with any quote in it doubled.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};

use crate::{Error, Result};

const TYPES: [&str; 13] = [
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
];

/// Reads a column list. Every mistake in it is reported at once, as an error about the setting `schema`.
///
/// ```
/// let schema = fanfold::schema::parse("id integer not null, \"unit price\" numeric(12, 2)")?;
/// assert_eq!(fanfold::schema::format(&schema), "id int not null, \"unit price\" decimal(12,2)");
/// # Ok::<(), fanfold::Error>(())
/// ```
pub fn parse(text: &str) -> Result<SchemaRef> {
    let mut fields: Vec<Field> = vec![];
    let mut mistakes = vec![];
    for definition in definitions(text) {
        match parse_column(definition) {
            Ok(field) if fields.iter().any(|earlier| earlier.name() == field.name()) => mistakes
                .push(Error::invalid(format!("column `{}` is listed twice", field.name())).with_help("remove one")),
            Ok(field) => fields.push(field),
            Err(mistake) => mistakes.push(mistake),
        }
    }
    Error::all(mistakes.into_iter().map(|mistake| mistake.with_setting("schema")))?;
    Ok(Arc::new(Schema::new(fields)))
}

/// Writes a schema as a column list that [`parse`] reads back.
///
/// Other layouts of the same values, such as views, dictionaries and narrow integers, get the name of the type that
/// holds them. [`parse`] refuses the names of other types, such as `bigint[]` for a list.
pub fn format(schema: &Schema) -> String {
    let columns = schema.fields().iter().map(|field| {
        let constraint = if field.is_nullable() { "" } else { " not null" };
        format!("{} {}{constraint}", quote_name(field.name()), type_name(field.data_type()))
    });
    columns.collect::<Vec<_>>().join(", ")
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
            return format!("{}[]", type_name(item.data_type()));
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

fn parse_column(definition: &str) -> Result<Field> {
    let (name, rest) = take_name(definition)?;
    let lowered = rest.to_lowercase().replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
    let words: Vec<&str> = lowered.split_whitespace().collect();
    let (words, nullable) = match words.as_slice() {
        [words @ .., "not", "null"] => (words, false),
        [words @ .., "null"] => (words, true),
        words => (words, true),
    };
    let data_type = parse_type(&name, words)?;
    Ok(Field::new(name, data_type, nullable))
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
        _ => format!("the types are {}", TYPES.join(", ")),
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
