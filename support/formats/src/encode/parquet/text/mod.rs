//! One row group's column of text, as version 1 data pages under Snappy.
//!
//! Pages hold numbers into a dictionary until that is full, and plain values from then on. With the Parquet crate's
//! own encoder, the benchmark `cleanse` takes 18% longer.

mod bounds;
mod dictionary;
mod pages;
mod runs;
mod value;

use fanfold::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringArray};
use parquet::basic::Encoding;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::ColumnDescPtr;

use self::bounds::Bounds;
use self::dictionary::Dictionary;
use self::pages::Pages;
use self::value::offer_values;
use super::PAGE_BYTES;
use crate::encode::Chunks;

const PAGE_ROWS: usize = 20_000;

pub(super) struct TextColumn {
    column: ColumnDescPtr,
    pages: Pages,
    /// `None` once the pages are plain.
    dictionary: Option<Dictionary>,
    /// `None` if the column gets no statistics.
    bounds: Option<Bounds>,
    nulls: u64,
    /// Whether each row of the open page has a value. The values are in `numbers` or in `plain`.
    valid: BooleanBufferBuilder,
    numbers: Vec<u16>,
    plain: Vec<u8>,
}

impl TextColumn {
    pub(super) fn new(column: ColumnDescPtr, properties: &WriterProperties) -> Self {
        Self {
            pages: Pages::default(),
            dictionary: properties.dictionary_enabled(column.path()).then(Dictionary::new),
            bounds: (properties.statistics_enabled(column.path()) != EnabledStatistics::None).then(Bounds::new),
            nulls: 0,
            valid: BooleanBufferBuilder::new(0),
            numbers: Vec::new(),
            plain: Vec::new(),
            column,
        }
    }

    pub(super) fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let Some(array) = array.as_string_opt().filter(|array| self.is_nullable() || array.null_count() == 0) else {
            return Err(ParquetError::General(format!("values do not fit column {}", self.column.path())));
        };
        self.nulls += array.null_count() as u64;
        let mut start = 0;
        while start < array.len() {
            let rows = array.slice(start, (array.len() - start).min(PAGE_ROWS - self.valid.len()));
            let taken = self.take_values(&rows);
            match rows.nulls() {
                Some(nulls) => self.valid.append_buffer(&nulls.inner().slice(0, taken)),
                None => self.valid.append_n(taken, true),
            }
            start += taken;
            if taken < rows.len() {
                self.end_page()?;
                self.end_dictionary()?;
            } else if self.valid.len() == PAGE_ROWS {
                self.end_page()?;
            }
        }
        Ok(())
    }

    /// About how many bytes it would take in the file.
    pub(super) fn size(&self) -> usize {
        let numbered = |dictionary: &Dictionary| dictionary.page().len() + self.numbers.len() * dictionary.bits() / 8;
        self.pages.size() + self.plain.len() + self.dictionary.as_ref().map_or(0, numbered)
    }

    pub(super) fn memory(&self) -> usize {
        let open_page = self.plain.capacity() + self.numbers.capacity() * size_of::<u16>();
        self.pages.size() + open_page + self.dictionary.as_ref().map_or(0, Dictionary::memory)
    }

    pub(super) fn append_to(mut self, group: &mut SerializedRowGroupWriter<'_, Chunks>) -> Result<()> {
        self.end_page()?;
        self.end_dictionary()?;
        self.pages.append_to(group, self.column, self.bounds.map(|bounds| bounds.into_statistics(self.nulls)))
    }

    fn is_nullable(&self) -> bool {
        self.column.max_def_level() > 0
    }

    /// Says how many rows it took before the dictionary, or else the plain page, was full.
    fn take_values(&mut self, rows: &StringArray) -> usize {
        let Self { dictionary, bounds, numbers, plain, .. } = self;
        match dictionary {
            Some(dictionary) => offer_values(
                rows,
                #[inline(always)]
                |value| {
                    let number = dictionary.find(value).or_else(|| {
                        bounds.iter_mut().for_each(|bounds| bounds.include(value));
                        dictionary.add(value)
                    });
                    number.map(|number| numbers.push(number)).is_some()
                },
            ),
            None => offer_values(
                rows,
                #[inline(always)]
                |value| {
                    let has_room = plain.len() < PAGE_BYTES;
                    if has_room {
                        bounds.iter_mut().for_each(|bounds| bounds.include(value));
                        value.append_to(plain);
                    }
                    has_room
                },
            ),
        }
    }

    fn end_page(&mut self) -> Result<()> {
        let valid = self.valid.finish();
        if valid.is_empty() {
            return Ok(());
        }
        let mut body = Vec::new();
        if self.is_nullable() {
            let levels = runs::of_bits(&valid);
            body.extend((levels.len() as u32).to_le_bytes());
            body.extend(levels);
        }
        let encoding = match &self.dictionary {
            Some(dictionary) => {
                body.push(dictionary.bits() as u8);
                runs::append_numbers(&self.numbers, dictionary.bits(), &mut body);
                self.numbers.clear();
                Encoding::RLE_DICTIONARY
            }
            None => {
                body.append(&mut self.plain);
                Encoding::PLAIN
            }
        };
        self.pages.add_data(&body, valid.len(), encoding)
    }

    fn end_dictionary(&mut self) -> Result<()> {
        match self.dictionary.take() {
            Some(dictionary) if self.pages.size() > 0 => self.pages.add_dictionary(dictionary.page(), dictionary.len()),
            _ => Ok(()),
        }
    }
}
