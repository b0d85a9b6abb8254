//! No text makes a value's parser panic, and the parsers agree with one another and with the standard library.
#![no_main]
#![expect(dead_code, reason = "only a part of the included files is called")]

#[path = "../../../../support/formats/src/exact.rs"]
mod exact;
#[path = "../../../../support/formats/src/values/number.rs"]
mod number;
#[path = "../../../../support/formats/src/values/spelling.rs"]
mod spelling;
#[path = "../../../../support/formats/src/values/time.rs"]
mod time;

use exact::Fault;
use spelling::{ Mark, Order, Spelling, Style};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, Ok(text))) = data.split_first().map(|(choice, rest)| (choice, str::from_utf8(rest))) else {
        return;
    };
    let spelling = Spelling { zone: None, currency: None,
        style: Style {
            mark: [Mark::Point, Mark::Comma, Mark::LikelyPoint, Mark::Unknown][usize::from(choice & 3)],
            order: [None, None, Some(Order::DayFirst), Some(Order::MonthFirst)][usize::from(choice >> 2 & 3)],
        },
        is_mark_given: false,
        is_inferred: choice & 16 != 0,
        date_format: (choice & 32 != 0).then_some("%d.%m.%y"),
        timestamp_format: (choice & 64 != 0).then_some("%s"),
    };

    // A leading space sends a value down the general path, which the short one must agree with.
    let spaced = format!(" {text}");
    let decimal = number::Decimal::new(38, 4, &spelling);
    let integer = number::integer::<i64>(text, &spelling);
    assert_eq!(integer, number::integer::<i64>(&spaced, &spelling));
    assert_eq!(decimal.read(text), decimal.read(&spaced));
    assert_eq!(time::date(text, &spelling), time::date(&spaced, &spelling));
    assert_eq!(time::timestamp(text, true, &spelling), time::timestamp(&spaced, true, &spelling));
    assert_eq!(time::time(text), time::time(&spaced));

    if let (Ok(integer), Ok(decimal)) = (integer, decimal.read(text)) {
        assert_eq!(i128::from(integer) * 10_000, decimal);
    }
    if let (Ok(ours), Ok(standard)) = (number::float::<f64>(&spaced, &spelling), text.parse::<f64>())
        && matches!(spelling.style.mark, Mark::Point | Mark::LikelyPoint)
    {
        assert!(ours == standard || (ours.is_nan() && standard.is_nan()));
    }
});
