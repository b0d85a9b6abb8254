//! Values that depend on the time or on chance, so that two runs over the same rows may disagree on them.

use std::collections::BTreeMap;
use std::fmt;

/// A call such as `now()` or `random()`, from which a value comes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VolatileCall {
    call: String,
    /// The vertex that makes it, once that has been planned.
    vertex: Option<String>,
}

/// What a vertex does with such values, its own and those in its inputs.
#[derive(Debug, Clone, Default)]
pub struct Volatility {
    /// The emitted columns that hold one, by name.
    pub columns: BTreeMap<String, VolatileCall>,
    /// One that decides whether a row is passed on at all.
    pub drops_by: Option<VolatileCall>,
    /// One that decides which port a row goes to, `rejected` included.
    pub routes_by: Option<VolatileCall>,
}

impl VolatileCall {
    /// `call` is spelled as the user would know it.
    pub fn new(call: impl Into<String>) -> Self {
        Self { call: call.into(), vertex: None }
    }
}

impl fmt::Display for VolatileCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.call)?;
        self.vertex.iter().try_for_each(|vertex| write!(f, " in `{vertex}`"))
    }
}

impl Volatility {
    /// Names `vertex` as the maker of the calls that no earlier vertex made.
    pub(super) fn of_vertex(mut self, vertex: &str) -> Self {
        for call in self.columns.values_mut().chain(&mut self.drops_by).chain(&mut self.routes_by) {
            call.vertex.get_or_insert_with(|| vertex.to_owned());
        }
        self
    }
}
