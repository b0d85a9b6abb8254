//! A broadcast hash join: every task loads the small table of products, and streams its share of the sales past it.
//!
//! `cargo run --example broadcast_join`

use std::collections::HashMap;

use fanfold::function::{self, Emitter, RowFunction};
use fanfold::runtime::{Inputs, Rejection};
use fanfold::source::IterSource;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Result, Vertex};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Product {
    id: i64,
    name: String,
    cents: i64,
}

#[derive(Serialize, Deserialize)]
struct Sale {
    id: i64,
    product: i64,
    quantity: i64,
}

#[derive(Serialize, Deserialize)]
struct PricedSale {
    id: i64,
    product: String,
    cents: i64,
}

#[derive(Deserialize)]
struct Quarantined {
    message: String,
    record: String,
}

#[derive(Default)]
struct Join {
    products: HashMap<i64, Product>,
}

impl RowFunction for Join {
    type In = Sale;
    type Out = PricedSale;

    fn side_inputs(&self) -> Vec<String> {
        vec!["products".into()]
    }

    async fn start(&mut self, mut side_inputs: Inputs, _: &mut Emitter<PricedSale>) -> Result<()> {
        let mut products = side_inputs.take("products")?.typed::<Product>()?;
        while let Some(product) = products.next_row().await? {
            self.products.insert(product.id, product);
        }
        Ok(())
    }

    async fn call(&mut self, sale: Sale, out: &mut Emitter<PricedSale>) -> Result<()> {
        let Some(product) = self.products.get(&sale.product) else {
            out.reject(Rejection::new("unknown_product", "no product has this id").column("product"));
            return Ok(());
        };
        out.emit(PricedSale { id: sale.id, product: product.name.clone(), cents: product.cents * sale.quantity }).await
    }
}

/// Gives the lines to print.
pub(crate) async fn run() -> Result<Vec<String>> {
    let products = [(1, "tea", 250), (2, "scone", 320), (3, "jam", 90)];
    let products = IterSource::new(move || products.map(|(id, name, cents)| Product { id, name: name.into(), cents }));
    let days = [[(1, 1, 2), (2, 3, 1), (3, 2, 4)], [(4, 2, 1), (5, 7, 1), (6, 1, 3)]];
    let sales = IterSource::in_parts(days.len(), move |day| {
        days[day].map(|(id, product, quantity)| Ok(Sale { id, product, quantity }))
    });

    let (priced, quarantine) = (MemoryOutput::new(), MemoryOutput::new());
    let journal = tempfile::tempdir().map_err(|cause| Error::io("cannot make a folder for the journal", cause))?;
    Job::new("broadcast_join")
        .journal(Store::local(journal.path())?)
        .parallelism(2)
        .vertex(Vertex::source("products", products).lookup())
        .vertex(Vertex::source("sales", sales))
        .vertex(Vertex::transform("join", function::rows(Join::default)).input("sales").input("products"))
        .output(Output::new("priced", priced.clone()).input("join"))
        .output(Output::new("quarantine", quarantine.clone()).input("join.rejected"))
        .run()
        .await?;

    let mut lines = Vec::new();
    for batch in priced.batches() {
        let sales = function::from_batch::<PricedSale>(&batch)?;
        lines.extend(sales.iter().map(|sale| format!("sale {}: {} for {} cents", sale.id, sale.product, sale.cents)));
    }
    for batch in quarantine.batches() {
        let rows = function::from_batch::<Quarantined>(&batch)?;
        lines.extend(rows.iter().map(|row| format!("rejected {}: {}", row.record, row.message)));
    }
    Ok(lines)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run().await?.join("\n"));
    Ok(())
}
