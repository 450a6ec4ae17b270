//! A physical optimizer rule.

use std::sync::Arc;

use super::{
    Config, Outcome, Plan, Private, Result, Text, Unused, marker, released_on_drop, version,
};

type Rewrite = Arc<dyn Fn(Plan) -> Result<Plan> + Send + Sync>;

/// `FFI_PhysicalOptimizerRule`
#[repr(C)]
pub struct Rule {
    optimize: extern "C" fn(&Self, &Plan, Config) -> Outcome<Plan>,
    name: extern "C" fn(&Self) -> Text,
    checks_schema: extern "C" fn(&Self) -> bool,
    clone: extern "C" fn(&Self) -> Self,
    release: unsafe extern "C" fn(&mut Self),
    version: extern "C" fn() -> u64,
    optimize_with_context: extern "C" fn(&Self, &Plan, Unused) -> Outcome<Plan>,
    private: Private,
    marker: extern "C" fn() -> usize,
}

released_on_drop!(Rule);

impl Rule {
    pub fn export(rewrite: impl Fn(Plan) -> Result<Plan> + Send + Sync + 'static) -> Self {
        Self::sharing(Arc::new(rewrite))
    }

    fn sharing(rewrite: Rewrite) -> Self {
        Self {
            optimize: optimize::<Config>,
            name,
            checks_schema,
            clone,
            release,
            version,
            optimize_with_context: optimize::<Unused>,
            private: Private::new(rewrite),
            marker,
        }
    }

    fn rewrite(&self) -> &Rewrite {
        // SAFETY: `sharing` makes every rule here.
        unsafe { self.private.get() }
    }
}

extern "C" fn optimize<Settings>(rule: &Rule, plan: &Plan, _: Settings) -> Outcome<Plan> {
    Outcome::of(|| rule.rewrite()(plan.clone()))
}

extern "C" fn name(_: &Rule) -> Text {
    "jobend_guard".into()
}

extern "C" fn checks_schema(_: &Rule) -> bool {
    true
}

extern "C" fn clone(rule: &Rule) -> Rule {
    Rule::sharing(rule.rewrite().clone())
}

unsafe extern "C" fn release(rule: &mut Rule) {
    // SAFETY: `sharing` made the rule, which is being dropped.
    unsafe { rule.private.release::<Rewrite>() }
}
