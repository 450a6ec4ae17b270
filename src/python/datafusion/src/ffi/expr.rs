//! Physical expressions, which can be read and not changed.

use super::{List, Text, Unused, released_on_drop};

/// `FFI_PhysicalExpr`
#[repr(C)]
pub struct Expr {
    evaluation: [Unused; 5],
    children: extern "C" fn(&Self) -> List<Self>,
    analysis: [Unused; 11],
    display: extern "C" fn(&Self) -> Text,
    copying: [Unused; 2],
    release: unsafe extern "C" fn(&mut Self),
    origin: [Unused; 3],
}

released_on_drop!(Expr);

impl Expr {
    /// As EXPLAIN shows it.
    pub fn text(&self) -> String {
        (self.display)(self).as_str().to_owned()
    }

    pub fn operands(&self) -> Vec<Self> {
        (self.children)(self).into_iter().collect()
    }
}
