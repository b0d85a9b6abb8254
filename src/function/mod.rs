//! Vertices in a few lines of Rust: closures, row functions over serde structs, and batch functions over Arrow.
//!
//! Every attempt at a task gets a new function from the factory that was given to [`rows`] or [`batches`]. So its
//! fields serve as its typed settings and as its state, and a retry never sees what a failed attempt did.
//!
//! ```
//! use fanfold::function::{self, Emitter, RowFunction};
//! use fanfold::runtime::Rejection;
//! use fanfold::{Result, Vertex};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     id: i64,
//!     cents: i64,
//! }
//!
//! struct AtMost {
//!     cents: i64,
//! }
//!
//! impl RowFunction for AtMost {
//!     type In = Order;
//!     type Out = Order;
//!
//!     async fn call(&mut self, order: Order, out: &mut Emitter<Order>) -> Result<()> {
//!         if order.cents > self.cents {
//!             out.reject(Rejection::new("too_large", "the order needs an approval").column("cents"));
//!             return Ok(());
//!         }
//!         out.emit(order).await
//!     }
//! }
//!
//! let paid = Vertex::transform("paid", function::filter(|order: &Order| order.cents > 0)).input("orders");
//! let checked = Vertex::transform("checked", function::rows(|| AtMost { cents: 500_000 })).input("paid");
//! ```

mod batch;
mod closures;
mod declared;
mod emitter;
mod keyed_batch;
mod keyed_row;
mod row;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
pub use batch::{BatchFunction, batches};
pub use closures::{filter, flat_map, map, try_map};
pub use emitter::Emitter;
pub use keyed_batch::{KeyedBatchFunction, keyed_batches};
pub use keyed_row::{KeyedRowFunction, keyed_rows};
pub use row::{RowFunction, rows};

use self::declared::Declared;
use crate::Result;
use crate::collector::MAIN_PORT;
use crate::dag::{Blueprint, Dependence, InputSchemas, PortKind, Transform};
pub use crate::input::TypedInput;
pub use crate::rows::{from_batch, schema_of, to_batch};

/// A function as a [`Transform`], for [`Vertex::transform`](crate::Vertex::transform).
///
/// It reads the union of its inputs, and always has the port `rejected`.
#[derive(Clone)]
#[must_use]
pub struct Function {
    declare: Arc<Declare>,
    emits: Option<SchemaRef>,
    dependence: Option<Dependence>,
}

type Declare = dyn Fn(&InputSchemas) -> Result<Declared> + Send + Sync;

impl Function {
    /// Sets the main port's schema, for columns that a struct's fields do not imply, such as dates and decimals.
    pub fn emits(self, schema: SchemaRef) -> Self {
        Self { emits: Some(schema), ..self }
    }

    /// Says how the rows depend on the input, as an incremental job must know. The closures say so themselves.
    pub fn depends(self, dependence: Dependence) -> Self {
        Self { dependence: Some(dependence), ..self }
    }

    fn new(declare: impl Fn(&InputSchemas) -> Result<Declared> + Send + Sync + 'static) -> Self {
        Self { declare: Arc::new(declare), emits: None, dependence: None }
    }
}

#[async_trait]
impl Transform for Function {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        let Declared { mut vertex, default_schema } = (self.declare)(inputs)?;
        let declared = vertex.ports.iter().position(|port| port.name == MAIN_PORT && port.kind != PortKind::Output);
        let declared = declared.map(|index| vertex.ports.remove(index).schema);
        if let Some(schema) = self.emits.clone().or(declared).map(Ok).or(default_schema) {
            vertex = vertex.emits(schema?);
        }
        if let Some(dependence) = &self.dependence {
            vertex = vertex.depends(dependence.clone());
        }
        let rejects = vertex.ports.iter().any(|port| port.kind == PortKind::Rejected);
        Ok(if rejects { vertex } else { vertex.rejects() })
    }
}
