//! A table's folder, with the kernel's engine for it.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use delta_kernel::{Engine, KernelError};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use fanfold::store::Store;
use fanfold::{Error, ErrorKind, Result};
use url::Url;

use crate::objects::{Objects, ROOT};

const BATCH_ROWS: NonZero<usize> = NonZero::new(8192).unwrap();

/// The engine decodes on its runtime's threads, which must not be those that renew a job's lease.
static EXECUTOR: LazyLock<Result<Arc<TokioMultiThreadExecutor>>> = LazyLock::new(|| {
    let started = TokioMultiThreadExecutor::new_owned_runtime(None, None);
    started.map(Arc::new).map_err(|cause| Error::transient("cannot start threads").because(cause))
});

#[derive(Clone)]
pub struct Storage {
    store: Store,
    executor: Arc<TokioMultiThreadExecutor>,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) root: Url,
}

impl Storage {
    pub fn new(store: Store) -> Result<Self> {
        let executor = EXECUTOR.clone()?;
        let engine = DefaultEngineBuilder::new(Arc::new(Objects(store.clone())))
            .with_task_executor(executor.clone())
            .with_batch_size(BATCH_ROWS)
            .build();
        let root = Url::parse(&format!("memory:///{ROOT}"))
            .map_err(|cause| Error::invalid("cannot name the table").because(cause))?;
        Ok(Self { store, executor, engine: Arc::new(engine), root })
    }

    pub fn location(&self) -> String {
        self.store.location()
    }

    /// Waits for a call to the table's store.
    pub fn wait<T: Send + 'static, F: Future<Output = T> + Send + 'static>(&self, call: impl FnOnce(Store) -> F) -> T {
        self.executor.block_on(call(self.store.clone()))
    }

    /// A store's own error keeps its kind, so that an outage is waited out.
    pub(crate) fn failure(&self, mut cause: KernelError) -> Error {
        while let KernelError::Backtraced { source, .. } = cause {
            cause = *source;
        }
        let first: &dyn std::error::Error = match &cause {
            KernelError::ObjectStore(inner) => inner,
            KernelError::Parquet(inner) => inner,
            KernelError::Arrow(inner) => inner,
            other => other,
        };
        if let Some(own) =
            std::iter::successors(Some(first), |error| error.source()).find_map(|error| error.downcast_ref::<Error>())
        {
            return own.clone();
        }
        let location = self.location();
        let said = cause.to_string().replace(self.root.as_str(), &format!("{location}/"));
        let error = Error::refused(format!("cannot read the Delta table {location}: {said}"));
        match said.contains("not found") {
            true => error.with_help("the file may have been vacuumed; restore it, or read a later version"),
            false => error,
        }
    }
}

/// Runs blocking work away from the runtime's own threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|cause| Error::new(ErrorKind::Panic, "cannot use the Delta table").because(cause))?
}
