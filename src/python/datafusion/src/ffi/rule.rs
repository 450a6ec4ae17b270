//! A physical optimizer rule.

use std::sync::Arc;

use super::{
    Config, Outcome, Plan, Private, Result, Text, Unused, marker, released_on_drop, version,
};

type Rewrite = Arc<dyn Fn(Plan, Settings<'_>) -> Result<Plan> + Send + Sync>;

/// The session's settings, which are dear to copy and seldom needed.
pub enum Settings<'a> {
    Copied(Config),
    Held(&'a OptimizerContext),
}

impl Settings<'_> {
    pub fn get(self) -> Config {
        match self {
            Self::Copied(config) => config,
            Self::Held(context) => (context.config)(context),
        }
    }
}

/// `FFI_PhysicalOptimizerContext`, which is only borrowed.
#[repr(C)]
pub struct OptimizerContext {
    config: extern "C" fn(&Self) -> Config,
    rest: [Unused; 2],
}

/// `FFI_PhysicalOptimizerRule`
#[repr(C)]
pub struct Rule {
    optimize: extern "C" fn(&Self, &Plan, Config) -> Outcome<Plan>,
    name: extern "C" fn(&Self) -> Text,
    checks_schema: extern "C" fn(&Self) -> bool,
    clone: extern "C" fn(&Self) -> Self,
    release: unsafe extern "C" fn(&mut Self),
    version: extern "C" fn() -> u64,
    optimize_with_context: extern "C" fn(&Self, &Plan, &OptimizerContext) -> Outcome<Plan>,
    private: Private,
    marker: extern "C" fn() -> usize,
}

released_on_drop!(Rule);

impl Rule {
    pub fn export(
        rewrite: impl Fn(Plan, Settings<'_>) -> Result<Plan> + Send + Sync + 'static,
    ) -> Self {
        Self::sharing(Arc::new(rewrite))
    }

    fn sharing(rewrite: Rewrite) -> Self {
        Self {
            optimize,
            name,
            checks_schema,
            clone,
            release,
            version,
            optimize_with_context,
            private: Private::new(rewrite),
            marker,
        }
    }

    fn rewrite(&self) -> &Rewrite {
        // SAFETY: `sharing` makes every rule here.
        unsafe { self.private.get() }
    }
}

extern "C" fn optimize(rule: &Rule, plan: &Plan, config: Config) -> Outcome<Plan> {
    Outcome::of(|| rule.rewrite()(plan.clone(), Settings::Copied(config)))
}

extern "C" fn optimize_with_context(
    rule: &Rule,
    plan: &Plan,
    context: &OptimizerContext,
) -> Outcome<Plan> {
    Outcome::of(|| rule.rewrite()(plan.clone(), Settings::Held(context)))
}

extern "C" fn name(_: &Rule) -> Text {
    "jobend_guard".into()
}

/// The guard leaves a schema as it is, and the workshop's rule swaps one plan for another.
extern "C" fn checks_schema(_: &Rule) -> bool {
    false
}

extern "C" fn clone(rule: &Rule) -> Rule {
    Rule::sharing(rule.rewrite().clone())
}

unsafe extern "C" fn release(rule: &mut Rule) {
    // SAFETY: `sharing` made the rule, which is being dropped.
    unsafe { rule.private.release::<Rewrite>() }
}
