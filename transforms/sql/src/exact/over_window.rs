//! An aggregate over a window.
//!
//! One that cannot forget a row computes each frame afresh. And none says that its results rise or fall, from which
//! DataFusion would conclude that the rows are sorted by them, and drop a later sort.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use fanfold::arrow::array::ArrayRef;
use fanfold::arrow::compute::concat;
use fanfold::arrow::datatypes::{DataType, FieldRef};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct OverWindow(Arc<AggregateUDF>);

impl OverWindow {
    pub(super) fn replacing(function: &Arc<AggregateUDF>) -> Arc<AggregateUDF> {
        match function.name() {
            "avg" | "sum" => function.clone(),
            _ => Arc::new(AggregateUDF::new_from_impl(Self(function.clone()))),
        }
    }
}

impl AggregateUDFImpl for OverWindow {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let own = self.0.create_sliding_accumulator(args.clone())?;
        if own.supports_retract_batch() {
            return Ok(own);
        }
        let AccumulatorArgs { return_field, ignore_nulls, is_reversed, is_distinct, .. } = args;
        let (function, schema, name) = (self.0.clone(), args.schema.clone(), args.name.to_owned());
        let (exprs, fields) = (args.exprs.to_vec(), args.expr_fields.to_vec());
        let fresh = move || {
            function.accumulator(AccumulatorArgs {
                return_field: return_field.clone(),
                schema: &schema,
                ignore_nulls,
                order_bys: &[],
                is_reversed,
                name: &name,
                is_distinct,
                exprs: &exprs,
                expr_fields: &fields,
            })
        };
        Ok(Box::new(Frame { fresh: Box::new(fresh), columns: Vec::new() }))
    }
}

struct Frame {
    fresh: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
    columns: Vec<ArrayRef>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, entering: &[ArrayRef]) -> Result<()> {
        self.columns = match self.columns.is_empty() {
            true => entering.to_vec(),
            false => {
                self.columns.iter().zip(entering).map(|(old, new)| concat(&[old, new])).collect::<Result<_, _>>()?
            }
        };
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, leaving: &[ArrayRef]) -> Result<()> {
        for (column, leaving) in self.columns.iter_mut().zip(leaving) {
            let gone = leaving.len().min(column.len());
            *column = column.slice(gone, column.len() - gone);
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = (self.fresh)()?;
        if !self.columns.is_empty() {
            accumulator.update_batch(&self.columns)?;
        }
        accumulator.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }

    fn size(&self) -> usize {
        self.columns.iter().map(|column| column.get_array_memory_size()).sum()
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Frame")
    }
}
