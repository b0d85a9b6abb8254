//! The `validate` transform.

use fanfold::arrow::array::{Array, BooleanBufferBuilder};
use fanfold::constraints::{Constraints, RowRules};
use fanfold::dag::{Blueprint, InputSchemas, Transform, Volatility};
use fanfold::runtime::{Rejection, Rows};
use fanfold::{Error, Result, async_trait};

use crate::condition::{Condition, Conditions, Verdicts, definition};
use crate::errors::all_or_mistakes;

/// Sends each row that breaks a rule to the port `rejected`, and passes the others on.
///
/// As in a CHECK constraint, a rule that gives null is kept. A row is rejected once, for the first rule that is
/// false or that raises an error on it.
///
/// ```
/// use fanfold::Vertex;
/// use fanfold::dag::RejectLimit;
/// use fanfold_transform_sql::Validate;
///
/// let rules = Validate::new().rule("positive_amount", "amount > 0").rule("has_email", "email is not null");
/// let clean = Vertex::transform("clean", rules).input("raw").max_rejected(RejectLimit::Percent(1.0));
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Validate {
    rules: Vec<(String, String)>,
    /// For each rule, how messages spell its condition.
    shown: Vec<String>,
    constraints: Constraints,
}

impl Validate {
    /// A transform with no rules yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a SQL condition. Its name is the `reason` of the rows that it rejects.
    pub fn rule(self, name: impl Into<String>, condition: impl Into<String>) -> Self {
        let condition = condition.into();
        self.rule_shown_as(name, condition.clone(), condition)
    }

    /// Rejects, as `duplicate`, each row that has the values of an earlier one in all these columns. Nulls differ.
    pub fn unique(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.constraints.unique = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Rejects, as `no_reference`, each row whose value in `column` is neither null nor in `target`, which is
    /// `vertex.column`. That vertex need not be given as an input.
    pub fn references(mut self, column: impl Into<String>, target: impl Into<String>) -> Self {
        self.constraints.references.push((column.into(), target.into()));
        self
    }

    /// Rejects, as `refused`, each row that one of these outputs would refuse. They must take this vertex's rows.
    pub fn fits(mut self, outputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.constraints.fits = outputs.into_iter().map(Into::into).collect();
        self
    }

    /// As [`Validate::rule`], for a condition that holds a secret: the `message` of rejected rows has `shown` instead.
    pub(crate) fn rule_shown_as(
        mut self,
        name: impl Into<String>,
        condition: impl Into<String>,
        shown: impl Into<String>,
    ) -> Self {
        self.rules.push((name.into(), condition.into()));
        self.shown.push(shown.into());
        self
    }
}

#[async_trait]
impl Transform for Validate {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        if self.rules.is_empty() && self.constraints.is_empty() {
            return Err(Error::invalid("it has no rules")
                .with_help("add one, such as rules = { positive_amount = \"amount > 0\" }, or `fits`")
                .with_setting("rules"));
        }
        let schema = self.constraints.checked_inputs(inputs).merged()?;
        let conditions = Conditions::new(&schema, inputs)?;
        let rules = all_or_mistakes(self.rules.iter().enumerate().map(|(index, (name, sql))| {
            let setting = format!("rules.{name}");
            if name.is_empty() || self.rules[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::invalid(format!("the rule `{sql}` needs a name of its own")).with_setting(setting));
            }
            Ok((name.clone(), conditions.compile(sql, &setting)?, self.shown[index].clone()))
        }))?;
        let routes_by = rules.iter().find_map(|(_, condition, _)| condition.volatile_call.clone());
        let volatility = Volatility { routes_by, ..inputs.volatility() };
        let blueprint = self.constraints.plan(inputs, Validator { rules })?;
        Ok(blueprint.volatility(volatility).defined_by(definition(&self.rules) + &self.constraints.definition()))
    }

    fn implied_inputs(&self) -> Vec<String> {
        self.constraints.referenced()
    }
}

struct Validator {
    rules: Vec<(String, Condition, String)>,
}

impl RowRules for Validator {
    fn check(&self, rows: &Rows) -> Vec<(usize, Rejection)> {
        let mut keep = BooleanBufferBuilder::new(rows.len());
        keep.append_n(rows.len(), true);
        let mut rejections = Vec::new();
        for (name, rule, shown) in &self.rules {
            let Verdicts { values, errors } = rule.judge(rows.batch());
            let not_true = !values.values();
            let broken = not_true.set_indices().filter(|&row| values.is_valid(row)).map(|row| (row, None));
            for (row, error) in broken.chain(errors.iter().map(|(row, cause)| (*row, Some(cause)))) {
                if !keep.get_bit(row) {
                    continue;
                }
                keep.set_bit(row, false);
                let message = match error {
                    Some(cause) if *shown == rule.sql => format!("`{shown}` failed: {cause}"),
                    // The cause may quote what is hidden.
                    Some(_) => format!("`{shown}` failed"),
                    None => format!("`{shown}` is false"),
                };
                rejections.push((row, rule.column.iter().fold(Rejection::new(name, message), Rejection::column)));
            }
        }
        rejections.sort_by_key(|(row, _)| *row);
        rejections
    }
}
