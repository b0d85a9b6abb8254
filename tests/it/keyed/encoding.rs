//! What is stored may never change.

use std::sync::Arc;

use fanfold::arrow::array::*;
use fanfold::arrow::datatypes::{DataType, Field, Int8Type};
use fanfold::keyed::{Clock, Codec};

use super::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn encoded(column: &ArrayRef) -> (String, Vec<String>) {
    let codec = Codec::new([column.data_type()]).unwrap();
    (codec.describe(), codec.encode(std::slice::from_ref(column), column.len()).unwrap().iter().map(hex).collect())
}

#[test]
fn each_type_has_fixed_bytes_and_comes_back_as_it_was() {
    let cents = Decimal128Array::from(vec![-150]).with_precision_and_scale(12, 2).unwrap();
    let cases: [(ArrayRef, &str, &str); 12] = [
        (Arc::new(BooleanArray::from(vec![true])), "boolean", "0101"),
        (Arc::new(Int16Array::from(vec![-1])), "integer", "017fffffffffffffff"),
        (Arc::new(Int64Array::from(vec![None])), "integer", "00"),
        (Arc::new(UInt64Array::from(vec![u64::MAX])), "unsigned", "01ffffffffffffffff"),
        (Arc::new(Float32Array::from(vec![1.5])), "float", "013ff8000000000000"),
        (Arc::new(cents), "decimal of scale 2", "01ffffffffffffffffffffffffffffff6a"),
        (Arc::new(StringViewArray::from(vec!["é"])), "text", "0100000002c3a9"),
        (Arc::new(NullArray::new(1)), "text", "00"),
        (Arc::new(BinaryArray::from_vec(vec![b"\xff"])), "bytes", "0100000001ff"),
        (Arc::new(Date32Array::from(vec![1])), "date", "018000000000000001"),
        (Arc::new(Time32SecondArray::from(vec![2])), "time in s", "018000000000000002"),
        (
            Arc::new(TimestampMillisecondArray::from(vec![3]).with_timezone("+02:00")),
            "timestamp in ms",
            "018000000000000003",
        ),
    ];
    for (column, description, bytes) in cases {
        assert_eq!(encoded(&column), (description.to_owned(), vec![bytes.to_owned()]));
        let codec = Codec::new([column.data_type()]).unwrap();
        let rows = codec.encode(std::slice::from_ref(&column), 1).unwrap();
        assert_eq!(codec.decode(rows.iter()).unwrap(), [column]);
        assert!(codec.decode(rows.iter().map(|row| &row[..row.len() - 1])).is_err());
    }
    assert!(Codec::new([&DataType::List(Arc::new(Field::new_list_field(DataType::Int8, true)))]).is_err());
}

#[test]
fn equal_values_have_equal_bytes() {
    let floats = |values: [f64; 2]| encoded(&(Arc::new(Float64Array::from(values.to_vec())) as ArrayRef));
    assert_eq!(floats([0.0, f64::NAN]), floats([-0.0, -f64::NAN]));
    let dictionary: ArrayRef = Arc::new(DictionaryArray::<Int8Type>::from_iter(["b", "a"]));
    assert_eq!(encoded(&dictionary), encoded(&(Arc::new(LargeStringArray::from(vec!["b", "a"])) as ArrayRef)));
}

/// The groups were worked out with Python's `xxhash`, from the documented bytes.
#[tokio::test]
async fn key_groups_are_pinned() {
    let groups = function::keyed_rows(Keying::by(["at", "key"]), || {
        Script(|_, state| Ok(Some(state.key().group().to_string())), |_, _| Ok(None))
    });
    assert_eq!(Stream::new().run(groups, &[("é", 7), ("", -1)]).await, ["é 285", " 468"]);
}

#[tokio::test]
async fn the_tables_entries_are_pinned() {
    let mut stream = Stream::new();
    let function = without_timers(|at, state| {
        state.set_timer(Clock::Event, at)?;
        state.set_entry(b"name", b"bytes".to_vec());
        count(&COUNT.version(3), state)
    });
    stream.run(function, &[("k", 12)]).await;
    let stored: String = stream.state_files().iter().map(|(_, content)| hex(content)).collect();
    let header = r#"{"key":"(key) as (text)","time":"at","definition":"6001c324468d497f","watermark":2,"plain":false}"#;
    let key = "03df01000000016b";
    for entry in [
        hex(header.as_bytes()),
        format!("65800000000000000c{key}01000000"),
        format!("72{key}{}06000000{}", hex(b"name"), hex(b"bytes")),
        format!("76{key}{}0e00000000000003ffffffffffffffff31", hex(b"count")),
    ] {
        assert!(stored.contains(&entry), "{entry} is not in {stored}");
    }
}
