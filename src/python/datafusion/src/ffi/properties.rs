//! What a plan promises about its rows.

use arrow_array::ffi::FFI_ArrowSchema;

use super::{Array, Expr, List, Maybe, Unused, keep, released_on_drop};

/// `FFI_PlanProperties`
#[repr(C)]
pub struct Properties {
    partitioning: extern "C" fn(&Self) -> Partitioning,
    emission: [Unused; 2],
    ordering: extern "C" fn(&Self) -> Maybe<List<SortExpr>>,
    schema: extern "C" fn(&Self) -> FFI_ArrowSchema,
    release: unsafe extern "C" fn(&mut Self),
    private: Unused,
    marker: Unused,
}

released_on_drop!(Properties);

// SAFETY: they are a part of a plan, of which the interface requires both.
unsafe impl Send for Properties {}
// SAFETY: likewise.
unsafe impl Sync for Properties {}

/// `FFI_Partitioning`
#[expect(dead_code, reason = "DataFusion makes it")]
#[repr(C)]
enum Partitioning {
    RoundRobin(usize),
    Hash(List<Expr>, usize),
    Unknown(usize),
    Range(List<List<Array>>, List<SortExpr>),
}

/// `FFI_PhysicalSortExpr`
#[repr(C)]
struct SortExpr(Expr, [bool; 2]);

impl Properties {
    pub fn schema(&self) -> FFI_ArrowSchema {
        (self.schema)(self)
    }

    /// Not if a column's name holds a NUL, as one made from the text of an expression may.
    pub fn can_export_batches(&self) -> bool {
        !self.schema().format.is_null()
    }

    pub fn columns(&self) -> usize {
        self.schema().children().count()
    }

    pub fn partitions(&self) -> usize {
        match (self.partitioning)(self) {
            Partitioning::RoundRobin(count)
            | Partitioning::Hash(_, count)
            | Partitioning::Unknown(count) => count,
            Partitioning::Range(split_points, _) => split_points.len() + 1,
        }
    }

    /// Whether a row's values decide its partition.
    pub fn is_keyed(&self) -> bool {
        matches!((self.partitioning)(self), Partitioning::Hash(..) | Partitioning::Range(..))
    }

    pub fn is_ordered(&self) -> bool {
        matches!((self.ordering)(self), Maybe::Some(_))
    }

    /// For DataFusion, which copies what it is given before it returns.
    pub(super) fn lend(&self) -> Self {
        Self { release: keep, ..*self }
    }
}
