//! Functions on numbers, and the check behind a scalar subquery.

use datafusion::common::exec_err;
use datafusion::error::Result;
use fanfold::arrow::array::AsArray;
use fanfold::arrow::datatypes::Float64Type;

use super::Kind::{Any, Bigint, Double, Int, List};
use super::{Form, form};

pub(super) const FORMS: &[Form] = &[
    form("round_to_even", &[Double], Double, |args| args.map(|row| Ok(row.double(0).round_ties_even()))),
    // -0 and 0 are equal, and differ in their bits.
    form("without_negative_zero", &[Double], Double, |args| args.map(|row| Ok(row.double(0) + 0.0))),
    form("width_bucket", &[Double, Double, Double, Bigint], Int, |args| {
        args.map(|row| {
            let (value, from, to, buckets) = (row.double(0), row.double(1), row.double(2), row.bigint(3) as f64);
            if from == to || !(1.0..f64::from(i32::MAX)).contains(&buckets) || value.is_nan() {
                return exec_err!("width_bucket needs a number, bounds that differ and at least one bucket");
            }
            Ok(((buckets * (value - from) / (to - from)).floor() + 1.0).clamp(0.0, buckets + 1.0) as i32)
        })
    }),
    form("interpolate_array", &[List(&Double), Double], Double, |args| {
        args.filter_map(|row| {
            let (lists, index) = row.place(0);
            interpolate(lists.as_list::<i32>().value(index).as_primitive::<Float64Type>().values(), row.double(1))
        })
    }),
    // Takes how many rows the subquery gave, and one of them.
    form("only_row", &[Bigint, Any], Any, |args| {
        args.map_with_nulls(|row| match !row.is_null(0) && row.bigint(0) > 1 {
            true => exec_err!("a subquery that stands for one value gave more than one row"),
            false => Ok(None::<bool>),
        })?;
        args.column(1)
    }),
];

/// `percentile_cont` of sorted values.
pub(crate) fn interpolate(sorted: &[f64], fraction: f64) -> Result<Option<f64>> {
    if !(0.0..=1.0).contains(&fraction) {
        return exec_err!("the percentile {fraction} is not between 0 and 1");
    }
    Ok(sorted.len().checked_sub(1).map(|last| {
        let place = fraction * last as f64;
        let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
        if below == above { below } else { below + (above - below) * place.fract() }
    }))
}
