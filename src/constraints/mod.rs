//! The checks of `validate` that look beyond one row: `references`, `unique` and `fits`.

mod keys;
mod memory;
mod references;
mod screen;
mod settle;
mod trial;

use arrow::datatypes::Schema;

use self::references::Reference;
use self::screen::Screen;
use crate::dag::{Blueprint, Dependence, InputSchemas, OrderedConstraints};
use crate::edge::Edge;
use crate::names::known_names;
use crate::rows::{Rejection, Rows};
use crate::{Error, Result};

pub(crate) use self::memory::{VERDICTS, file_key};

/// What a row must keep to, beside the rules on its own values.
#[derive(Debug, Clone, Default)]
pub struct Constraints {
    /// Columns whose values no two rows share.
    pub unique: Vec<String>,
    /// Each column, and the `vertex.column` that must have its value.
    pub references: Vec<(String, String)>,
    /// The outputs that must take the row.
    pub fits: Vec<String>,
}

/// The rules on a row's own values.
pub trait RowRules: Send + Sync + 'static {
    /// The rows that break one, in order.
    fn check(&self, rows: &Rows) -> Vec<(usize, Rejection)>;
}

impl Constraints {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.unique.is_empty() && self.references.is_empty() && self.fits.is_empty()
    }

    /// The vertices and ports that `references` names.
    pub fn referenced(&self) -> Vec<String> {
        self.references.iter().filter_map(|(_, target)| Some(target.rsplit_once('.')?.0.to_owned())).collect()
    }

    /// The inputs whose rows are checked. A referenced one is not, unless it is the only one.
    pub fn checked_inputs(&self, inputs: &InputSchemas) -> InputSchemas {
        let side_inputs = if inputs.iter().count() > 1 { self.referenced() } else { Vec::new() };
        InputSchemas { side_inputs, ..inputs.clone() }
    }

    /// The part of a vertex's definition. `fits` is none: it only rejects what would have failed the run.
    pub fn definition(&self) -> String {
        let unique = self.unique.iter().map(|column| format!("unique\0{column}\0"));
        unique
            .chain(self.references.iter().map(|(column, target)| format!("references\0{column}\0{target}\0")))
            .collect()
    }

    /// A vertex that passes on the rows which keep to the rules and to these, and rejects the others.
    pub fn plan(&self, inputs: &InputSchemas, rules: impl RowRules) -> Result<Blueprint> {
        let checked = self.checked_inputs(inputs);
        let schema = checked.merged()?;
        let references =
            self.references.iter().map(|(column, target)| Reference::plan(&schema, inputs, column, target));
        let references = Vec::from_iter(references);
        let unique = self.unique.iter().filter_map(|name| column_index(&schema, name, "unique").err());
        Error::all(references.iter().filter_map(|found| found.as_ref().err().cloned()).chain(unique))?;
        let references = references.into_iter().collect::<Result<Vec<_>>>()?;

        let is_own = |reference: &Reference| !checked.side_inputs.contains(&reference.input);
        let points_at_itself = references.iter().any(is_own);
        let is_ordered = !self.unique.is_empty() || !self.fits.is_empty();
        let volatile = inputs.joint_volatility().columns;
        let stable = (0..schema.fields().len()).filter(|&column| !volatile.contains_key(schema.field(column).name()));
        let screen = Screen {
            rules: Box::new(rules),
            stable_columns: stable.collect(),
            schema: schema.clone(),
            side_inputs: checked.side_inputs.clone(),
            references,
            unique: self.unique.clone(),
            is_ordered,
            points_at_itself,
        };
        let dependence = match points_at_itself {
            true => Dependence::whole_input("its `references` name its own input"),
            false => Dependence::row_by_row().keeping(schema.fields().iter().map(|field| field.name())),
        };
        let mut blueprint = Blueprint::new(screen).emits(schema).rejects().depends(dependence);
        for input in &checked.side_inputs {
            blueprint = blueprint.edge(input, Edge::broadcast());
        }
        blueprint.constraints =
            is_ordered.then(|| OrderedConstraints { fits: self.fits.clone(), has_unique: !self.unique.is_empty() });
        Ok(if is_ordered || points_at_itself { blueprint.single_task().holds_rows() } else { blueprint })
    }
}

fn column_index(schema: &Schema, name: &str, setting: &str) -> Result<usize> {
    schema.index_of(name).map_err(|_| {
        Error::invalid(format!("`{setting}` names the column `{name}`, which the rows lack"))
            .with_help(known_names(name, "columns", schema.fields().iter().map(|field| field.name())))
            .with_setting(setting)
    })
}
