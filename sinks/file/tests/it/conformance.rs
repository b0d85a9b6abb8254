//! The library's conformance kit, in each mode.

use std::sync::Arc;

use fanfold::output::{Mode, OutputFormat};
use fanfold::testing::{SinkFixture, check_sink};
use fanfold::{Result, async_trait};

use crate::support::{Place, Row};

in_both_places![append_conforms, replace_conforms, replace_partitions_conforms];
on_azure![append_conforms, replace_conforms, replace_partitions_conforms];

struct Fixture(Place, Mode);

#[async_trait]
impl SinkFixture for Fixture {
    fn format(&self) -> Arc<dyn OutputFormat> {
        let partition_by = (self.1 == Mode::ReplacePartitions).then_some("label");
        // The kit begins another job in the same place, which a plain replace would refuse at once.
        let replace_foreign = self.1 == Mode::Replace;
        Arc::new(self.0.output().mode(self.1).partition_by(partition_by).replace_foreign(replace_foreign))
    }

    async fn rows(&self) -> Result<Vec<Row>> {
        Ok(self.0.rows().await)
    }

    async fn leftovers(&self) -> Result<Vec<String>> {
        Ok(self.0.leftovers().await)
    }
}

async fn conforms(like: Place, mode: Mode) {
    let fresh = async || Fixture(like.another().await, mode);
    check_sink(fresh).await.unwrap();
}

async fn append_conforms(place: Place) {
    conforms(place, Mode::Append).await;
}

async fn replace_conforms(place: Place) {
    conforms(place, Mode::Replace).await;
}

async fn replace_partitions_conforms(place: Place) {
    conforms(place, Mode::ReplacePartitions).await;
}
