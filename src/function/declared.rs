//! What all four kinds of function do while the DAG is checked.

use std::any::TypeId;

use arrow::datatypes::SchemaRef;
use serde::de::DeserializeOwned;

use super::schema_of;
use crate::dag::{Blueprint, InputSchemas};
use crate::edge::Edge;
use crate::rows::Decoder;
use crate::{Error, Result};

pub(super) struct Declared {
    pub(super) vertex: Blueprint,
    /// The main port's schema, unless another is given.
    pub(super) default_schema: Option<Result<SchemaRef>>,
}

impl Declared {
    /// Broadcasts the side inputs, checks that the others have a union, and lets the function declare the rest.
    pub(super) fn of_batches(
        vertex: Blueprint,
        inputs: &InputSchemas,
        side_inputs: Vec<String>,
        declare: impl FnOnce(&InputSchemas, Blueprint) -> Result<Blueprint>,
    ) -> Result<Self> {
        Error::all(side_inputs.iter().filter_map(|name| inputs.get(name).err()))?;
        let vertex = side_inputs.iter().fold(vertex, |vertex, name| vertex.edge(name, Edge::broadcast()));
        let inputs = InputSchemas { side_inputs, ..inputs.clone() };
        inputs.merged()?;
        Ok(Self { vertex: declare(&inputs, vertex)?, default_schema: None })
    }

    /// Also checks that the union can be read as `In`, and takes the main port's columns from `Out`.
    pub(super) fn of_rows<In: DeserializeOwned, Out: DeserializeOwned + 'static>(
        vertex: Blueprint,
        inputs: &InputSchemas,
        side_inputs: Vec<String>,
        declare: impl FnOnce(&InputSchemas, Blueprint) -> Result<Blueprint>,
    ) -> Result<Self> {
        let declared = Self::of_batches(vertex, inputs, side_inputs, |inputs, vertex| {
            Decoder::<In>::new(&*inputs.merged()?)?;
            declare(inputs, vertex)
        })?;
        Ok(Self { default_schema: (TypeId::of::<Out>() != TypeId::of::<()>()).then(schema_of::<Out>), ..declared })
    }
}
