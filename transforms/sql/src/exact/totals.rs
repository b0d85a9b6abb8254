//! Running sums that lose nothing, so that their result does not depend on the order of the rows.

use std::fmt::Debug;
use std::hint::{black_box, select_unpredictable};
use std::sync::Arc;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use fanfold::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, PrimitiveArray,
};
use fanfold::arrow::buffer::{BooleanBuffer, NullBuffer};
use fanfold::arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use fanfold::schema::type_name;

/// One group's running sum. `groups` gives, for each row, its place in `totals`.
pub(super) trait Total: Clone + Debug + Default + Send + Sync + 'static {
    const STATE: DataType;

    fn add(totals: &mut [Self], values: &ArrayRef, groups: &[usize], filter: Option<&BooleanArray>) -> Result<()>;
    fn merge(totals: &mut [Self], states: &ArrayRef, groups: &[usize]) -> Result<()>;
    fn states(totals: Vec<Self>) -> ArrayRef;
    fn results(totals: Vec<Self>, data_type: &DataType) -> Result<ArrayRef>;
}

fn for_each<T: ArrowPrimitiveType>(
    values: &PrimitiveArray<T>,
    groups: &[usize],
    filter: Option<&BooleanArray>,
    mut add: impl FnMut(usize, T::Native),
) {
    let rows = groups.iter().zip(values.values());
    if values.null_count() == 0 && filter.is_none() {
        return rows.for_each(|(group, value)| add(*group, *value));
    }
    for (row, (group, value)) in rows.enumerate() {
        if values.is_valid(row) && filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row)) {
            add(*group, *value);
        }
    }
}

fn too_large(data_type: &DataType) -> DataFusionError {
    exec_datafusion_err!("a sum overflows {}", type_name(data_type))
}

/// A sum of integers, or of decimals of one scale.
#[derive(Debug, Clone, Copy)]
pub(super) struct WholeTotal(i128);

impl Default for WholeTotal {
    fn default() -> Self {
        Self(Self::NO_ROWS)
    }
}

impl WholeTotal {
    /// No decimal is this small, and an `Option` would double the memory of each group.
    const NO_ROWS: i128 = i128::MIN;
    /// This many totals stay in the cache anyway.
    const CACHED: usize = 1 << 15;

    fn get(self) -> Option<i128> {
        (self.0 != Self::NO_ROWS).then_some(self.0)
    }

    pub(super) fn subtract(&mut self, other: Self) -> Result<()> {
        let difference = self.or_zero().checked_sub(other.or_zero());
        self.0 = difference.ok_or_else(|| too_large(&Self::STATE))?;
        Ok(())
    }

    /// A branch would wait for each group's cache miss in turn, and a choice between 128-bit values compiles to one.
    fn or_zero(self) -> i128 {
        let (high, low) = ((self.0 >> 64) as i64, self.0 as u64);
        let has_no_rows = (high ^ i64::MIN) as u64 | low == 0;
        i128::from(select_unpredictable(has_no_rows, 0, high)) << 64 | i128::from(low)
    }

    /// The array takes over the totals' memory.
    fn decimals(totals: Vec<Self>, data_type: DataType) -> Decimal128Array {
        let valid = NullBuffer::new(BooleanBuffer::collect_bool(totals.len(), |group| totals[group].get().is_some()));
        let sums: Vec<_> = totals.into_iter().map(Self::or_zero).collect();
        Decimal128Array::new(sums.into(), Some(valid).filter(|valid| valid.null_count() > 0)).with_data_type(data_type)
    }

    fn narrowed<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(totals: &[Self]) -> Result<ArrayRef> {
        let narrow = |sum: i128| T::Native::try_from(sum).map_err(|_| too_large(&T::DATA_TYPE));
        let sums = totals.iter().map(|total| total.get().map(narrow).transpose());
        Ok(Arc::new(sums.collect::<Result<PrimitiveArray<T>>>()?))
    }
}

impl Total for WholeTotal {
    const STATE: DataType = DataType::Decimal128(38, 0);

    fn add(totals: &mut [Self], values: &ArrayRef, groups: &[usize], filter: Option<&BooleanArray>) -> Result<()> {
        if totals.len() > Self::CACHED {
            // In so short a loop, many more cache misses overlap than in the one that adds.
            black_box(groups.iter().fold(0, |bits, &group| bits | totals[group].0 as u64));
        }
        let mut overflowed = false;
        let mut add = |group: usize, value: i128| {
            let (sum, wrapped) = totals[group].or_zero().overflowing_add(value);
            overflowed |= wrapped | (sum == Self::NO_ROWS);
            totals[group].0 = sum;
        };
        match values.data_type() {
            DataType::Int64 => {
                for_each(values.as_primitive::<Int64Type>(), groups, filter, |group, value| add(group, value.into()));
            }
            DataType::UInt64 => {
                for_each(values.as_primitive::<UInt64Type>(), groups, filter, |group, value| add(group, value.into()));
            }
            DataType::Decimal128(..) => for_each(values.as_primitive::<Decimal128Type>(), groups, filter, add),
            other => return exec_err!("cannot sum {other}"),
        }
        if overflowed { Err(too_large(values.data_type())) } else { Ok(()) }
    }

    fn merge(totals: &mut [Self], states: &ArrayRef, groups: &[usize]) -> Result<()> {
        Self::add(totals, states, groups, None)
    }

    fn states(totals: Vec<Self>) -> ArrayRef {
        Arc::new(Self::decimals(totals, Self::STATE))
    }

    fn results(totals: Vec<Self>, data_type: &DataType) -> Result<ArrayRef> {
        match data_type {
            DataType::Decimal128(precision, _) => {
                let sums = Self::decimals(totals, data_type.clone());
                sums.validate_decimal_precision(*precision).map_err(|_| too_large(data_type))?;
                Ok(Arc::new(sums))
            }
            DataType::UInt64 => Self::narrowed::<UInt64Type>(&totals),
            _ => Self::narrowed::<Int64Type>(&totals),
        }
    }
}

/// A sum of doubles, kept as several doubles whose true sum it is, and rounded once at the end.
#[derive(Debug, Clone, Default)]
pub(super) struct FloatTotal<const AVERAGE: bool> {
    count: u64,
    high: f64,
    /// What rounding took from `high`.
    low: f64,
    /// What rounding took from `low`, which is rarely anything.
    rest: Vec<f64>,
    /// The sum of the infinities and NaNs.
    special: f64,
}

/// The rounded sum, and exactly what the rounding lost (Knuth's TwoSum).
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// Adds to a list of doubles that rise in size and share no bit (Shewchuk's expansion).
fn grow(parts: &mut Vec<f64>, mut carried: f64) {
    parts.retain_mut(|part| {
        (carried, *part) = two_sum(carried, *part);
        *part != 0.0
    });
    parts.push(carried);
}

/// The double nearest to the sum of an expansion.
fn round(mut parts: Vec<f64>) -> f64 {
    let mut sum = 0.0;
    while let Some(part) = parts.pop() {
        let lost;
        (sum, lost) = two_sum(sum, part);
        if lost != 0.0 {
            // What looked like a tie is none if the smaller parts lean the same way.
            let is_tie = (sum + 2.0 * lost) - sum == 2.0 * lost;
            let leans = parts.last().is_some_and(|next| (*next < 0.0) == (lost < 0.0));
            return if is_tie && leans { sum + 2.0 * lost } else { sum };
        }
    }
    sum
}

impl<const AVERAGE: bool> FloatTotal<AVERAGE> {
    pub(super) fn absorb(&mut self, value: f64) {
        if !value.is_finite() {
            self.special += value;
            return;
        }
        let (mut lost, high);
        (high, lost) = two_sum(self.high, value);
        self.high = high;
        (self.low, lost) = two_sum(self.low, lost);
        if lost != 0.0 && high.is_finite() {
            grow(&mut self.rest, lost);
        }
    }

    fn check(&self) -> Result<()> {
        if self.high.is_finite() { Ok(()) } else { Err(too_large(&DataType::Float64)) }
    }

    pub(super) fn sum(&self) -> Result<f64> {
        self.check()?;
        Ok(if self.special.is_nan() {
            f64::NAN
        } else if self.special.is_infinite() {
            self.special
        } else if self.rest.is_empty() {
            self.high + self.low
        } else {
            let mut parts = self.rest.clone();
            grow(&mut parts, self.low);
            grow(&mut parts, self.high);
            round(parts)
        })
    }

    fn result(&self) -> Result<Option<f64>> {
        let sum = self.sum()?;
        Ok((self.count > 0).then(|| if AVERAGE { sum / self.count as f64 } else { sum }))
    }
}

impl<const AVERAGE: bool> Total for FloatTotal<AVERAGE> {
    /// Little-endian words: the count, `high`, then the other parts.
    const STATE: DataType = DataType::Binary;

    fn add(totals: &mut [Self], values: &ArrayRef, groups: &[usize], filter: Option<&BooleanArray>) -> Result<()> {
        let Some(values) = values.as_primitive_opt::<Float64Type>() else {
            return exec_err!("cannot sum {}", values.data_type());
        };
        for_each(values, groups, filter, |group, value| {
            totals[group].count += 1;
            totals[group].absorb(value);
        });
        Ok(())
    }

    fn merge(totals: &mut [Self], states: &ArrayRef, groups: &[usize]) -> Result<()> {
        for (state, group) in states.as_binary::<i32>().iter().zip(groups) {
            let [count, parts @ ..] = state.unwrap_or_default().as_chunks::<8>().0 else { continue };
            if parts.first().is_some_and(|high| !f64::from_le_bytes(*high).is_finite()) {
                return Err(too_large(&DataType::Float64));
            }
            totals[*group].count += u64::from_le_bytes(*count);
            parts.iter().for_each(|part| totals[*group].absorb(f64::from_le_bytes(*part)));
        }
        Ok(())
    }

    fn states(totals: Vec<Self>) -> ArrayRef {
        Arc::new(BinaryArray::from_iter_values(totals.iter().map(|total| {
            let others = [&total.low, &total.special].into_iter().chain(&total.rest).filter(|part| **part != 0.0);
            let parts = [&total.high].into_iter().chain(others).flat_map(|part| part.to_le_bytes());
            total.count.to_le_bytes().into_iter().chain(parts).collect::<Vec<u8>>()
        })))
    }

    fn results(totals: Vec<Self>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(totals.iter().map(Self::result).collect::<Result<Float64Array>>()?))
    }
}
