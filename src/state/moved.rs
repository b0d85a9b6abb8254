//! Follows files that moved together with the journal, as when a project's folder is renamed or mounted elsewhere.

/// The folder that moved: what is left of the journal's two locations without their common ending.
pub(super) struct Move {
    from: String,
    to: String,
}

impl Move {
    pub(super) fn between(then: &str, now: &str) -> Option<Self> {
        let (mut from, mut to) = (then, now);
        while let (Some((from_parent, a)), Some((to_parent, b))) = (from.rsplit_once('/'), to.rsplit_once('/'))
            && a == b
        {
            (from, to) = (from_parent, to_parent);
        }
        (then != now).then(|| Self { from: format!("{from}/"), to: format!("{to}/") })
    }

    /// Where a file is now, if it lay in the folder that moved.
    pub(super) fn follow(&self, location: &str) -> Option<String> {
        location.strip_prefix(&self.from).map(|rest| format!("{}{rest}", self.to))
    }
}
