//! Reads a table's rows back as text, for `verify`.

use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, NaiveDate, NaiveTime};
use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use fanfold::arrow::datatypes::{SchemaRef, i256};
use fanfold::output::{ReadBack, StoredAs};
use scylla::response::PagingState;
use scylla::value::{CqlValue, Row};
use serde_json::Value;

use crate::CassandraOutput;
use crate::target::Target;
use crate::types::CqlType;

const PAGE_ROWS: i32 = 1000;

pub(crate) struct TableReadBack {
    pub(crate) output: CassandraOutput,
    pub(crate) target: Target,
    pub(crate) schema: SchemaRef,
}

#[async_trait]
impl ReadBack for TableReadBack {
    fn stored_as(&self, name: &str) -> StoredAs {
        let Some(column) = self.target.columns.iter().find(|column| column.field == name) else {
            return StoredAs::Unknown("it is not stored".to_owned());
        };
        let is_text = self.schema.field_with_name(name).is_ok_and(|field| field.data_type().is_string());
        let is_whole = column.declared.starts_with("frozen") || !column.declared.ends_with('>');
        match &column.holds {
            CqlType::Uuid | CqlType::Timeuuid if is_text => StoredAs::Uuid,
            holds if is_whole && keeps_spelling(holds) => StoredAs::Itself,
            _ => StoredAs::Unknown(format!(
                "it is {}, which the server spells or orders in its own way",
                column.declared
            )),
        }
    }

    fn key(&self) -> (Vec<String>, bool) {
        (self.target.key(), self.target.deleted_if.is_some())
    }

    async fn read(&mut self, each: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()> {
        let (connection, target) = (self.output.connect().await?, &self.target);
        if connection.table_id(&target.keyspace, &target.table).await?.is_none() {
            return Ok(());
        }
        let (what, mut page) = (&format!("read table `{}`", target.table), PagingState::start());
        let mut select = connection.prepare(what, target.select_all(), connection.quorum()).await?;
        select.set_page_size(PAGE_ROWS);
        loop {
            let answer = connection.session.execute_single_page(&select, (), page).await;
            let (result, next) = answer.map_err(|cause| connection.failed(what, &cause))?;
            let result = result.into_rows_result().map_err(|cause| connection.odd(what, cause))?;
            let mut columns = Vec::from_iter(target.columns.iter().map(|_| StringBuilder::new()));
            for row in result.rows::<Row>().map_err(|cause| connection.odd(what, cause))? {
                for (value, texts) in row.map_err(|cause| connection.odd(what, cause))?.columns.iter().zip(&mut columns)
                {
                    match value.as_ref().map_or(Value::Null, to_json) {
                        Value::Null => texts.append_null(),
                        Value::String(text) => texts.append_value(text),
                        other => texts.append_value(other.to_string()),
                    }
                }
            }
            let arrays = columns.iter_mut().map(|texts| Arc::new(texts.finish()) as ArrayRef);
            each(RecordBatch::try_from_iter(target.columns.iter().map(|column| &column.field).zip(arrays))?)?;
            match next.into_paging_control_flow() {
                ControlFlow::Continue(next) => page = next,
                ControlFlow::Break(()) => return Ok(()),
            }
        }
    }
}

fn keeps_spelling(holds: &CqlType) -> bool {
    match holds {
        CqlType::List(item) => keeps_spelling(item),
        CqlType::Record(_, fields) => fields.iter().all(|(_, field)| keeps_spelling(field)),
        CqlType::Duration | CqlType::Inet | CqlType::Timeuuid | CqlType::Uuid | CqlType::Set(_) | CqlType::Map(..) => {
            false
        }
        _ => true,
    }
}

/// Numbers are strings too, so that none loses a digit.
fn to_json(value: &CqlValue) -> Value {
    let text = match value {
        CqlValue::List(items) => return items.iter().map(to_json).collect(),
        CqlValue::UserDefinedType { fields, .. } => {
            return fields.iter().map(|(name, value)| (name, value.as_ref().map_or(Value::Null, to_json))).collect();
        }
        CqlValue::Ascii(text) | CqlValue::Text(text) => Some(text.clone()),
        CqlValue::Blob(bytes) => {
            Some(format!("\\x{}", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))))
        }
        CqlValue::Float(float) => Some(f64::from(*float).to_string()),
        CqlValue::Varint(number) => digits(number.as_signed_bytes_be_slice()),
        CqlValue::Decimal(number) => {
            let (unscaled, scale) = number.as_signed_be_bytes_slice_and_exponent();
            digits(unscaled).map(|digits| format!("{digits}e{}", -i64::from(scale)))
        }
        CqlValue::Date(days) => {
            NaiveDate::from_epoch_days((days.0 ^ (1 << 31)).cast_signed()).map(|date| date.to_string())
        }
        CqlValue::Time(nanos) => Some((NaiveTime::MIN + chrono::Duration::nanoseconds(nanos.0)).to_string()),
        CqlValue::Timestamp(millis) => DateTime::from_timestamp_millis(millis.0).map(|time| time.to_rfc3339()),
        _ => None,
    };
    text.unwrap_or_else(|| value.to_string()).into()
}

fn digits(bytes: &[u8]) -> Option<String> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 32];
    wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i256::from_be_bytes(wide).to_string())
}
