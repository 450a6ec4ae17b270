//! A volatile scalar function.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::ffi::FFI_ArrowSchema;
use arrow_schema::{DataType, Field};

use super::arrow::describe;
use super::{Array, Config, List, Maybe, Outcome, Private, Result, Text, marker, released_on_drop};

const VOLATILE: u8 = 2;
const KEEP_IN_PLACE: u8 = 3;

pub trait Function: Send + Sync {
    fn name(&self) -> String;

    /// The type to which DataFusion should cast an argument.
    fn coerce(&self, argument: DataType) -> DataType;

    fn return_type(&self, argument_count: usize) -> Result<DataType>;

    /// Gives a value for each row, or one for them all.
    fn invoke(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef>;
}

type Schemas = List<FFI_ArrowSchema>;

/// `FFI_ScalarUDF`
#[repr(C)]
pub struct ScalarUdf {
    name: Text,
    aliases: List<Text>,
    volatility: u8,
    return_field: extern "C" fn(&Self, ReturnFieldArgs) -> Outcome<FFI_ArrowSchema>,
    invoke: extern "C" fn(
        &Self,
        List<Array>,
        Schemas,
        usize,
        FFI_ArrowSchema,
        Config,
    ) -> Outcome<ColumnarValue>,
    short_circuits: bool,
    coerce_types: extern "C" fn(&Self, Schemas) -> Outcome<Schemas>,
    placement: extern "C" fn(&Self, List<u8>) -> u8,
    clone: extern "C" fn(&Self) -> Self,
    release: unsafe extern "C" fn(&mut Self),
    private: Private,
    marker: extern "C" fn() -> usize,
    preserves_ordering: extern "C" fn(&Self, List<ExprProperties>) -> Outcome<bool>,
    with_updated_config: extern "C" fn(&Self, Config) -> Outcome<Maybe<Self>>,
}

released_on_drop!(ScalarUdf);

/// `FFI_ReturnFieldArgs`
#[repr(C)]
struct ReturnFieldArgs {
    fields: Schemas,
    constants: List<Maybe<List<u8>>>,
}

/// `FFI_ColumnarValue`
#[expect(dead_code, reason = "DataFusion reads it")]
#[repr(C, u8)]
enum ColumnarValue {
    Array(Array),
    Scalar(Array),
}

/// `FFI_ExprProperties`, which only needs dropping.
#[repr(C)]
struct ExprProperties {
    order: Order,
    range: [Array; 2],
    flags: [bool; 2],
}

/// `FFI_SortProperties`
#[repr(C)]
struct Order {
    variant: std::ffi::c_int,
    options: [u8; 2],
}

impl ScalarUdf {
    pub fn export(function: impl Function + 'static) -> Self {
        Self::sharing(Arc::new(function))
    }

    fn sharing(function: Arc<dyn Function>) -> Self {
        Self {
            name: function.name().as_str().into(),
            aliases: List::new(),
            volatility: VOLATILE,
            return_field,
            invoke,
            short_circuits: false,
            coerce_types,
            placement,
            clone,
            release,
            private: Private::new(function),
            marker,
            preserves_ordering,
            with_updated_config,
        }
    }

    fn function(&self) -> &Arc<dyn Function> {
        // SAFETY: `sharing` makes every function here.
        unsafe { self.private.get() }
    }
}

extern "C" fn return_field(udf: &ScalarUdf, call: ReturnFieldArgs) -> Outcome<FFI_ArrowSchema> {
    Outcome::of(|| {
        let returns = udf.function().return_type(call.fields.len())?;
        describe(Field::new(udf.name.as_str(), returns, true))
    })
}

extern "C" fn invoke(
    udf: &ScalarUdf,
    arguments: List<Array>,
    _: Schemas,
    rows: usize,
    _: FFI_ArrowSchema,
    _: Config,
) -> Outcome<ColumnarValue> {
    Outcome::of(|| {
        let arguments = arguments.into_iter().map(Array::import).collect::<Result<Vec<_>>>()?;
        let answers = Array::export(&udf.function().invoke(&arguments, rows)?)?;
        let for_each_row = answers.rows() == rows;
        Ok(if for_each_row { ColumnarValue::Array } else { ColumnarValue::Scalar }(answers))
    })
}

extern "C" fn coerce_types(udf: &ScalarUdf, arguments: Schemas) -> Outcome<Schemas> {
    let coerce = |argument: &FFI_ArrowSchema| {
        let argument = DataType::try_from(argument).map_err(|error| error.to_string())?;
        describe(udf.function().coerce(argument))
    };
    Outcome::of(|| arguments.iter().map(coerce).collect())
}

extern "C" fn placement(_: &ScalarUdf, _: List<u8>) -> u8 {
    KEEP_IN_PLACE
}

extern "C" fn preserves_ordering(_: &ScalarUdf, _: List<ExprProperties>) -> Outcome<bool> {
    Outcome::Ok(false)
}

extern "C" fn with_updated_config(_: &ScalarUdf, _: Config) -> Outcome<Maybe<ScalarUdf>> {
    Outcome::Ok(Maybe::None)
}

extern "C" fn clone(udf: &ScalarUdf) -> ScalarUdf {
    ScalarUdf::sharing(udf.function().clone())
}

unsafe extern "C" fn release(udf: &mut ScalarUdf) {
    // SAFETY: `sharing` made the function, which is being dropped.
    unsafe { udf.private.release::<Arc<dyn Function>>() }
}
