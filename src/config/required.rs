//! The keys without which a source, transform or output cannot be made.

use std::path::PathBuf;

use super::Key;
use super::spec::{KeySpec, Presence};
use super::values::Values;

/// What a [`Kind`](super::Kind)'s constructor takes: a [`Key`], a [`OneOf`], the [`JobFolder`], or a tuple of up to
/// four of those. Only this crate implements it.
pub trait Required: Send + Sync + 'static {
    /// What the constructor is given.
    type Value;

    /// The keys' declarations.
    fn specs(&self) -> Vec<KeySpec>;

    /// Parses every key before it gives up on any, so that all mistakes are found.
    fn read(&self, values: &mut Values) -> Option<Self::Value>;
}

/// Keys of which a job file gives exactly one. [`Key::or`] makes it.
pub struct OneOf<T>(pub(super) Vec<Key<T>>);

impl<T> OneOf<T> {
    /// Adds another.
    #[must_use]
    pub fn or(mut self, other: Key<T>) -> Self {
        self.0.push(other);
        self
    }
}

/// Gives a constructor the job file's folder, where relative paths start. It is no key.
pub struct JobFolder;

impl<T: 'static> Required for Key<T> {
    type Value = T;

    fn specs(&self) -> Vec<KeySpec> {
        vec![KeySpec { presence: Presence::Required, ..self.spec.clone() }]
    }

    fn read(&self, values: &mut Values) -> Option<T> {
        self.value(values)
    }
}

impl<T: 'static> Required for OneOf<T> {
    type Value = T;

    fn specs(&self) -> Vec<KeySpec> {
        let presence = Presence::OneOf(self.0.iter().map(|key| key.spec.name).collect());
        self.0.iter().map(|key| KeySpec { presence: presence.clone(), ..key.spec.clone() }).collect()
    }

    fn read(&self, values: &mut Values) -> Option<T> {
        let mut given = Vec::from_iter(self.0.iter().filter_map(|key| key.value(values)));
        given.pop().filter(|_| given.is_empty())
    }
}

impl Required for JobFolder {
    type Value = PathBuf;

    fn specs(&self) -> Vec<KeySpec> {
        Vec::new()
    }

    fn read(&self, values: &mut Values) -> Option<PathBuf> {
        Some(values.folder.clone())
    }
}

impl Required for () {
    type Value = ();

    fn specs(&self) -> Vec<KeySpec> {
        Vec::new()
    }

    fn read(&self, _: &mut Values) -> Option<()> {
        Some(())
    }
}

macro_rules! required_tuple {
    ($($part:ident $index:tt),+) => {
        impl<$($part: Required),+> Required for ($($part,)+) {
            type Value = ($($part::Value,)+);

            fn specs(&self) -> Vec<KeySpec> {
                [$(self.$index.specs()),+].concat()
            }

            fn read(&self, values: &mut Values) -> Option<Self::Value> {
                let read = ($(self.$index.read(values),)+);
                Some(($(read.$index?,)+))
            }
        }
    };
}

required_tuple!(A 0, B 1);
required_tuple!(A 0, B 1, C 2);
required_tuple!(A 0, B 1, C 2, D 3);
