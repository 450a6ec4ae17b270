//! The SQL functions of [`crate::functions`], as DataFusion's UDFs and table functions.

mod raising;
mod scalar;
mod table;
mod values;

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};

use crate::functions::{SCALARS, Session, TABLES};
use raising::KeepRaisesConditional;

pub(super) fn add_to(state: &mut SessionState, session: &Arc<Session>) -> Result<()> {
    add_scalars(state, session)?;
    for function in TABLES {
        let udtf = table::Udtf { function, session: session.clone() };
        state.register_udtf(function.name, Arc::new(udtf));
    }
    Ok(())
}

/// A builder for `state` with [`KeepRaisesConditional`] among its rules.
pub(super) fn with_rules(state: &SessionState) -> SessionStateBuilder {
    let builder = SessionStateBuilder::new_from_existing(state.clone());
    if state.analyzer().rules.iter().any(|known| known.name() == raising::NAME) {
        return builder;
    }
    let mut optimizers = state.optimizers().to_vec();
    optimizers.insert(0, Arc::new(KeepRaisesConditional));
    builder.with_analyzer_rule(Arc::new(KeepRaisesConditional)).with_optimizer_rules(optimizers)
}

pub(super) fn add_scalars(
    registry: &mut dyn FunctionRegistry,
    session: &Arc<Session>,
) -> Result<()> {
    for function in SCALARS.iter().chain(&raising::CARRIERS) {
        registry.register_udf(Arc::new(scalar::Udf::new(function, session).into()))?;
    }
    Ok(())
}

/// The part of [`KeepRaisesConditional`] that a bare registry can take.
pub(super) fn add_rewrite(registry: &mut dyn FunctionRegistry) -> Result<()> {
    match registry.register_function_rewrite(Arc::new(KeepRaisesConditional)) {
        // A registry that takes no rewrites plans no SQL either.
        Err(DataFusionError::NotImplemented(_)) => Ok(()),
        outcome => outcome,
    }
}
