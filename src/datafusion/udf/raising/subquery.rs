//! Makes a scalar subquery raise only where its value is asked for.
//!
//! DataFusion runs such a subquery once, ahead of the query and for all outer keys together. So its
//! errors must travel as data. The subquery is split into one that gives the value and cannot raise,
//! and *probes* that give the text of an error or NULL. The outer row raises what its probes found:
//!
//! ```sql
//! CASE WHEN raise_fault((SELECT min(fault(x < 0, …)) FROM b WHERE b.k = a.k))
//!      THEN (SELECT sum(x) FROM b WHERE b.k = a.k) END
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::expr_fn::least;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Case, Expr, Filter, LogicalPlan, LogicalPlanBuilder, ScalarUDF, Subquery, ident, lit,
};

use super::lazy::{boolean, first_true, make_all_lazy, only_if, only_value};
use super::{Condition, Udf, is_call, is_raise, raises, rewrite_expressions};
use crate::datafusion::search::any_expression;
use crate::functions::{RAISE_ERROR_IF, Scalar, Type};
use crate::{SqlError, SqlState};

/// Takes the arguments of `raise_error_if`, and gives the text of its error or NULL.
static FAULT: Scalar = Scalar::new("__jobend_fault", 3..=3, Type::Text, |session, args| {
    Ok((RAISE_ERROR_IF.call)(session, args).err().map(|error| error.to_string()).into())
});

pub(super) static RAISE_FAULT: Scalar =
    Scalar::new("__jobend_raise_fault", 1..=1, Type::Boolean, |_, args| {
        args[0].text().and_then(|text| SqlError::find(&text)).map_or(Ok(true.into()), Err)
    });

/// A session must know these by name to take a plan that was serialized.
pub(in crate::datafusion::udf) static CARRIERS: [&Scalar; 2] = [&FAULT, &RAISE_FAULT];

pub(super) fn defer_in(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    rewrite_expressions(node, |expr| expr.transform_up(defer))
}

fn defer(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::ScalarSubquery(subquery) = &expr else { return Ok(Transformed::no(expr)) };
    if let Some(value) = only_value(&subquery.subquery) {
        return Ok(Transformed::yes(value));
    }
    // What has effects, or answers differently each time, must not run twice.
    let must_run_once = |part: &Expr| {
        part.is_volatile_node() && !is_raise(part) && !is_call(part, &["job_param", FAULT.name])
            || matches!(part, Expr::Lambda(_)) && raises(part)
    };
    if any_expression(&subquery.subquery, must_run_once) {
        return Ok(Transformed::no(expr));
    }
    let mut probes = Probes::default();
    let quiet = probes.take_from(&subquery.subquery)?;
    let like_original = |plan: LogicalPlan| {
        let outer_ref_columns = plan.all_out_ref_exprs();
        Expr::ScalarSubquery(Subquery {
            subquery: plan.into(),
            outer_ref_columns,
            ..subquery.clone()
        })
    };
    let Some(raise) = probes.raise else { return Ok(Transformed::no(expr)) };
    let faults: Vec<_> = probes.plans.into_iter().map(like_original).collect();
    // Rows at fault could be more than the one allowed, and that error would come first.
    let may_overflow = subquery.outer_ref_columns.is_empty() && quiet.max_rows() != Some(1);
    let none_found = faults.iter().filter(|_| may_overflow).map(|fault| fault.clone().is_null());
    let quiet = Arc::unwrap_or_clone(filtered(quiet.into(), none_found)?);
    let checks = faults.into_iter().map(|fault| raise.call(vec![fault]));
    let passed = checks.reduce(only_if).map(|passed| (passed, like_original(quiet)));
    Ok(Transformed::yes(first_true(passed, None)))
}

/// The probes of one subquery, in the order in which its clauses run.
#[derive(Default)]
struct Probes {
    plans: Vec<LogicalPlan>,
    raise: Option<ScalarUDF>,
}

impl Probes {
    /// Gives `node` without the raises of its own SELECT. Those of the views and tables that it reads
    /// stay: a probe would ask them about rows and columns that the optimizer spares.
    fn take_from(&mut self, node: &LogicalPlan) -> Result<LogicalPlan> {
        let Some(input) = own_input(node) else { return Ok(node.clone()) };
        let reads_table = matches!(input, LogicalPlan::Projection(_))
            && !matches!(
                node,
                LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Distinct(_)
            );
        let input = Arc::new(if reads_table { input.clone() } else { self.take_from(input)? });
        if let LogicalPlan::Filter(filter) = node {
            let Condition { selection, check } = Condition::new(filter.predicate.clone())?;
            match (selection.clone(), check.clone()) {
                // DataFusion confuses the columns of two subqueries that have the same HAVING.
                (Some(selection), Some(check)) if input.max_rows() == Some(1) => {
                    self.add(&input, &[only_if(selection, check)])?;
                }
                (selection, check) => {
                    self.add(&filtered(input.clone(), selection)?, check.as_slice())?
                }
            }
            let passed = check.map(silence).transpose()?.map(|it| it.data);
            return filtered(input, selection.into_iter().chain(passed)).map(Arc::unwrap_or_clone);
        }
        let node = rewrite_expressions(node.clone(), make_all_lazy)?.data;
        self.add(&input, &node.expressions())?;
        let node = node.map_children(|_| Ok(Transformed::yes(LogicalPlan::clone(&input))))?.data;
        Ok(rewrite_expressions(node, silence)?.data)
    }

    fn add(&mut self, rows: &Arc<LogicalPlan>, expressions: &[Expr]) -> Result<()> {
        let faults: Vec<_> = expressions.iter().map(|it| self.fault(it)).collect::<Result<_>>()?;
        let Some(fault) = any_of(faults) else { return Ok(()) };
        let probe = LogicalPlanBuilder::from(rows.clone()).project([fault.alias("fault")])?;
        // An aggregate above another would lose the row that `count(*)` gives for no input.
        let probe = if rows.max_rows() == Some(1) {
            probe
        } else {
            probe.aggregate(Vec::<Expr>::new(), [min(ident("fault"))])?
        };
        self.plans.push(probe.build()?);
        Ok(())
    }

    /// What gives the text of an error for each row for which `expr` would raise.
    fn fault(&mut self, expr: &Expr) -> Result<Option<Expr>> {
        if !raises(expr) {
            return Ok(None);
        }
        if let Expr::Case(case) = expr {
            return self.fault_of_case(case);
        }
        let mut faults = Vec::new();
        expr.apply_children(|child| {
            faults.push(self.fault(child)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(match expr {
            Expr::ScalarFunction(call) if is_raise(expr) => {
                any_of(faults.into_iter().chain([self.fault_of_call(call)?]))
            }
            Expr::AggregateFunction(call) if let Some(filter) = &call.params.filter => {
                let passes = silence(Expr::clone(filter))?.data;
                let of_row = any_of(faults).map(|fault| first_true([(passes, fault)], None));
                any_of([self.fault(filter)?, of_row])
            }
            _ => any_of(faults),
        })
    }

    fn fault_of_call(&mut self, call: &ScalarFunction) -> Result<Option<Expr>> {
        let Some(udf) = call.func.inner().downcast_ref::<Udf>() else { return Ok(None) };
        self.raise.get_or_insert_with(|| udf.sibling(&RAISE_FAULT).into());
        let arguments = call.args.iter().map(|it| Ok(silence(it.clone())?.data));
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        if call.name() == RAISE_FAULT.name {
            return Ok(arguments.pop());
        }
        let left_out = [lit(true), lit(SqlState::RAISED.as_str())];
        arguments.splice(..0, left_out.into_iter().take(3_usize.saturating_sub(arguments.len())));
        Ok(Some(ScalarUDF::from(udf.sibling(&FAULT)).call(arguments)))
    }

    fn fault_of_case(&mut self, case: &Case) -> Result<Option<Expr>> {
        let quiet = |expr: &Expr| silence(expr.clone()).map(|it| Box::new(it.data));
        let operand = case.expr.as_deref().map(quiet).transpose()?;
        let mut rest = case.else_expr.as_deref().map(|it| self.fault(it)).transpose()?.flatten();
        for (when, then) in case.when_then_expr.iter().rev() {
            let then = self.fault(then)?;
            if then.is_some() || rest.is_some() {
                let then = then.unwrap_or_else(|| lit(ScalarValue::Utf8(None)));
                let branch = vec![(quiet(when)?, then.into())];
                rest = Some(Expr::Case(Case::new(operand.clone(), branch, rest.map(Box::new))));
            }
            rest = any_of([self.fault(when)?, rest]);
        }
        Ok(any_of([case.expr.as_deref().map(|it| self.fault(it)).transpose()?.flatten(), rest]))
    }
}

/// The input of a node that stands for a clause of a SELECT.
fn own_input(node: &LogicalPlan) -> Option<&LogicalPlan> {
    use LogicalPlan::{Aggregate, Distinct, Limit, Projection, Sort, Window};
    let input = *node.inputs().first()?;
    let is_clause = match node {
        // Without an order, a limit spares the rows after it.
        Limit(_) => matches!(input, Sort(_)) || matches!(input.inputs()[..], [Sort(_)]),
        Aggregate(_)
        | Distinct(_)
        | LogicalPlan::Filter(_)
        | Projection(_)
        | Sort(_)
        | Window(_) => true,
        _ => false,
    };
    is_clause.then_some(input)
}

fn filtered(
    rows: Arc<LogicalPlan>,
    terms: impl IntoIterator<Item = Expr>,
) -> Result<Arc<LogicalPlan>> {
    let Some(condition) = conjunction(terms) else { return Ok(rows) };
    Ok(LogicalPlan::Filter(Filter::try_new(condition, rows)?).into())
}

/// `least` passes over NULLs, and names each argument once, which `coalesce` ends up not doing.
fn any_of(faults: impl IntoIterator<Item = Option<Expr>>) -> Option<Expr> {
    let mut faults: Vec<_> = faults.into_iter().flatten().collect();
    if faults.len() > 1 { Some(least(faults)) } else { faults.pop() }
}

/// A failed check gives false, so that what it guards is still not evaluated.
fn silence(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let Expr::ScalarFunction(call) = &expr else { return Ok(Transformed::no(expr)) };
        Ok(Transformed::yes(match (call.name(), call.args.first().cloned()) {
            _ if !is_raise(&expr) => return Ok(Transformed::no(expr)),
            ("raise_error_if", Some(condition)) => boolean(condition).is_not_true(),
            (name, Some(fault)) if name == RAISE_FAULT.name => fault.is_null(),
            _ => lit(ScalarValue::Null),
        }))
    })
}
