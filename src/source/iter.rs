//! A source of structs from an iterator.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Discovery, Source, Split};
use crate::Result;
use crate::collector::Collector;
use crate::rows::{Encoder, Rows, schema_of};

type Items<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// A source of serde structs, whose fields are its columns.
///
/// It is given a function that makes the iterator, since a retry starts again. A row's origin is the vertex's name
/// and the row's number.
#[must_use]
pub struct IterSource<T> {
    parts: usize,
    open: Arc<dyn Fn(usize) -> Items<T> + Send + Sync>,
    schema: Option<SchemaRef>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> IterSource<T> {
    /// A source that one task reads.
    pub fn new<I>(rows: impl Fn() -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: Send + 'static>,
    {
        Self::in_parts(1, move |_| rows().into_iter().map(Ok))
    }

    /// A source in parts, numbered from 0, which tasks can read at the same time. An error fails the attempt.
    pub fn in_parts<I>(parts: usize, rows: impl Fn(usize) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Result<T>, IntoIter: Send + 'static>,
    {
        Self { parts, open: Arc::new(move |part| Box::new(rows(part).into_iter())), schema: None }
    }

    /// Sets the schema, for columns that the struct's fields do not imply, such as dates and decimals.
    pub fn emits(self, schema: SchemaRef) -> Self {
        Self { schema: Some(schema), ..self }
    }

    fn schema(&self) -> Result<SchemaRef> {
        self.schema.clone().map_or_else(schema_of::<T>, Ok)
    }
}

#[async_trait]
impl<T: Serialize + DeserializeOwned + Send + 'static> Source for IterSource<T> {
    fn declared_schema(&self) -> Option<SchemaRef> {
        self.schema().ok()
    }

    async fn discover(&self) -> Result<Discovery> {
        self.schema().map(Discovery::new)
    }

    async fn splits(&self, _: &Discovery, _: usize) -> Result<Vec<Split>> {
        (0..self.parts).map(|part| Split::new(&part, 1)).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let part: usize = split.decode()?;
        let source = if self.parts == 1 { out.vertex().to_owned() } else { format!("{}[{part}]", out.vertex()) };
        let (mut items, mut encoder) = ((self.open)(part).fuse(), Encoder::new(&self.schema()?)?);
        let mut next_line = 1;
        loop {
            while !encoder.is_full()
                && let Some(item) = items.next()
            {
                encoder.push(&item?)?;
            }
            if encoder.len() == 0 {
                out.advance(split.size());
                return Ok(());
            }
            let lines = Int64Array::from_iter_values(next_line..next_line + encoder.len() as i64);
            next_line += encoder.len() as i64;
            out.emit(Rows::from_lines(encoder.finish()?, &source, lines)?).await?;
        }
    }
}
