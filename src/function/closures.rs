//! The commonest functions, as closures.

use std::sync::Arc;

use arrow::array::BooleanArray;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BatchFunction, Emitter, Function, RowFunction, batches, rows};
use crate::Result;
use crate::collector::Collector;
use crate::dag::{Blueprint, Dependence, InputSchemas};
use crate::rows::{Decoder, Rejection, Rows};

/// Turns each row into another.
pub fn map<In, Out>(map: impl Fn(In) -> Out + Send + Sync + 'static) -> Function
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize + DeserializeOwned + Send + 'static,
{
    flat_map(move |row| [map(row)])
}

/// Turns each row into another, or rejects it.
pub fn try_map<In, Out>(map: impl Fn(In) -> Result<Out, Rejection> + Send + Sync + 'static) -> Function
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize + DeserializeOwned + Send + 'static,
{
    let map = Arc::new(map);
    rows(move || TryMap(map.clone())).depends(Dependence::row_by_row())
}

/// Turns each row into any number of others.
pub fn flat_map<In, Many>(map: impl Fn(In) -> Many + Send + Sync + 'static) -> Function
where
    In: DeserializeOwned + Send + 'static,
    Many: IntoIterator<Item: Serialize + DeserializeOwned + Send + 'static, IntoIter: Send> + 'static,
{
    let map = Arc::new(map);
    rows(move || FlatMap(map.clone())).depends(Dependence::row_by_row())
}

/// Keeps the rows for which `keep` is true, with all their columns, and counts the others as `dropped`.
pub fn filter<In: DeserializeOwned + 'static>(keep: impl Fn(&In) -> bool + Send + Sync + 'static) -> Function {
    let keep = Arc::new(keep);
    batches(move || Filter { keep: keep.clone(), decoder: None })
}

struct TryMap<In, Out>(Arc<dyn Fn(In) -> Result<Out, Rejection> + Send + Sync>);

impl<In, Out> RowFunction for TryMap<In, Out>
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize + DeserializeOwned + Send + 'static,
{
    type In = In;
    type Out = Out;

    async fn call(&mut self, row: In, out: &mut Emitter<Out>) -> Result<()> {
        match self.0(row) {
            Ok(row) => out.emit(row).await?,
            Err(rejection) => out.reject(rejection),
        }
        Ok(())
    }
}

struct FlatMap<In, Many>(Arc<dyn Fn(In) -> Many + Send + Sync>);

impl<In, Many> RowFunction for FlatMap<In, Many>
where
    In: DeserializeOwned + Send + 'static,
    Many: IntoIterator<Item: Serialize + DeserializeOwned + Send + 'static, IntoIter: Send> + 'static,
{
    type In = In;
    type Out = Many::Item;

    async fn call(&mut self, row: In, out: &mut Emitter<Self::Out>) -> Result<()> {
        let made = self.0(row).into_iter();
        for row in made {
            out.emit(row).await?;
        }
        Ok(())
    }
}

struct Filter<In, Keep> {
    keep: Arc<Keep>,
    decoder: Option<Decoder<In>>,
}

impl<In: DeserializeOwned + 'static, Keep: Fn(&In) -> bool + Send + Sync + 'static> BatchFunction for Filter<In, Keep> {
    fn declare(&self, inputs: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
        let schema = inputs.merged()?;
        Decoder::<In>::new(&schema)?;
        let columns = schema.fields().iter().map(|field| field.name());
        Ok(vertex.depends(Dependence::row_by_row().keeping(columns)).emits(schema))
    }

    async fn call(&mut self, rows: Rows, out: &Collector) -> Result<()> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new(rows.batch().schema_ref())?),
        };
        let mut misfits = Vec::new();
        let judge = |(index, row): (usize, Result<In, Rejection>)| {
            row.map_err(|misfit| misfits.push((index, misfit))).is_ok_and(|row| (self.keep)(&row))
        };
        let keep: Vec<bool> = decoder.decode(rows.batch())?.into_iter().enumerate().map(judge).collect();
        let kept = rows.filter(&BooleanArray::from(keep))?;
        out.count("dropped", (rows.len() - kept.len() - misfits.len()) as u64);
        out.reject_rows(&rows, misfits).await?;
        out.emit(kept).await
    }
}
