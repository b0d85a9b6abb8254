//! Gives a file's rows the source's schema. A value that would change on the way rejects its row.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanfold::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray, make_array,
    new_null_array,
};
use fanfold::arrow::compute::kernels::cmp::distinct;
use fanfold::arrow::compute::{FilterBuilder, cast};
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use fanfold::arrow::json::writer::{EncoderOptions, make_encoder};
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::runtime::{Rejection, Rows};
use fanfold::schema::text_form;
use fanfold::{Error, Result};
use fanfold_formats::values::{Fault, Spelling, Style, build_column};

use super::schema::{FileColumns, Place};
use super::types::{common, plain, widen};
use crate::emitter::Emitter;
use crate::partitions::Partition;
use crate::settings::Settings;

/// How values of one plain type become those of another.
#[derive(Clone, Copy)]
pub(crate) enum Conversion {
    /// Every value fits.
    Widen,
    /// Those fit that come back unchanged.
    RoundTrip,
    /// Those fit that a cast does not turn to null.
    Cast,
    /// By the rules for a CSV cell.
    ThroughText,
    ToJson,
    /// By the rules for a JSON value.
    ThroughJson,
}

impl Conversion {
    pub(crate) fn between(from: &DataType, to: &DataType) -> Option<Self> {
        use DataType as T;
        let is_number = |kind: &T| kind.is_numeric() || *kind == T::Boolean;
        Some(match (from, to) {
            _ if from == to => Self::Widen,
            (T::Null, _) => Self::Widen,
            (nested, T::Utf8) if nested.is_nested() => Self::ToJson,
            (T::Utf8, T::List(_) | T::Struct(_)) => Self::ThroughText,
            _ if to.is_nested() && common(to, from).as_ref() == Some(to) => Self::Widen,
            (T::List(_), T::List(_)) | (T::Struct(_) | T::Map(..), T::Struct(_)) => Self::ThroughJson,
            _ if from.is_nested() || to.is_nested() => return None,
            (_, T::Utf8) | (T::Utf8, T::Binary) => Self::Cast,
            // A float's shortest digits are the decimal that it stands for.
            (T::Utf8, _) | (T::Float32 | T::Float64, T::Decimal128(..)) => Self::ThroughText,
            (T::Boolean, T::Decimal128(..)) | (T::Decimal128(..) | T::Decimal256(..), T::Boolean) => return None,
            _ if is_number(from) && is_number(to) => Self::RoundTrip,
            (T::Date32 | T::Date64 | T::Timestamp(..), T::Date32 | T::Timestamp(..))
            | (T::Time32(_) | T::Time64(_), T::Time32(_) | T::Time64(_))
            | (T::Duration(_), T::Duration(_)) => Self::RoundTrip,
            _ => return None,
        })
    }
}

pub(crate) struct Fitter<'a> {
    schema: &'a SchemaRef,
    location: String,
    settings: &'a Settings,
    /// The file's own columns that are needed, in its order.
    stored: Vec<usize>,
    /// The names of the others.
    pub(crate) unread: Vec<String>,
    partitions: Vec<Partition>,
    /// The columns of the schema that are text, and that the file stores as UUIDs.
    uuids: Vec<&'a str>,
    /// For each column of the schema, its index among the needed columns and then the partitions.
    sources: Vec<Option<usize>>,
    /// For each column of the schema that is not read, the values that stand in for it.
    stand_ins: Vec<Option<ArrayRef>>,
}

/// Some rows as a file has them.
pub(crate) struct Decoded {
    pub(crate) batch: RecordBatch,
    pub(crate) first_row: i64,
    /// The rows with a value that is not what the writer meant.
    pub(crate) rejections: Vec<(usize, Rejection)>,
}

impl Decoded {
    /// Without the rows before this one.
    pub(crate) fn starting_at(mut self, row: i64) -> Self {
        let passed = usize::try_from(row - self.first_row).unwrap_or(0).min(self.batch.num_rows());
        self.rejections.retain(|(index, _)| *index >= passed);
        self.rejections.iter_mut().for_each(|(index, _)| *index -= passed);
        Self {
            batch: self.batch.slice(passed, self.batch.num_rows() - passed),
            first_row: self.first_row + passed as i64,
            ..self
        }
    }
}

pub(crate) struct Fitted {
    pub(crate) good: Rows,
    /// Every row as the file has it, to which the rejections' indices refer.
    pub(crate) original: Rows,
    pub(crate) rejections: Vec<(usize, Rejection)>,
}

impl<'a> Fitter<'a> {
    pub(crate) fn new(settings: &'a Settings, schema: &'a SchemaRef, columns: &FileColumns<'_>) -> Self {
        Self::without(settings, schema, columns, vec![None; schema.fields().len()])
    }

    /// One that reads no other column than `wanted`, unless it could reject a row. `None` if that saves none. It cannot quote
    /// a rejected row, and takes batches of `most_rows` at most.
    pub(crate) fn narrow(
        &self,
        columns: &FileColumns<'_>,
        wanted: &[usize],
        (most_rows, has_doubtful_times): (usize, bool),
    ) -> Option<Self> {
        let stand_in = |(index, field): (usize, &FieldRef)| {
            let Some(Place::Stored(place)) = columns.find(field.name()).filter(|_| !wanted.contains(&index)) else {
                return None;
            };
            let (stored, to) = (&columns.stored[place], field.data_type());
            let always_fits = stored.data_type() == to
                && (field.is_nullable() || !stored.is_nullable())
                && !(*to == DataType::Utf8 && self.checks_text(field))
                && !(has_doubtful_times && (to.is_temporal() || to.is_nested()));
            let nulls = always_fits.then(|| new_null_array(to, most_rows))?;
            // Zeros where there are such, since a column of nulls is suspected of having been renamed.
            let zeros = nulls.to_data().into_builder().nulls(None).build().ok().filter(|_| !to.is_nested());
            zeros.map(make_array).or(field.is_nullable().then_some(nulls))
        };
        let stand_ins = Vec::from_iter(self.schema.fields().iter().enumerate().map(stand_in));
        stand_ins.iter().any(Option::is_some).then(|| Self::without(self.settings, self.schema, columns, stand_ins))
    }

    fn without(
        settings: &'a Settings,
        schema: &'a SchemaRef,
        columns: &FileColumns<'_>,
        stand_ins: Vec<Option<ArrayRef>>,
    ) -> Self {
        let places = schema.fields().iter().zip(&stand_ins);
        let places =
            Vec::from_iter(places.map(|(field, stand_in)| columns.find(field.name()).filter(|_| stand_in.is_none())));
        let stored =
            places.iter().filter_map(|place| if let Some(Place::Stored(index)) = place { Some(*index) } else { None });
        let mut stored: Vec<_> = stored.collect();
        stored.sort_unstable();
        stored.dedup();
        let source = |place| match place {
            Place::Stored(index) => stored.partition_point(|&other| other < index),
            Place::Partition(index) => stored.len() + index,
        };
        let is_uuid = |field: &FieldRef, place: &Option<Place>| match place {
            Some(Place::Stored(index)) => {
                *field.data_type() == DataType::Utf8 && columns.uuids.contains(columns.stored[*index].name())
            }
            _ => false,
        };
        let uuids = schema.fields().iter().zip(&places).filter(|(field, place)| is_uuid(field, place));
        Self {
            schema,
            uuids: uuids.map(|(field, _)| field.name().as_str()).collect(),
            location: columns.file.to_owned(),
            settings,
            unread: (0..columns.stored.len())
                .filter(|index| !stored.contains(index))
                .map(|index| columns.stored[index].name().clone())
                .collect(),
            partitions: columns.partitions.clone(),
            sources: places.into_iter().map(|place| place.map(source)).collect(),
            stored,
            stand_ins,
        }
    }

    pub(crate) fn stored_columns(&self) -> &[usize] {
        &self.stored
    }

    pub(crate) fn fit(&self, Decoded { batch, first_row, rejections }: Decoded) -> Result<Fitted> {
        let length = batch.num_rows();
        let original = self.with_partitions(&batch)?;
        let mut rejections = BTreeMap::from_iter(rejections);
        let mut arrays = Vec::new();
        for ((field, source), stand_in) in self.schema.fields().iter().zip(&self.sources).zip(&self.stand_ins) {
            if let Some(values) = stand_in {
                arrays.push(values.slice(0, length));
                continue;
            }
            let stored = source
                .map_or_else(|| new_null_array(field.data_type(), length), |index| original.column(index).clone());
            let mut faults = Vec::new();
            let converted = self.convert(&stored, field, &mut faults).map_err(|cause| {
                Error::new(cause.kind(), format!("{}, column `{}`: {}", self.location, field.name(), cause.message()))
            })?;
            if !field.is_nullable() && converted.null_count() > 0 {
                faults.extend((0..length).filter(|&row| converted.is_null(row)).map(|row| (row, Fault::Missing)));
            }
            for (row, fault) in faults {
                let value = || array_value_to_string(&stored, row).unwrap_or_default();
                rejections.entry(row).or_insert_with(|| {
                    fault.rejection(field, &value(), &self.settings.spelling_of(field, Style::default()))
                });
            }
            arrays.push(converted);
        }

        let numbers = Int64Array::from_iter_values(first_row..first_row + length as i64);
        let mut good_numbers = numbers.clone();
        if !rejections.is_empty() {
            let is_good: BooleanArray =
                (0..length).map(|row| !rejections.contains_key(&row)).collect::<Vec<_>>().into();
            let filter = FilterBuilder::new(&is_good).optimize().build();
            arrays = arrays.iter().map(|array| filter.filter(array)).collect::<Result<_, _>>()?;
            good_numbers = filter.filter(&numbers)?.as_primitive().clone();
        }
        Ok(Fitted {
            good: Rows::from_lines(RecordBatch::try_new(self.schema.clone(), arrays)?, &self.location, good_numbers)?,
            original: Rows::from_lines(original, &self.location, numbers)?,
            rejections: rejections.into_iter().collect(),
        })
    }

    fn with_partitions(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (mut fields, mut arrays) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        for Partition { name, value } in &self.partitions {
            fields.push(Arc::new(Field::new(name, DataType::Utf8, true)));
            arrays.push(Arc::new(match value {
                Some(value) => StringArray::new_repeated(value, batch.num_rows()),
                None => StringArray::new_null(batch.num_rows()),
            }));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }

    fn checks_text(&self, field: &Field) -> bool {
        text_form(field).is_some() || !self.settings.null_values.is_empty()
    }

    fn convert(&self, stored: &ArrayRef, field: &FieldRef, faults: &mut Vec<(usize, Fault)>) -> Result<ArrayRef> {
        let array = widen(stored, &plain(stored.data_type()))?;
        if let Some(uuids) = array.as_binary_opt::<i32>().filter(|_| self.uuids.contains(&field.name().as_str())) {
            return Ok(Arc::new(uuids.iter().map(|uuid| uuid.and_then(spell_uuid)).collect::<StringArray>()));
        }
        let (from, to) = (array.data_type(), field.data_type());
        let (spelling, null_values) = (self.settings.spelling_of(field, Style::default()), &self.settings.null_values);
        let is_checked = text_form(field).is_some() || (*from == DataType::Utf8 && !null_values.is_empty());
        let is_local_time =
            matches!((from, to), (DataType::Date32 | DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_))));
        let conversion = match Conversion::between(from, to) {
            Some(Conversion::Widen | Conversion::Cast) if *to == DataType::Utf8 && is_checked => {
                Some(Conversion::ThroughText)
            }
            Some(Conversion::ToJson) if is_checked => Some(Conversion::ThroughJson),
            _ if is_local_time && spelling.zone.is_some() => Some(Conversion::ThroughText),
            conversion => conversion,
        };
        // The settings describe only what the file holds as text.
        let standard = Spelling { zone: spelling.zone, ..Spelling::default() };
        match conversion.ok_or_else(|| Error::refused(format!("{from} cannot be read as {to}")))? {
            Conversion::Widen => Ok(widen(&array, to)?),
            Conversion::Cast => {
                let converted = cast(&array, to)?;
                if converted.null_count() > array.null_count() {
                    let lost = (0..array.len()).filter(|&row| converted.is_null(row) && array.is_valid(row));
                    faults.extend(lost.map(|row| (row, Fault::Invalid)));
                }
                Ok(converted)
            }
            Conversion::RoundTrip => {
                let converted = cast(&array, to)?;
                let changed = distinct(&cast(&converted, from)?, &array)?;
                let is_out_of_range = |row| converted.is_null(row) || *to == DataType::Boolean;
                let fault = |row| (row, if is_out_of_range(row) { Fault::OutOfRange } else { Fault::TooPrecise });
                faults.extend(changed.values().set_indices().map(fault));
                Ok(converted)
            }
            Conversion::ThroughText => {
                let spelling = if *from == DataType::Utf8 { spelling } else { standard };
                let texts = cast(&array, &DataType::Utf8)?;
                let is_value = |text: &&str| !null_values.iter().any(|null| null == text);
                let cells = texts.as_string::<i32>().iter().map(|text| text.filter(is_value));
                build_column(field, &spelling, cells, faults)
            }
            Conversion::ToJson => to_json(&array),
            Conversion::ThroughJson => {
                let spelling = Spelling { is_inferred: spelling.is_inferred, ..standard };
                build_column(field, &spelling, to_json(&array)?.as_string::<i32>().iter(), faults)
            }
        }
    }
}

fn spell_uuid(bytes: &[u8]) -> Option<String> {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?));
    Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

fn to_json(array: &ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options)?;
    let text = |row| {
        array.is_valid(row).then(|| {
            let mut json = Vec::new();
            encoder.encode(row, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        })
    };
    Ok(Arc::new((0..array.len()).map(text).collect::<StringArray>()))
}

impl Fitted {
    pub(crate) async fn send(self, out: &Emitter<'_>) -> Result<()> {
        out.reject_rows(&self.original, self.rejections).await?;
        out.emit(self.good).await
    }
}
