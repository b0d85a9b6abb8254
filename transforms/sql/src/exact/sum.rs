//! `sum` and `avg` on the exact totals, as DataFusion's accumulators.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use fanfold::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};

use super::totals::{FloatTotal, Total, WholeTotal};

/// Stands in for the built-in function, and leaves to it the types that have no exact total.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ExactSum(Arc<AggregateUDF>);

#[derive(Clone, Copy)]
enum Kind {
    Whole,
    Float,
    FloatAverage,
}

impl ExactSum {
    pub(super) fn replacing(function: &Arc<AggregateUDF>) -> Option<AggregateUDF> {
        matches!(function.name(), "sum" | "avg").then(|| AggregateUDF::new_from_impl(Self(function.clone())))
    }

    fn kind(&self, result: &FieldRef) -> Option<Kind> {
        match (self.name(), result.data_type()) {
            ("sum", DataType::Int64 | DataType::UInt64 | DataType::Decimal128(..)) => Some(Kind::Whole),
            ("sum", DataType::Float64) => Some(Kind::Float),
            ("avg", DataType::Float64) => Some(Kind::FloatAverage),
            _ => None,
        }
    }
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.0.return_type(arg_types)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = match self.kind(&args.return_field) {
            None => return self.0.state_fields(args),
            Some(_) if args.is_distinct => DataType::new_list(args.input_fields[0].data_type().clone(), true),
            Some(Kind::Whole) => WholeTotal::STATE,
            Some(Kind::Float | Kind::FloatAverage) => FloatTotal::<false>::STATE,
        };
        Ok(vec![Arc::new(Field::new(format!("{}[total]", args.name), state, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        fn of<T: Total>(args: &AccumulatorArgs) -> Box<dyn Accumulator> {
            let sum = Sum::<T>::new(args);
            let input = args.expr_fields[0].data_type().clone();
            if args.is_distinct { Box::new(DistinctSum { sum, input, seen: HashSet::new() }) } else { Box::new(sum) }
        }
        match self.kind(&args.return_field) {
            Some(Kind::Whole) => Ok(of::<WholeTotal>(&args)),
            Some(Kind::Float) => Ok(of::<FloatTotal<false>>(&args)),
            Some(Kind::FloatAverage) => Ok(of::<FloatTotal<true>>(&args)),
            None => self.0.accumulator(args),
        }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.kind(&args.return_field) {
            Some(Kind::Whole) if !args.is_distinct => Ok(Box::new(SlidingSum { sum: Sum::new(&args), rows: 0 })),
            Some(kind @ (Kind::Float | Kind::FloatAverage)) if !args.is_distinct => {
                Ok(Box::new(SlidingFloats::new(matches!(kind, Kind::FloatAverage))))
            }
            _ => self.0.create_sliding_accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        match self.kind(&args.return_field) {
            Some(_) => !args.is_distinct,
            None => self.0.groups_accumulator_supported(args),
        }
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        fn of<T: Total>(args: &AccumulatorArgs) -> Box<dyn GroupsAccumulator> {
            Box::new(GroupSums::<T> { totals: Vec::new(), result: args.return_field.data_type().clone() })
        }
        match self.kind(&args.return_field) {
            Some(Kind::Whole) => Ok(of::<WholeTotal>(&args)),
            Some(Kind::Float) => Ok(of::<FloatTotal<false>>(&args)),
            Some(Kind::FloatAverage) => Ok(of::<FloatTotal<true>>(&args)),
            None => self.0.create_groups_accumulator(args),
        }
    }
}

struct GroupSums<T> {
    totals: Vec<T>,
    result: DataType,
}

impl<T: Total> GroupsAccumulator for GroupSums<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, T::default());
        T::add(&mut self.totals, &values[0], groups, filter)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.totals.resize(group_count, T::default());
        T::merge(&mut self.totals, &states[0], groups)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        T::results(emit.take_needed(&mut self.totals), &self.result)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![T::states(emit.take_needed(&mut self.totals))])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut totals = vec![T::default(); values[0].len()];
        T::add(&mut totals, &values[0], &Vec::from_iter(0..values[0].len()), filter)?;
        Ok(vec![T::states(totals)])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<T>()
    }
}

#[derive(Debug, Clone)]
struct Sum<T> {
    total: [T; 1],
    result: DataType,
}

impl<T: Total> Sum<T> {
    fn new(args: &AccumulatorArgs) -> Self {
        Self { total: Default::default(), result: args.return_field.data_type().clone() }
    }
}

impl<T: Total> Accumulator for Sum<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        T::add(&mut self.total, &values[0], &vec![0; values[0].len()], None)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        T::merge(&mut self.total, &states[0], &vec![0; states[0].len()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&T::results(self.total.to_vec(), &self.result)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&T::states(self.total.to_vec()), 0)?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// For a window whose start moves.
#[derive(Debug)]
struct SlidingSum {
    sum: Sum<WholeTotal>,
    /// Those in the window that are not null.
    rows: usize,
}

impl Accumulator for SlidingSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.rows += values[0].len() - values[0].null_count();
        self.sum.update_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut leaving = [WholeTotal::default()];
        WholeTotal::add(&mut leaving, &values[0], &vec![0; values[0].len()], None)?;
        self.sum.total[0].subtract(leaving[0])?;
        self.rows = self.rows.saturating_sub(values[0].len() - values[0].null_count());
        if self.rows == 0 {
            self.sum.total = Default::default();
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sum.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.sum.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.sum.state()
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// A row that leaves is added again with the other sign, which loses nothing. Infinities and NaNs are counted instead.
#[derive(Debug, Default)]
struct SlidingFloats {
    finite: FloatTotal<false>,
    /// Those of the window, by their bits.
    others: HashMap<u64, i64>,
    rows: i64,
    is_average: bool,
}

impl SlidingFloats {
    fn new(is_average: bool) -> Self {
        Self { is_average, ..Self::default() }
    }

    fn count(&mut self, values: &ArrayRef, sign: i8) {
        for value in values.as_primitive::<Float64Type>().iter().flatten() {
            self.rows += i64::from(sign);
            match value.is_finite() {
                true => self.finite.absorb(value * f64::from(sign)),
                false => *self.others.entry(value.to_bits()).or_default() += i64::from(sign),
            }
        }
    }
}

impl Accumulator for SlidingFloats {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count(&values[0], 1);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count(&values[0], -1);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let others = self.others.iter().filter(|(_, count)| **count > 0).map(|(bits, _)| f64::from_bits(*bits));
        let sum = others.fold(self.finite.sum()?, |sum, other| sum + other);
        Ok((self.rows > 0).then(|| if self.is_average { sum / self.rows as f64 } else { sum }).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

#[derive(Debug)]
struct DistinctSum<T> {
    sum: Sum<T>,
    input: DataType,
    seen: HashSet<ScalarValue>,
}

impl<T: Total> Accumulator for DistinctSum<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut is_new = Vec::with_capacity(values[0].len());
        for row in 0..values[0].len() {
            is_new.push(self.seen.insert(ScalarValue::try_from_array(&values[0], row)?));
        }
        T::add(&mut self.sum.total, &values[0], &vec![0; is_new.len()], Some(&is_new.into()))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.sum.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&Vec::from_iter(self.seen.clone()), &self.input))])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.seen.capacity() * size_of::<ScalarValue>()
    }
}
