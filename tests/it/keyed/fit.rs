use fanfold::dag::Edge;
use fanfold::keyed::TaskState;
use fanfold::runtime::Inputs;
use fanfold::source::IterSource;

use super::*;

fn counter_by(keying: Keying) -> Function {
    function::keyed_rows(keying, || Script(|_, state| count(&COUNT, state), |_, _| Ok(None)))
}

#[tokio::test]
async fn a_changed_key_time_or_definition_is_refused_until_the_state_is_reset() {
    let mut stream = Stream::new();
    stream.run(counter(), &[("a", 0)]).await;
    for (changed, part) in [
        (Keying::by(["at"]).event_time("at", Duration::ZERO), "key"),
        (Keying::by(["key"]), "event time"),
        (keying().definition("in cents"), "definition"),
    ] {
        let refusal = stream.refusal(counter_by(changed), &[]).await;
        assert!(refusal.starts_with(&format!("its {part} has changed")), "{refusal}");
    }
    let more_patient = counter_by(Keying::by(["key"]).event_time("at", Duration::from_secs(1)));
    assert_eq!(stream.run(more_patient, &[("a", 0)]).await, ["a 2"]);

    stream.options = RunOptions::new().reset_state(true).force(true);
    assert_eq!(stream.run(counter_by(keying().definition("in cents")), &[]).await, ["a 1", "a 2"]);
}

#[tokio::test]
async fn state_is_not_left_behind_by_a_renamed_vertex() {
    let mut stream = Stream::new();
    stream.run(counter(), &[("a", 0)]).await;
    (stream.vertex, stream.options) = ("renamed", RunOptions::new().force(true));
    let expected = "the state holds the windows or keys of `it`, which the job no longer has";
    assert_eq!(stream.refusal(counter(), &[("a", 0)]).await, expected);
}

#[tokio::test]
async fn a_plain_run_starts_from_nothing_and_an_incremental_one_continues_from_it() {
    let mut stream = Stream::new();
    stream.incremental = false;
    assert_eq!(stream.run(counter(), &[("a", 0)]).await, ["a 1"]);
    assert_eq!(stream.run(counter(), &[("a", 0)]).await, ["a 1", "a 2"]);
    stream.incremental = true;
    assert_eq!(stream.run(counter(), &[("a", 0)]).await, ["a 3"]);

    stream.incremental = false;
    assert!(stream.refusal(counter(), &[]).await.starts_with("a full run would discard"));
    stream.options = RunOptions::new().force(true);
    assert_eq!(stream.run(counter(), &[]).await, ["a 1", "a 2", "a 3"]);
}

#[tokio::test]
async fn with_no_key_all_rows_share_one_state() {
    let mut stream = Stream::new();
    stream.parallelism = 3;
    let lines = stream.run(counter_by(Keying::by::<&str>([])), &[("a", 0), ("b", 0), ("c", 0)]).await;
    assert_eq!(lines, ["a 1", "b 2", "c 3"]);
}

#[tokio::test]
async fn a_check_finds_wrong_columns_and_edges() {
    let stream = Stream::new();
    let mistake = async |job: Job| job.check().await.unwrap_err().message().to_owned();
    assert!(mistake(stream.job(counter_by(Keying::by(["kee"])))).await.contains("`kee`"));
    let textual = counter_by(Keying::by(["at"]).event_time("key", Duration::ZERO));
    assert_eq!(mistake(stream.job(textual)).await, "the event time `key` is text");

    let over = |edge| stream.job(counter()).vertex(Vertex::transform("other", counter()).input_via("log", edge));
    let expected = "its state is keyed, so the edge from `log` cannot be one-to-one";
    assert_eq!(mistake(over(Edge::one_to_one())).await, expected);
    over(Edge::scatter_gather(["key"]).sorted_by("at")).check().await.unwrap();
}

#[tokio::test]
async fn a_lookup_can_be_a_side_input_but_cannot_feed_the_state() {
    /// Counts from the size of its side input.
    struct Counter(u64);

    impl KeyedRowFunction for Counter {
        type In = Row;
        type Out = Line;

        fn side_inputs(&self) -> Vec<String> {
            vec!["side".to_owned()]
        }

        async fn start_epoch(&mut self, mut side: Inputs, _: &mut TaskState, _: &mut Emitter<Line>) -> Result<()> {
            self.0 = side.take("side")?.next_batch().await?.map_or(0, |batch| batch.num_rows() as u64);
            Ok(())
        }

        async fn call(&mut self, _: Row, state: &mut KeyState<'_>, out: &mut Emitter<Line>) -> Result<()> {
            let count = state.get(&COUNT)?.unwrap_or(0) + self.0;
            state.set(&COUNT, &count)?;
            out.emit(Line { text: count.to_string() }).await
        }
    }

    let (mut stream, output) = (Stream::new(), MemoryOutput::new());
    stream.parallelism = 3;
    let row = |at| Row { key: "a".to_owned(), at };
    let with_lookup = |stream: &Stream, function| {
        let side = Vertex::source("side", IterSource::new(move || [row(0), row(0)])).lookup();
        let other = Vertex::transform("other", function).input("log").input("side");
        stream.job(counter()).vertex(side).vertex(other).output(Output::new("other", output.clone()).input("other"))
    };
    let refusal = with_lookup(&stream, counter()).check().await.unwrap_err();
    assert_eq!(refusal.message(), "`side` is a lookup, so every run would add it to the state");
    for at in 0..2 {
        stream.log.push(row(at));
        with_lookup(&stream, function::keyed_rows(keying(), || Counter(0))).run().await.unwrap();
    }
    let lines = output.batches().into_iter().flat_map(|batch| from_batch::<Line>(&batch).unwrap());
    assert_eq!(Vec::from_iter(lines.map(|line| line.text)), ["2", "4"]);
}
