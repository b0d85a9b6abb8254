//! What the monitor needs to know of a job beyond its file.

use super::Job;

impl Job {
    /// Each vertex's name, whether it is a lookup, and the inputs that its settings name.
    pub fn wiring(&self) -> impl Iterator<Item = (&str, bool, Vec<&str>)> {
        self.spec
            .vertices
            .iter()
            .map(|vertex| (vertex.name.as_str(), vertex.lookup, vertex.implied.iter().map(String::as_str).collect()))
    }
}
