//! Switches with which the simulation shows that each safeguard of the protocol is needed.

/// Names the safeguard that follows, and says what a protocol without it would do here instead.
///
/// It expands to nothing outside this crate's unit tests, and in them acts only on a thread that has asked for it.
macro_rules! without {
    ($safeguard:ident, let $name:ident = $instead:expr) => {
        #[cfg(test)]
        let $name = if crate::simulation::Safeguard::$safeguard.is_removed() { $instead } else { $name };
    };
    ($safeguard:ident, $instead:expr) => {
        #[cfg(test)]
        if crate::simulation::Safeguard::$safeguard.is_removed() {
            $instead;
        }
    };
}
