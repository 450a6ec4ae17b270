//! What is needed of four messages of datafusion-proto-common.

use prost::Message;

#[derive(Clone, Message)]
pub struct Statistics {
    #[prost(message, optional, tag = "1")]
    rows: Option<Precision>,
    #[prost(message, repeated, tag = "3")]
    columns: Vec<Column>,
}

#[derive(Clone, Message)]
struct Column {
    #[prost(message, optional, tag = "4")]
    distinct_values: Option<Precision>,
}

#[derive(Clone, Message)]
struct Precision {
    #[prost(bool, tag = "1")]
    is_inexact: bool,
    #[prost(message, optional, tag = "2")]
    value: Option<ScalarValue>,
}

#[derive(Clone, Message)]
struct ScalarValue {
    #[prost(uint64, optional, tag = "11")]
    unsigned: Option<u64>,
}

impl Statistics {
    pub(super) fn unknown(columns: usize) -> Self {
        Self { rows: None, columns: vec![Column::default(); columns] }
    }

    /// Those of a table whose rows are all the same.
    pub fn of_equal_rows(rows: u64, columns: usize) -> Self {
        let about = |count| {
            Some(Precision { is_inexact: true, value: Some(ScalarValue { unsigned: Some(count) }) })
        };
        Self { rows: about(rows), columns: vec![Column { distinct_values: about(1) }; columns] }
    }

    pub fn estimated_rows(&self) -> Option<u64> {
        self.rows.as_ref()?.value.as_ref()?.unsigned
    }

    pub fn exact_rows(&self) -> Option<u64> {
        self.estimated_rows().filter(|_| self.rows.as_ref().is_some_and(|it| !it.is_inexact))
    }
}
