//! A function of typed rows that has state and timers for each key.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Declared, Emitter, Function};
use crate::Result;
use crate::collector::Collector;
use crate::dag::{Blueprint, InputSchemas, Processor};
use crate::input::Inputs;
use crate::keyed::{KeyState, Keying, TaskState, Timer};
use crate::rows::Decoder;

/// A [`RowFunction`](super::RowFunction) with state and timers for each key. Implement its methods as `async fn`, and
/// pass it to [`keyed_rows`].
///
/// Its own fields last for one attempt. Only what it puts in the state reaches the next run.
pub trait KeyedRowFunction: Send + 'static {
    /// A struct whose fields name the columns that it reads. A row that does not fit is rejected as `type_mismatch`.
    type In: DeserializeOwned + Send + 'static;

    /// A struct whose fields are the main port's columns, or `()` for no main port.
    type Out: Serialize + DeserializeOwned + Send + 'static;

    /// Declares named ports and outputs, and checks the settings, before any row is read.
    fn declare(&self, _inputs: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
        Ok(vertex)
    }

    /// The inputs that every task gets whole, in [`start_epoch`](Self::start_epoch).
    fn side_inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// Called in every task of every run, before the first row.
    fn start_epoch(
        &mut self,
        _side_inputs: Inputs,
        _state: &mut TaskState,
        _out: &mut Emitter<Self::Out>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called for each row, with its key's state.
    fn call(
        &mut self,
        row: Self::In,
        state: &mut KeyState<'_>,
        out: &mut Emitter<Self::Out>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Called after the run's last row for each timer that fires, with the state of the key that set it.
    fn on_timer(
        &mut self,
        _timer: Timer,
        _state: &mut KeyState<'_>,
        _out: &mut Emitter<Self::Out>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called in every task of every run, after the last timer. The run has not committed yet.
    fn end_epoch(
        &mut self,
        _state: &mut TaskState,
        _out: &mut Emitter<Self::Out>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A vertex that runs a [`KeyedRowFunction`]. `make` is called once for each attempt, and when the DAG is checked.
pub fn keyed_rows<F: KeyedRowFunction>(keying: Keying, make: impl Fn() -> F + Send + Sync + 'static) -> Function {
    let make: Arc<dyn Fn() -> F + Send + Sync> = Arc::new(make);
    Function::new(move |inputs| {
        let (function, vertex) = (make(), Blueprint::new(Runner(make.clone())).keyed(keying.clone()));
        Declared::of_rows::<F::In, F::Out>(vertex, inputs, function.side_inputs(), |inputs, vertex| {
            function.declare(inputs, vertex)
        })
    })
}

struct Runner<F>(Arc<dyn Fn() -> F + Send + Sync>);

#[async_trait]
impl<F: KeyedRowFunction> Processor for Runner<F> {
    async fn run(&self, mut inputs: Inputs, out: Collector) -> Result<()> {
        let (mut function, mut state, mut out) = (self.0(), out.keyed_state()?, Emitter::new(out));
        let side_inputs = inputs.split_off(&function.side_inputs());
        function.start_epoch(side_inputs, &mut state, &mut out).await?;

        let mut input = inputs.merged()?;
        let decoder = Decoder::<F::In>::new(input.schema())?;
        while let Some(rows) = input.next_rows().await? {
            let (keys, decoded) = (state.keys(rows.batch())?, decoder.decode(rows.batch())?);
            out.begin_batch(rows);
            for (index, (row, &key)) in decoded.into_iter().zip(&keys.of_rows).enumerate() {
                out.set_row(Some(index));
                match row {
                    Ok(row) => function.call(row, &mut state.of(&keys.distinct[key]), &mut out).await?,
                    Err(misfit) => out.reject(misfit),
                }
            }
            out.flush().await?;
        }
        while let Some((key, timer)) = state.next_timer()? {
            function.on_timer(timer, &mut state.of(&key), &mut out).await?;
        }
        function.end_epoch(&mut state, &mut out).await?;
        out.flush().await
    }
}
