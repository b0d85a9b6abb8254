//! The `filter` transform.

use fanfold::dag::{Blueprint, InputSchemas, Processor, Transform, Volatility};
use fanfold::runtime::{Collector, Inputs};
use fanfold::{Result, async_trait};

use crate::condition::{Condition, Conditions, passing_on};

const DROPPED: &str = "dropped";

/// Passes on the rows for which a SQL condition is true, and counts the others as `dropped`.
///
/// ```
/// use fanfold::Vertex;
/// use fanfold_transform_sql::Filter;
///
/// let paid = Vertex::transform("paid", Filter::new("status = 'paid' and amount > 0")).input("raw");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Filter {
    condition: String,
}

impl Filter {
    /// `condition` is what would follow `WHERE`.
    pub fn new(condition: impl Into<String>) -> Self {
        Self { condition: condition.into() }
    }
}

#[async_trait]
impl Transform for Filter {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        let schema = inputs.merged()?;
        let condition = Conditions::new(&schema, inputs)?.compile(&self.condition, "where")?;
        let volatility = Volatility { drops_by: condition.volatile_call.clone(), ..inputs.volatility() };
        let blueprint = Blueprint::new(Keep(condition)).depends(passing_on(&schema)).volatility(volatility);
        Ok(blueprint.defined_by(&self.condition).emits(schema))
    }
}

struct Keep(Condition);

#[async_trait]
impl Processor for Keep {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let mut input = inputs.merged()?;
        out.count(DROPPED, 0);
        while let Some(rows) = input.next_rows().await? {
            let keep = self.0.matches(&rows)?;
            out.count(DROPPED, keep.false_count() as u64);
            out.emit_where(&rows, &keep).await?;
        }
        Ok(())
    }
}
