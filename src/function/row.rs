//! A function of typed rows.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Declared, Emitter, Function};
use crate::Result;
use crate::collector::Collector;
use crate::dag::{Blueprint, InputSchemas, Processor};
use crate::input::Inputs;
use crate::rows::Decoder;

/// Works on a task's rows one at a time, as serde structs. Implement its methods as `async fn`, and pass it to
/// [`rows`].
///
/// It runs on the task's own thread, so it may compute and block. An error or a panic fails the attempt.
pub trait RowFunction: Send + 'static {
    /// A struct whose fields name the columns that it reads. A row that does not fit, such as one with a null for a
    /// field that is no `Option`, is rejected as `type_mismatch`.
    type In: DeserializeOwned + Send + 'static;

    /// A struct whose fields are the main port's columns, or `()` for no main port.
    type Out: Serialize + DeserializeOwned + Send + 'static;

    /// Declares named ports and outputs, and checks the settings, before any row is read.
    fn declare(&self, _inputs: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
        Ok(vertex)
    }

    /// The inputs that every task gets whole, in [`start`](Self::start), such as the small side of a join.
    fn side_inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// Called before the first row.
    fn start(
        &mut self,
        _side_inputs: Inputs,
        _out: &mut Emitter<Self::Out>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called for each row. What it emits or rejects has that row's origin.
    fn call(&mut self, row: Self::In, out: &mut Emitter<Self::Out>) -> impl Future<Output = Result<()>> + Send;

    /// Called after the last row of each key of a [grouped](crate::dag::Edge::grouped) edge, unless all that key's
    /// rows were rejected before they reached [`call`](Self::call).
    fn end_group(&mut self, _out: &mut Emitter<Self::Out>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called after the last row, even in a task that had none.
    fn finish(&mut self, _out: &mut Emitter<Self::Out>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A vertex that runs a [`RowFunction`]. `make` is called once for each attempt, and when the DAG is checked.
pub fn rows<F: RowFunction>(make: impl Fn() -> F + Send + Sync + 'static) -> Function {
    let make: Arc<dyn Fn() -> F + Send + Sync> = Arc::new(make);
    Function::new(move |inputs| {
        let (function, vertex) = (make(), Blueprint::new(Runner(make.clone())));
        Declared::of_rows::<F::In, F::Out>(vertex, inputs, function.side_inputs(), |inputs, vertex| {
            function.declare(inputs, vertex)
        })
    })
}

struct Runner<F>(Arc<dyn Fn() -> F + Send + Sync>);

#[async_trait]
impl<F: RowFunction> Processor for Runner<F> {
    async fn run(&self, mut inputs: Inputs, out: Collector) -> Result<()> {
        let (mut function, mut out) = (self.0(), Emitter::new(out));
        let side_inputs = inputs.split_off(&function.side_inputs());
        function.start(side_inputs, &mut out).await?;

        let mut input = inputs.merged()?;
        let (decoder, mut cutter) = (Decoder::<F::In>::new(input.schema())?, input.group_cutter()?);
        let mut group_is_open = false;
        while let Some(rows) = input.next_rows().await? {
            let cuts = cutter.as_mut().map(|cutter| cutter.cuts(rows.batch())).transpose()?;
            let mut cuts = cuts.into_iter().flatten().peekable();
            let decoded = decoder.decode(rows.batch())?;
            out.begin_batch(rows);
            for (index, row) in decoded.into_iter().enumerate() {
                if cuts.next_if_eq(&index).is_some() && std::mem::take(&mut group_is_open) {
                    out.set_row(None);
                    function.end_group(&mut out).await?;
                }
                out.set_row(Some(index));
                match row {
                    Ok(row) => {
                        group_is_open = cutter.is_some();
                        function.call(row, &mut out).await?;
                    }
                    Err(misfit) => out.reject(misfit),
                }
            }
            out.flush().await?;
        }
        if group_is_open {
            function.end_group(&mut out).await?;
        }
        function.finish(&mut out).await?;
        out.flush().await
    }
}
