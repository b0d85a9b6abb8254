//! A column whose values another vertex must have.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use twox_hash::XxHash3_128;

use super::column_index;
use crate::dag::InputSchemas;
use crate::input::KeyEncoder;
use crate::names::printable;
use crate::rows::{Rejection, common_type};
use crate::schema::{type_name, wider_type};
use crate::{Error, Result};

pub(super) struct Reference {
    pub(super) input: String,
    column: String,
    target: String,
    own: KeyEncoder,
    theirs: KeyEncoder,
    own_index: usize,
}

/// The values that the referenced column has.
pub(super) type Values = HashSet<u128>;

impl Reference {
    pub(super) fn plan(schema: &Schema, inputs: &InputSchemas, column: &str, target: &str) -> Result<Self> {
        let setting = format!("references.{column}");
        let Some((input, name)) = target.rsplit_once('.') else {
            return Err(Error::invalid(format!("`{target}` names no column"))
                .with_help(format!("write `vertex.column`, as in \"{target}.{column}\""))
                .with_setting(setting));
        };
        let other = inputs.get(input)?;
        let (own_index, their_index) = (column_index(schema, column, &setting)?, column_index(other, name, &setting)?);
        let (own, theirs) = (schema.field(own_index).data_type(), other.field(their_index).data_type());
        let Some(common) = common_type(own, theirs).or_else(|| wider_type(own, theirs)) else {
            let message = format!("`{column}` is {}, and `{target}` is {}", type_name(own), type_name(theirs));
            return Err(Error::invalid(message)
                .with_help("give them one type, in a `schema` or a `sql` transform")
                .with_setting(setting));
        };
        Ok(Self {
            input: input.to_owned(),
            column: column.to_owned(),
            target: target.to_owned(),
            own: KeyEncoder::for_hashing(vec![(own_index, common.clone())])?,
            theirs: KeyEncoder::for_hashing(vec![(their_index, common)])?,
            own_index,
        })
    }

    pub(super) fn learn(&self, referenced: &RecordBatch, values: &mut Values) -> Result<()> {
        values.extend(self.theirs.encode(referenced)?.iter().map(|key| XxHash3_128::oneshot(key.data())));
        Ok(())
    }

    /// As with a foreign key, a null needs no match.
    pub(super) fn check(&self, batch: &RecordBatch, values: &Values) -> Result<Vec<(usize, Rejection)>> {
        let (keys, column) = (self.own.encode(batch)?, batch.column(self.own_index));
        let (nulls, shown) = (column.logical_nulls(), ArrayFormatter::try_new(column, &FormatOptions::new())?);
        let is_unknown = |&row: &usize| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
                && !values.contains(&XxHash3_128::oneshot(keys.row(row).data()))
        };
        let reject = |row| {
            let message = format!("`{:.60}` is not in `{}`", printable(&shown.value(row).to_string()), self.target);
            (row, Rejection::new("no_reference", message).column(&self.column))
        };
        Ok((0..batch.num_rows()).filter(is_unknown).map(reject).collect())
    }
}
