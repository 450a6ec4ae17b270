use std::error::Error;

use datafusion::common::ScalarValue;
use datafusion::prelude::SessionContext;
use jobend::Job;
use tokio::runtime::Runtime;

use crate::{Engine, Rows};

struct DataFusion(SessionContext, Runtime);

impl Engine for DataFusion {
    const NAME: &str = "datafusion";

    fn attach(job: &Job) -> Self {
        let context = SessionContext::new();
        jobend::datafusion::attach(&context, job).unwrap();
        Self(context, Runtime::new().unwrap())
    }

    fn run(&mut self, sql: &str) -> Result<Rows, Box<dyn Error>> {
        let Self(context, runtime) = self;
        let mut rows = Rows::new();
        for batch in runtime.block_on(async { context.sql(sql).await?.collect().await })? {
            for row in 0..batch.num_rows() {
                let values = batch.columns().iter().map(|it| ScalarValue::try_from_array(it, row));
                rows.push(values.map(|value| value.map(show)).collect::<Result<_, _>>()?);
            }
        }
        Ok(rows)
    }
}

fn show(value: ScalarValue) -> String {
    match value {
        ScalarValue::Boolean(Some(value)) => u8::from(value).to_string(),
        ScalarValue::Float64(Some(number)) => number.to_string(),
        other => other.to_string(),
    }
}

#[test]
fn the_files_pass() {
    crate::run_files::<DataFusion>();
}

#[test]
fn the_examples_of_the_reference_hold() {
    crate::reference::run_examples::<DataFusion>();
}
