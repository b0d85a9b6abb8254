//! One `type` of source, transform or output, with its keys.

use std::sync::Arc;

use super::spec::KeySpec;
use super::values::Values;
use super::{Key, Required};

type Make<T> = Arc<dyn Fn(&mut Values) -> Option<T> + Send + Sync>;
type Change<T> = Box<dyn FnOnce(T) -> T>;
type Setter<T> = Arc<dyn Fn(&mut Values) -> Option<Change<T>> + Send + Sync>;

/// One value of `type` in a job file, and how its keys make a `T`.
///
/// Making one must touch no file and no server: `fanfold check --offline` does it too.
#[must_use]
#[derive(Clone)]
pub struct Kind<T> {
    pub(super) name: &'static str,
    specs: Vec<KeySpec>,
    make: Make<T>,
    optional: OptionalKeys<T>,
}

/// Keys that each change a `T` if they are given.
#[must_use]
#[derive(Clone)]
pub struct OptionalKeys<T> {
    specs: Vec<KeySpec>,
    setters: Vec<Setter<T>>,
}

impl<T: 'static> Kind<T> {
    /// A kind that `make` builds from the values of its required keys.
    pub fn new<R: Required>(name: &'static str, required: R, make: fn(R::Value) -> T) -> Self {
        let specs = required.specs();
        let make = Arc::new(move |values: &mut Values| required.read(values).map(make));
        Self { name, specs, make, optional: OptionalKeys::default() }
    }

    /// Adds an optional key. `set` is called if the job file gives it, and is usually a builder method of `T`.
    pub fn key<V: 'static>(mut self, key: Key<V>, set: fn(T, V) -> T) -> Self {
        self.optional = self.optional.key(key, set);
        self
    }

    /// Its `type`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// All of its keys.
    #[cfg(feature = "internal-api")]
    pub fn specs(&self) -> &[KeySpec] {
        &self.specs
    }

    /// `None` if a required key is absent or has a mistake. An optional key with a mistake is passed over.
    #[cfg(feature = "internal-api")]
    pub fn build(&self, values: &mut Values) -> Option<T> {
        (self.make)(values)
    }

    /// Converts what the keys so far have made.
    pub fn map<U: 'static>(self, convert: impl Fn(T) -> U + Send + Sync + 'static) -> Kind<U> {
        // The optional keys are folded into the constructor, after which `specs` and `build` cover them.
        let Self { name, specs, make, optional } = self;
        let specs = [&specs, optional.specs()].concat();
        let make = Arc::new(move |values: &mut Values| {
            let (made, change) = (make(values), optional.read(values));
            made.map(change).map(&convert)
        });
        Kind { name, specs, make, optional: OptionalKeys::default() }
    }
}

impl<T> Default for OptionalKeys<T> {
    fn default() -> Self {
        Self { specs: Vec::new(), setters: Vec::new() }
    }
}

impl<T: 'static> OptionalKeys<T> {
    /// Adds a key.
    pub fn key<V: 'static>(mut self, key: Key<V>, set: fn(T, V) -> T) -> Self {
        self.specs.push(key.spec.clone());
        self.setters.push(Arc::new(move |values| {
            let value = key.value(values)?;
            Some(Box::new(move |target| set(target, value)))
        }));
        self
    }

    /// The keys' declarations.
    pub fn specs(&self) -> &[KeySpec] {
        &self.specs
    }

    /// Parses the keys that are given, and returns what they do to a `T`.
    pub fn read(&self, values: &mut Values) -> impl FnOnce(T) -> T + use<T> {
        let changes: Vec<Change<T>> = self.setters.iter().filter_map(|setter| setter(values)).collect();
        move |target| changes.into_iter().fold(target, |target, change| change(target))
    }
}
