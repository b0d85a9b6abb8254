//! A function of Arrow batches that has state and timers for each key.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Declared, Function};
use crate::Result;
use crate::collector::Collector;
use crate::dag::{Blueprint, InputSchemas, Processor};
use crate::input::Inputs;
use crate::keyed::{KeyState, Keying, TaskState, Timer};
use crate::rows::Rows;

/// A [`BatchFunction`](super::BatchFunction) with state and timers for each key. Implement its methods as `async fn`,
/// and pass it to [`keyed_batches`].
///
/// Its own fields last for one attempt. Only what it puts in the state reaches the next run.
pub trait KeyedBatchFunction: Send + 'static {
    /// Declares ports and outputs, and checks the settings, before any row is read. By default there is a main port
    /// with the input's schema.
    fn declare(&self, inputs: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
        Ok(vertex.emits(inputs.merged()?))
    }

    /// The inputs that every task gets whole, in [`start_epoch`](Self::start_epoch).
    fn side_inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// Called in every task of every run, before the first batch.
    fn start_epoch(
        &mut self,
        _side_inputs: Inputs,
        _state: &mut TaskState,
        _out: &Collector,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called with some rows of one key, and that key's state. A key's rows may take several calls.
    fn call(
        &mut self,
        rows: Rows,
        state: &mut KeyState<'_>,
        out: &Collector,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Called after the run's last batch for each timer that fires, with the state of the key that set it.
    fn on_timer(
        &mut self,
        _timer: Timer,
        _state: &mut KeyState<'_>,
        _out: &Collector,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called in every task of every run, after the last timer. The run has not committed yet.
    fn end_epoch(&mut self, _state: &mut TaskState, _out: &Collector) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A vertex that runs a [`KeyedBatchFunction`]. `make` is called once for each attempt, and when the DAG is checked.
pub fn keyed_batches<F: KeyedBatchFunction>(keying: Keying, make: impl Fn() -> F + Send + Sync + 'static) -> Function {
    let make: Arc<dyn Fn() -> F + Send + Sync> = Arc::new(make);
    Function::new(move |inputs| {
        let (function, vertex) = (make(), Blueprint::new(Runner(make.clone())).keyed(keying.clone()));
        Declared::of_batches(vertex, inputs, function.side_inputs(), |inputs, vertex| function.declare(inputs, vertex))
    })
}

struct Runner<F>(Arc<dyn Fn() -> F + Send + Sync>);

#[async_trait]
impl<F: KeyedBatchFunction> Processor for Runner<F> {
    async fn run(&self, mut inputs: Inputs, out: Collector) -> Result<()> {
        let (mut function, mut state) = (self.0(), out.keyed_state()?);
        let side_inputs = inputs.split_off(&function.side_inputs());
        function.start_epoch(side_inputs, &mut state, &out).await?;

        let mut input = inputs.merged()?;
        while let Some(rows) = input.next_rows().await? {
            let keys = state.keys(rows.batch())?;
            let mut shares = vec![Vec::new(); keys.distinct.len()];
            keys.of_rows.iter().enumerate().for_each(|(row, &key)| shares[key].push(row as u32));
            for (key, share) in keys.distinct.iter().zip(shares) {
                let rows = if share.len() == rows.len() { rows.clone() } else { rows.take(&share.into())? };
                function.call(rows, &mut state.of(key), &out).await?;
            }
        }
        while let Some((key, timer)) = state.next_timer()? {
            function.on_timer(timer, &mut state.of(&key), &out).await?;
        }
        function.end_epoch(&mut state, &out).await
    }
}
