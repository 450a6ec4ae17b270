//! Arrays and batches, which cross by Arrow's C data interface.

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{ArrayRef, make_array};
use arrow_schema::{ArrowError, Schema};

use super::Result;

/// `WrappedArray`. A batch is an array of structs.
#[repr(C)]
pub struct Array {
    array: FFI_ArrowArray,
    schema: FFI_ArrowSchema,
}

impl Array {
    pub fn rows(&self) -> usize {
        self.array.len()
    }

    pub(super) fn export(array: &ArrayRef) -> Result<Self> {
        let schema = describe(array.data_type())?;
        Ok(Self { array: FFI_ArrowArray::new(&array.to_data()), schema })
    }

    pub(super) fn import(self) -> Result<ArrayRef> {
        // SAFETY: the array came with this schema.
        let data = unsafe { from_ffi(self.array, &self.schema) };
        data.map(make_array).map_err(|error| error.to_string())
    }

    /// Opens a batch, to give it out a few rows at a time.
    pub fn into_slices(self) -> Result<Slices> {
        let schema = Schema::try_from(&self.schema).map_err(|error| error.to_string())?;
        Ok(Slices { schema, rest: self.import()? })
    }
}

pub struct Slices {
    /// An array's type lacks the metadata of the batch.
    schema: Schema,
    rest: ArrayRef,
}

impl Slices {
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, at_most: usize) -> Result<Array> {
        let rows = at_most.min(self.rest.len());
        let array = FFI_ArrowArray::new(&self.rest.slice(0, rows).to_data());
        self.rest = self.rest.slice(rows, self.rest.len() - rows);
        Ok(Array { array, schema: describe(&self.schema)? })
    }
}

pub(super) fn describe<T>(what: T) -> Result<FFI_ArrowSchema>
where
    FFI_ArrowSchema: TryFrom<T, Error = ArrowError>,
{
    FFI_ArrowSchema::try_from(what).map_err(|error| error.to_string())
}
