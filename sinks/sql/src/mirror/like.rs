//! The source's own types, for a mirror in the same kind of database.

use std::collections::HashMap;

use fanfold::Result;
use fanfold::arrow::datatypes::{Field, Schema};
use fanfold_database::{DeclaredType, DeclaredTypes, Dialect};

use crate::engine;
use crate::engine::Server;
use crate::output::SqlOutput;
use crate::session::Session;
use crate::types::ColumnType;

/// By column, its type in SQL and what that holds. A type that this database lacks is left out.
pub(crate) type LikeTypes = HashMap<String, (String, ColumnType)>;

pub(crate) async fn find(
    session: &mut Session,
    output: &SqlOutput,
    schema: &Schema,
    server: &Server,
) -> Result<LikeTypes> {
    let Some(types) = declared(output, session.dialect()) else { return Ok(LikeTypes::new()) };
    Ok(match session.dialect() {
        Dialect::Sqlite => in_sqlite(output, schema),
        Dialect::Postgres => fitting(schema, engine::postgres::like_types(session, &types, schema).await?),
        Dialect::MySql => {
            let like = |(column, own): (String, DeclaredType)| {
                engine::mysql::like_type(&own.name, output.key.contains(&column), server).map(|like| (column, like))
            };
            fitting(schema, types.columns.into_iter().filter_map(like))
        }
    })
}

pub(crate) fn in_sqlite(output: &SqlOutput, schema: &Schema) -> LikeTypes {
    let columns = declared(output, Dialect::Sqlite).into_iter().flat_map(|types| types.columns);
    fitting(schema, columns.filter_map(|(column, own)| Some((column, engine::sqlite::like_type(&own.name)?))))
}

pub(crate) fn declared(output: &SqlOutput, dialect: Dialect) -> Option<DeclaredTypes> {
    output.source.as_ref()?.details().filter(|types: &DeclaredTypes| types.dialect == dialect)
}

fn fitting(schema: &Schema, types: impl IntoIterator<Item = (String, (String, ColumnType))>) -> LikeTypes {
    let fits = |field: &Field, holds: &ColumnType| holds.accepts(field.data_type());
    types
        .into_iter()
        .filter(|(column, (_, holds))| schema.field_with_name(column).is_ok_and(|field| fits(field, holds)))
        .collect()
}
