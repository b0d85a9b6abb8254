//! Named steps at which a test can kill or pause the process.

/// Marks a step between two effects, such as `file.renamed`. It compiles to nothing in a release build.
///
/// In a debug build on Unix, `FANFOLD_FAIL_POINT=SIGNAL@STEP#N` makes the process send itself `kill`, `stop`, `term`
/// or `int` the `N`th time that it passes `STEP`; `#N` defaults to 1, and the step `*` matches all. With
/// `FANFOLD_FAIL_POINT=list`, each step is printed to stderr as `fail point: STEP`.
#[inline(always)]
pub fn fail_point(step: &str) {
    #[cfg(all(debug_assertions, unix))]
    armed::pass(step);
    #[cfg(not(all(debug_assertions, unix)))]
    let _ = step;
}

#[cfg(all(debug_assertions, unix))]
mod armed {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use rustix::process::{Signal, getpid, kill_process};

    static SETTING: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("FANFOLD_FAIL_POINT").ok());
    static PASSED: AtomicU64 = AtomicU64::new(0);

    pub(super) fn pass(step: &str) {
        let Some(setting) = SETTING.as_deref() else { return };
        let Some((signal, target)) = setting.split_once('@') else { return eprintln!("fail point: {step}") };
        let (wanted, nth) = target.split_once('#').unwrap_or((target, "1"));
        if (wanted != "*" && wanted != step) || nth.parse() != Ok(PASSED.fetch_add(1, Ordering::SeqCst) + 1) {
            return;
        }
        eprintln!("fail point: {signal} at {step}");
        let signal = match signal {
            "stop" => Signal::STOP,
            "term" => Signal::TERM,
            "int" => Signal::INT,
            _ => Signal::KILL,
        };
        if kill_process(getpid(), signal).is_ok() {
            // Lets the signal act before this thread goes on to the next effect.
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }
}
