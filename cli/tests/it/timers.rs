//! The library's timer example, with a real sink and real kills.

#[expect(dead_code, reason = "the example's main")]
#[path = "../../../examples/views_and_clicks.rs"]
mod example;

use std::path::Path;
use std::process::Command;

use fanfold::Output;
use fanfold::store::Store;
use fanfold_sink_file::{FileOutput, Format};

use self::example::{Event, Joined, LATENESS, MINUTE, PATIENCE};

/// Makes the test one run of the job, in a process that can be killed.
const ONE_RUN: &str = "FANFOLD_TEST_ONE_RUN";

/// In the order of arrival. The last one lets every other timer fire.
fn events() -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(8);
    let mut events = Vec::new();
    for view in 0..300 {
        // Whole minutes put many events right on the bounds.
        let at = random.i64(0..120) * MINUTE;
        events.extend((view % 10 != 0).then(|| Event { view, at, page: Some(format!("/{}", view % 7)) }));
        events.extend((0..random.u8(..3)).map(|_| Event { view, at: at + random.i64(-3..14) * MINUTE, page: None }));
    }
    let lateness = LATENESS.as_secs() as i64 / 60;
    events.sort_by_cached_key(|event| event.at + random.i64(0..=lateness) * MINUTE);
    events.push(Event { view: -1, at: 1000 * MINUTE, page: None });
    events
}

fn expected(events: &[Event]) -> Vec<Joined> {
    let mut rows = Vec::new();
    for (view, page) in events.iter().filter_map(|event| Some((event, event.page.as_ref()?))) {
        let belongs = |click: &&Event| click.view == view.view && (0..=PATIENCE).contains(&(click.at - view.at));
        let clicks = events.iter().filter(|event| event.page.is_none()).filter(belongs);
        let mut times: Vec<_> = clicks.map(|click| Some(click.at)).collect();
        times.resize(times.len().max(1), None);
        rows.extend(times.into_iter().map(|clicked_at| Joined { view: view.view, page: page.clone(), clicked_at }));
    }
    rows.sort();
    rows
}

fn published(folder: &Path) -> Vec<Joined> {
    let mut rows = Vec::new();
    for file in std::fs::read_dir(folder.join("out")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        rows.extend(text.lines().map(|line| serde_json::from_str::<Joined>(line).unwrap()));
    }
    rows.sort();
    rows
}

async fn run(folder: &Path, events: &[Event], parallelism: usize, incremental: bool) {
    let output = FileOutput::new(folder.join("out").to_str().unwrap(), Format::Jsonl);
    let job = example::job(events).journal(Store::local(folder.join("journal")).unwrap());
    let job = job.incremental(incremental).parallelism(parallelism);
    job.output(Output::new("out", output).input("joined")).run().await.unwrap();
}

#[tokio::test]
async fn any_cut_gives_the_same_rows_across_kills_and_changes_of_parallelism() {
    let events = events();
    if let Ok(one_run) = std::env::var(ONE_RUN) {
        let (folder, arrived, parallelism): (String, usize, usize) = serde_json::from_str(&one_run).unwrap();
        return run(folder.as_ref(), &events[..arrived], parallelism, true).await;
    }
    let expected = expected(&events);
    assert!(expected.iter().filter(|row| row.clicked_at.is_none()).count() > 50);

    let plain = tempfile::tempdir().unwrap();
    run(plain.path(), &events, 3, false).await;
    assert_eq!(published(plain.path()), expected);

    let mut kills = 0;
    for (seed, most) in [(1, 40), (2, 150), (3, 600)] {
        let (folder, mut random, mut arrived) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed), 0);
        while arrived < events.len() {
            arrived = events.len().min(arrived + random.usize(1..most));
            let ended = Command::new(std::env::current_exe().unwrap())
                .arg("timers::any_cut")
                .env(ONE_RUN, serde_json::to_string(&(folder.path(), arrived, random.usize(1..6))).unwrap())
                .env("FANFOLD_FAIL_POINT", format!("kill@*#{}", random.u32(1..50)))
                .output()
                .unwrap();
            assert!(ended.status.code().is_none_or(|code| code == 0), "{ended:?}");
            kills += usize::from(ended.status.code().is_none());
        }
        run(folder.path(), &events, 2, true).await;
        assert_eq!(published(folder.path()), expected, "seed {seed}");
    }
    assert!(kills >= 5, "only {kills} runs were killed");
}
