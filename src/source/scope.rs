//! What the sources of one run share while its tasks read.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;

/// Lets the sources that read one database do so in one snapshot.
#[derive(Default)]
pub struct RunScope {
    shared: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    endings: Vec<Box<dyn FnOnce() -> BoxFuture<'static, ()> + Send + Sync>>,
}

impl RunScope {
    /// The one value of this type.
    pub fn shared<T: Default + Send + Sync + 'static>(&mut self) -> Arc<T> {
        let value = self.shared.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        value.clone().downcast().unwrap_or_default()
    }

    /// Has this done once the tasks have ended, and before any output is prepared. A crash skips it.
    pub fn on_end<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        ending: impl FnOnce() -> F + Send + Sync + 'static,
    ) {
        self.endings.push(Box::new(|| Box::pin(ending())));
    }

    pub(crate) async fn end(self) {
        for ending in self.endings {
            ending().await;
        }
    }
}
