//! The tile example, over real files and with real kills.

#[expect(dead_code, reason = "the example's main")]
#[path = "../../examples/tiles.rs"]
mod example;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use fanfold::compiler::{Compilation, Key};
use fanfold::store::Store;
use fanfold::testing::check_compiler;
use fanfold::{Job, Outcome, Report};

use self::example::{Tiles, layered};

/// Set for the copy of a test that is there to be killed.
const DOOMED_IN: &str = "FANFOLD_TEST_TILES";

type Surveys = BTreeMap<String, Vec<(String, i32, i32)>>;
/// By the tile's folder: its one file's name, and its text.
type TileFiles = BTreeMap<String, (String, String)>;

async fn compile(folder: &Path, is_incremental: bool) -> Report {
    let compilation = if is_incremental { Compilation::incremental(Tiles) } else { Compilation::new(Tiles) };
    let job = Job::new("tiles").journal(Store::local(folder.join("journal")).unwrap()).parallelism(2);
    job.compile(layered(compilation, folder).unwrap()).run().await.unwrap()
}

fn write_survey(folder: &Path, name: &str, places: &[(String, i32, i32)]) {
    let lines: String = places.iter().map(|(name, east, north)| format!("{name},{east},{north}\n")).collect();
    fs::create_dir_all(folder.join("surveys")).unwrap();
    fs::write(folder.join("surveys").join(name), lines).unwrap();
}

async fn tile_files(folder: &Path) -> TileFiles {
    let mut tiles = TileFiles::new();
    for file in Store::local(folder.join("tiles")).unwrap().list().await.unwrap() {
        let Some((tile, name)) = file.key.rsplit_once('/') else { continue };
        let text = fs::read_to_string(folder.join("tiles").join(&file.key)).unwrap();
        assert_eq!(tiles.insert(tile.to_owned(), (name.to_owned(), text)), None, "{tile} has two files");
    }
    tiles
}

fn texts(tiles: &TileFiles) -> Vec<(&str, &str)> {
    tiles.iter().map(|(tile, (_, text))| (tile.as_str(), text.as_str())).collect()
}

fn tiles_reached(places: &[(String, i32, i32)]) -> BTreeSet<String> {
    let around = |at: i32| at.div_euclid(100) - 1..=at.div_euclid(100) + 1;
    let tiles = |&(_, east, north)| around(east).flat_map(move |x| around(north).map(move |y| format!("x={x}/y={y}")));
    places.iter().flat_map(tiles).collect()
}

/// Adds, changes, touches or removes one survey.
fn edit(folder: &Path, surveys: &mut Surveys, random: &mut fastrand::Rng) {
    let name = format!("{}.csv", random.u8(..7));
    match (surveys.get(&name), random.u8(..4)) {
        (Some(_), 0) => {
            surveys.remove(&name);
            fs::remove_file(folder.join("surveys").join(name)).unwrap();
        }
        (Some(places), 1) => write_survey(folder, &name, places),
        _ => {
            let (east, count) = (random.i32(-500..500), random.usize(..4));
            let place = |_| (format!("p{}", random.u32(..)), east + random.i32(0..150), random.i32(-80..80));
            let places: Vec<_> = (0..count).map(place).collect();
            write_survey(folder, &name, &places);
            surveys.insert(name, places);
        }
    }
}

async fn random_history_equals_full_runs(test: &str, is_incremental: bool) {
    if let Some(folder) = std::env::var_os(DOOMED_IN) {
        compile(Path::new(&folder), is_incremental).await;
        return;
    }
    let (temporary, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(u64::from(is_incremental)));
    let (folder, mut surveys, mut kills) = (temporary.path(), Surveys::new(), 0);
    for step in 0..24 {
        let (earlier, old_files) = (surveys.clone(), tile_files(folder).await);
        let mut affected = BTreeSet::new();
        let is_killed = step % 2 == 1;
        // The inputs change again after a kill, so that the next run has to recover and then build on that.
        for round in 0..=u8::from(is_killed) {
            if round == 1 {
                let mut doomed = Command::new(std::env::current_exe().unwrap());
                doomed.args(["--exact", test]).env(DOOMED_IN, folder);
                let ended = doomed.env("FANFOLD_FAIL_POINT", format!("kill@*#{}", random.u8(1..36))).output().unwrap();
                assert!(matches!(ended.status.code(), None | Some(0)), "{ended:?}");
                kills += u32::from(ended.status.code().is_none());
            }
            for _ in 0..random.u8(1..4) {
                edit(folder, &mut surveys, &mut random);
            }
            for name in earlier.keys().chain(surveys.keys()).filter(|name| earlier.get(*name) != surveys.get(*name)) {
                affected
                    .extend(earlier.get(name).into_iter().chain(surveys.get(name)).flat_map(|it| tiles_reached(it)));
            }
        }
        let report = compile(folder, is_incremental).await;

        let fresh = tempfile::tempdir().unwrap();
        fs::create_dir(fresh.path().join("surveys")).unwrap();
        surveys.iter().for_each(|(name, places)| write_survey(fresh.path(), name, places));
        compile(fresh.path(), false).await;
        let files = tile_files(folder).await;
        assert_eq!(texts(&files), texts(&tile_files(fresh.path()).await), "step {step}");
        for (tile, file) in old_files.iter().filter(|(tile, _)| !affected.contains(*tile)) {
            assert_eq!(files.get(tile), Some(file), "step {step} rebuilt {tile}");
        }
        if is_incremental && !is_killed {
            let is_needed = |(name, places): &(&String, &Vec<_>)| {
                earlier.get(*name) != Some(*places) || !tiles_reached(places).is_disjoint(&affected)
            };
            let needed = surveys.iter().filter(is_needed).count() as u64;
            assert_eq!(report.counters.vertex("compile_in").get("files"), needed, "step {step}");
        }
    }
    // A release build has no fail points.
    assert!(kills >= 4 || !cfg!(debug_assertions), "only {kills} runs were killed");
}

#[tokio::test]
async fn incremental_runs_and_kills_equal_full_runs() {
    random_history_equals_full_runs("tiles::incremental_runs_and_kills_equal_full_runs", true).await;
}

#[tokio::test]
async fn plain_runs_and_kills_equal_full_runs() {
    random_history_equals_full_runs("tiles::plain_runs_and_kills_equal_full_runs", false).await;
}

#[tokio::test]
async fn a_tile_follows_its_neighbour_and_goes_with_its_last_place() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    for (name, east) in [("mill", 95), ("pier", 105), ("farm", 950)] {
        write_survey(folder, name, &[(name.to_owned(), east, 5)]);
    }
    compile(folder, true).await;
    let (mill, pier, farm) = ("name,nearest\nmill,pier\n", "name,nearest\npier,mill\n", "name,nearest\nfarm,\n");
    assert_eq!(texts(&tile_files(folder).await), [("x=0/y=0", mill), ("x=1/y=0", pier), ("x=9/y=0", farm)]);
    assert_eq!(compile(folder, true).await.outcome, Outcome::Skipped);

    fs::remove_file(folder.join("surveys/pier")).unwrap();
    compile(folder, true).await;
    assert_eq!(texts(&tile_files(folder).await), [("x=0/y=0", "name,nearest\nmill,\n"), ("x=9/y=0", farm)]);
    assert!(!folder.join("tiles/x=1").exists());
}

#[tokio::test]
async fn the_example_passes_the_compiler_check() {
    let samples =
        [("a", "mill,95,5"), ("a", "mill,395,5"), ("b", "pier,105,5\nfarm,420,0"), ("b", ""), ("c", "inn,0,0")];
    let samples = samples.map(|(name, text)| (Key::new("surveys", name), text));
    let compilation = layered(Compilation::incremental(Tiles), Path::new("unused")).unwrap();
    check_compiler(&compilation, &samples, 1).await.unwrap();
}
