//! A scalar function as a UDF.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{fmt, ptr};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

use super::values::{self, Argument};
use crate::functions::{Scalar, Session};

pub(super) struct Udf {
    function: &'static Scalar,
    session: Arc<Session>,
    signature: Signature,
    /// The plan around this call has been restated for it, which must not be done twice.
    pub is_placed: bool,
}

impl Udf {
    pub fn new(function: &'static Scalar, session: &Arc<Session>) -> Self {
        // The number of arguments is checked in `return_type`, which can say it in one line.
        let any_arguments = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        let signature = Signature::one_of(any_arguments, Volatility::Volatile);
        Self { function, session: session.clone(), signature, is_placed: false }
    }

    /// Another function, in the same session.
    pub fn sibling(&self, function: &'static Scalar) -> Self {
        Self::new(function, &self.session)
    }

    pub fn placed(&self) -> Self {
        Self { is_placed: true, ..self.sibling(self.function) }
    }

    /// Whether one call answers for a whole batch. Others may have effects, one for each row.
    fn answers_for_batch(&self, arguments: &[Argument]) -> bool {
        arguments.is_empty()
            || self.function.name == "job_param" && arguments.iter().all(|it| it.is_constant)
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let Scalar { name, arity, returns, .. } = self.function;
        if !arity.contains(&arguments.len()) {
            return plan_err!("wrong number of arguments to function {name}()");
        }
        Ok(values::data_type(*returns))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Self { function, session, .. } = self;
        let ignores_arguments = function.when_quiet.is_some();
        let arguments = if ignores_arguments { &[] } else { call.args.as_slice() };
        let arguments = arguments.iter().map(Argument::new).collect::<Result<Vec<_>>>()?;
        // DataFusion evaluates expressions on empty batches too, and those must have no effect.
        let once = call.number_rows > 0 && self.answers_for_batch(&arguments);
        let mut row_values = Vec::with_capacity(arguments.len());
        let answers = (0..if once { 1 } else { call.number_rows }).map(|row| {
            row_values.clear();
            row_values.extend(arguments.iter().map(|argument| argument.value(row)));
            function.invoke(session, &row_values)
        });
        let answers = values::to_array(function.returns, &answers.collect::<Result<Vec<_>, _>>()?)?;
        Ok(if once { ScalarValue::try_from_array(&answers, 0)?.into() } else { answers.into() })
    }
}

impl fmt::Debug for Udf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.name)
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.function, other.function) && Arc::ptr_eq(&self.session, &other.session)
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.name.hash(state);
    }
}
