//! Transforms that are written in SQL: [`Validate`], [`Filter`], [`Route`], [`Query`] and [`Window`]; and [`RowId`].
//!
//! ```
//! use fanfold::Vertex;
//! use fanfold_transform_sql::{Query, Validate};
//!
//! let clean = Vertex::transform("clean", Validate::new().rule("positive_amount", "amount > 0")).input("raw");
//! let totals = Query::new("select country, sum(amount) as revenue from clean group by country");
//! let totals = Vertex::transform("totals", totals).input("clean");
//! ```

mod condition;
mod dialect;
mod errors;
mod exact;
mod filter;
mod functions;
mod kinds;
mod query;
mod rewrites;
mod route;
mod row_id;
mod validate;
mod volatility;
mod window;

pub use filter::Filter;
pub use kinds::kinds;
pub use query::Query;
pub use route::Route;
pub use row_id::{IdFrom, RowId};
pub use validate::Validate;
pub use window::Window;
