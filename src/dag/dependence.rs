//! How a transform's rows depend on its input, which decides whether a run may give it only part of that.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use crate::Result;

/// What a transform promises an [incremental](crate::Job::incremental) job about its rows.
///
/// The promise is about the inputs that change. Those made from [lookups](super::InputSchemas::is_lookup) alone are
/// always given whole.
#[derive(Clone)]
#[must_use]
pub struct Dependence {
    pub(crate) need: InputScope,
    keys: Vec<KeyColumn>,
}

/// What the transform must see to make one row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum InputScope {
    OneRowInOrder,
    OneRow,
    OwnState,
    /// With the reason.
    Everything(String),
}

/// One output column, as a function of single input rows.
#[derive(Clone)]
pub(crate) struct KeyColumn {
    pub(crate) column: String,
    /// `None` stands for every input.
    input: Option<String>,
    pub(crate) from: Vec<String>,
    /// `None` copies the only column.
    pub(crate) compute: Option<Arc<Compute>>,
}

impl KeyColumn {
    pub(crate) fn copy(column: String) -> Self {
        Self { from: vec![column.clone()], column, input: None, compute: None }
    }
}

type Compute = dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync;

impl Dependence {
    /// Each row comes from one input row, whatever the others are, and rows keep their order. Rows that also keep
    /// their [origins](crate::runtime::Rows) let the job tell which partitions each file feeds.
    pub fn row_by_row() -> Self {
        Self::needing(InputScope::OneRowInOrder)
    }

    /// Each row comes from one input row, but in any order and perhaps without its origin, as in a join with a lookup.
    #[cfg(feature = "internal-api")]
    pub fn row_by_row_unordered() -> Self {
        Self::needing(InputScope::OneRow)
    }

    /// Each row comes from the input rows that have its values in these columns.
    pub fn grouped_by(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::whole_input("it combines the rows of each group").keeping(columns)
    }

    /// It must get each row just once, and keeps what it needs of earlier runs in the job's state.
    pub(crate) fn own_state() -> Self {
        Self::needing(InputScope::OwnState)
    }

    /// Any row may depend on all the input. A check gives the reason, such as "it sorts its rows".
    pub fn whole_input(reason: impl Into<String>) -> Self {
        Self::needing(InputScope::Everything(reason.into()))
    }

    /// Adds that a row depends only on input rows that have its values in these columns.
    pub fn keeping(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keys.extend(columns.into_iter().map(Into::into).map(KeyColumn::copy));
        self
    }

    /// Adds that a row depends only on those rows of `input` for which `compute` gives its value in `column`.
    /// `compute` gets the columns `from`, in that order.
    #[cfg(feature = "internal-api")]
    pub fn deriving(
        mut self,
        column: impl Into<String>,
        input: impl Into<String>,
        from: Vec<String>,
        compute: impl Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let (column, input) = (column.into(), Some(input.into()));
        self.keys.push(KeyColumn { column, input, from, compute: Some(Arc::new(compute)) });
        self
    }

    pub(crate) fn undeclared() -> Self {
        Self::whole_input("it does not declare a `Dependence` on its input")
    }

    pub(crate) fn key(&self, column: &str, input: &str) -> Option<&KeyColumn> {
        self.keys.iter().find(|key| key.column == column && key.input.as_deref().is_none_or(|only| only == input))
    }

    fn needing(need: InputScope) -> Self {
        Self { need, keys: Vec::new() }
    }
}

impl fmt::Debug for Dependence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.keys.iter().map(|key| &key.column).collect();
        f.debug_struct("Dependence").field("need", &self.need).field("keys", &keys).finish_non_exhaustive()
    }
}
