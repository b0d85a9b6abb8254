//! Map tiles that give each place its nearest other one, which may lie in a neighbouring tile.
//!
//! `cargo run --example tiles -- FOLDER` compiles the lines `name,east,north` in the files of `FOLDER/surveys` into
//! `FOLDER/tiles`. Change a file and run it again: only the tiles around that file's places are rebuilt.

use std::collections::BTreeMap;
use std::path::Path;

use fanfold::arrow::array::RecordBatch;
use fanfold::compiler::{
    Change, Compilation, Compiler, DepGraph, Emitter, IncrementalCompiler, Input, InputLayer, Inputs, Key, OutputLayer,
};
use fanfold::function::{schema_of, to_batch};
use fanfold::output::Mode;
use fanfold::store::Store;
use fanfold::{Error, Job, Result, async_trait};
use fanfold_sink_file::{FileOutput, Format};
use serde::{Deserialize, Serialize};

/// A tile's width and height, and so the distance within which its neighbours hold every place.
const TILE: i64 = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    name: String,
    east: i32,
    north: i32,
}

#[derive(Serialize, Deserialize)]
struct TileRow {
    x: i64,
    y: i64,
    name: String,
    nearest: Option<String>,
}

impl Place {
    fn parse(line: &str) -> Option<Self> {
        let [name, east, north] = line.split(',').collect::<Vec<_>>()[..] else { return None };
        Some(Self { name: name.to_owned(), east: east.parse().ok()?, north: north.parse().ok()? })
    }

    fn tile(&self) -> (i64, i64) {
        (i64::from(self.east).div_euclid(TILE), i64::from(self.north).div_euclid(TILE))
    }

    /// Its own tile and the eight around it.
    fn tiles_reached(&self) -> Vec<Key> {
        let (x, y) = self.tile();
        (x - 1..=x + 1).flat_map(|x| (y - 1..=y + 1).map(move |y| tile_key((x, y)))).collect()
    }

    fn squared_distance(&self, other: &Self) -> i64 {
        i64::from(self.east - other.east).pow(2) + i64::from(self.north - other.north).pow(2)
    }
}

fn tile_key((x, y): (i64, i64)) -> Key {
    Key::new("tiles", format!("{x}/{y}"))
}

async fn read_places(survey: &Input) -> Result<Vec<Place>> {
    let parse = |(index, line)| {
        let mistake = || Error::data(format!("line {} of {} is not `name,east,north`", index + 1, survey.key()));
        Place::parse(line).ok_or_else(mistake)
    };
    survey.read_to_string().await?.lines().enumerate().map(parse).collect()
}

async fn emit_places(survey: &Key, places: &[Place], out: &mut Emitter<Place>) -> Result<()> {
    for place in places {
        for tile in place.tiles_reached() {
            out.emit(survey, &tile, place.clone()).await?;
        }
    }
    Ok(())
}

pub(crate) struct Tiles;

#[async_trait]
impl Compiler for Tiles {
    type Value = Place;

    async fn compile_in(&self, surveys: &Inputs, out: &mut Emitter<Place>) -> Result<()> {
        for survey in surveys {
            emit_places(survey.key(), &read_places(survey).await?, out).await?;
        }
        Ok(())
    }

    async fn compile_out(&self, tile: &Key, places: Vec<(Key, Place)>) -> Result<Option<RecordBatch>> {
        let places: Vec<Place> = places.into_iter().map(|(_, place)| place).collect();
        let mut rows = Vec::new();
        for place in places.iter().filter(|place| tile_key(place.tile()) == *tile) {
            let others = places.iter().filter(|other| !std::ptr::eq(*other, place));
            let nearest = others.map(|other| (place.squared_distance(other), &other.name)).min();
            let nearest = nearest.filter(|(distance, _)| *distance <= TILE * TILE).map(|(_, name)| name.clone());
            let (x, y) = place.tile();
            rows.push(TileRow { x, y, name: place.name.clone(), nearest });
        }
        // A tile that only its neighbours' places reach is empty.
        if rows.is_empty() { Ok(None) } else { to_batch(&rows).map(Some) }
    }
}

#[async_trait]
impl IncrementalCompiler for Tiles {
    /// The places of the new and changed surveys, so that those are read once.
    type Carry = BTreeMap<Key, Vec<Place>>;

    async fn update_dep_graph(
        &self,
        surveys: &Inputs,
        changes: &[Change],
        mut graph: DepGraph,
    ) -> Result<(DepGraph, Self::Carry)> {
        let mut parsed = BTreeMap::new();
        for survey in changes.iter().filter_map(|change| surveys.get(change.key())) {
            let places = read_places(survey).await?;
            graph.remove_input(survey.key());
            places.iter().flat_map(Place::tiles_reached).for_each(|tile| graph.add(survey.key(), &tile));
            parsed.insert(survey.key().clone(), places);
        }
        Ok((graph, parsed))
    }

    async fn compile_in_pruned(
        &self,
        surveys: &Inputs,
        _: &DepGraph,
        parsed: &Self::Carry,
        out: &mut Emitter<Place>,
    ) -> Result<()> {
        for survey in surveys {
            match parsed.get(survey.key()) {
                Some(places) => emit_places(survey.key(), places, out).await?,
                None => emit_places(survey.key(), &read_places(survey).await?, out).await?,
            }
        }
        Ok(())
    }
}

/// Gives a compilation its layers in `folder`.
pub(crate) fn layered(compilation: Compilation, folder: &Path) -> Result<Compilation> {
    let tiles = FileOutput::new(folder.join("tiles"), Format::Csv).partition_by(["x", "y"]);
    Ok(compilation.input(InputLayer::new("surveys", Store::local(folder.join("surveys"))?)).output(OutputLayer::new(
        "tiles",
        schema_of::<TileRow>()?,
        tiles.mode(Mode::ReplacePartitions),
    )))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::path::PathBuf::from(std::env::args_os().nth(1).ok_or("usage: tiles FOLDER")?);
    let compilation = layered(Compilation::incremental(Tiles), &folder)?;
    let report = Job::new("tiles").journal(Store::local(folder.join("journal"))?).compile(compilation).run().await?;
    let count = |vertex, counter| report.counters.vertex(vertex).get(counter);
    let (read, built) = (count("compile_in", "files"), count("compile_out", "built"));
    println!("{:?}: surveys compiled: {read}, tiles built: {built}", report.outcome);
    Ok(())
}
