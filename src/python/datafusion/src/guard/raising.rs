//! Refuses a check that DataFusion would make on rows that do not qualify.
//!
//! It evaluates the right side of AND and OR for whole batches, and turns a boolean `CASE WHEN`
//! into those. An expression cannot be changed from here, so the query is not run.

use super::operator::Operator;
use crate::ffi::{Expr, Result};

const ADVICE: &str = "SQLSTATE 0A000: DataFusion would make this check on rows that AND, OR or a \
    boolean CASE leaves out. Give it the whole condition, as in: a AND raise_error_if(a AND b, ...)";

pub(super) fn refuse_stray_checks(plan: &Operator) -> Result<()> {
    let has_stray_check = |operator: &Operator| {
        operator.expressions.iter().any(|text| raises(text))
            && operator.plan.expressions().into_iter().any(holds_stray_check)
    };
    if plan.any(&has_stray_check) { Err(ADVICE.into()) } else { Ok(()) }
}

/// A column's name may hold such text too, so this only says where to look.
fn raises(text: &str) -> bool {
    text.contains("raise_error")
}

enum Term {
    And(Expr, Expr),
    Or(Expr, Expr),
    RaiseError,
    /// With its condition.
    RaiseErrorIf(Expr),
    Other(Vec<Expr>),
}

impl Term {
    fn of(expr: &Expr) -> Self {
        let (text, mut operands) = (expr.text(), expr.operands());
        if operands.is_empty() {
            Self::Other(operands)
        } else if let Some(logic) = logic(&text, &operands) {
            let right = operands.remove(1);
            logic(operands.remove(0), right)
        } else if text.starts_with("CAST(") {
            Self::of(&operands[0])
        } else if text.starts_with(&format!("raise_error({}", operands[0].text())) {
            Self::RaiseError
        } else if text.starts_with(&format!("raise_error_if({}", operands[0].text())) {
            Self::RaiseErrorIf(operands.remove(0))
        } else {
            Self::Other(operands)
        }
    }
}

fn logic(text: &str, operands: &[Expr]) -> Option<fn(Expr, Expr) -> Term> {
    let [left, _] = operands else { return None };
    let left = left.text();
    let after = text.strip_prefix(&left).or_else(|| text.strip_prefix(&format!("({left})")))?;
    match after.split(' ').nth(1)? {
        "AND" => Some(Term::And),
        "OR" => Some(Term::Or),
        _ => None,
    }
}

fn holds_stray_check(expr: Expr) -> bool {
    if !raises(&expr.text()) {
        return false;
    }
    let (is_stray, operands) = match Term::of(&expr) {
        Term::And(left, right) => {
            (picks_its_rows(&right) && !repeats(&right, &left), vec![left, right])
        }
        // Each later branch of a CASE becomes an AND that holds its whole condition.
        Term::Or(left, right) => {
            let is_branch = matches!(Term::of(&right), Term::And(..) | Term::Or(..));
            (!is_branch && picks_its_rows(&right), vec![left, right])
        }
        Term::Other(operands) => (false, operands),
        Term::RaiseError | Term::RaiseErrorIf(_) => (false, Vec::new()),
    };
    is_stray || operands.into_iter().any(holds_stray_check)
}

/// Whether it fails for some rows and not for others. A bare `raise_error` fails for all, and is
/// skipped for a batch in which none reaches it. A term with no column only polls for an end.
fn picks_its_rows(expr: &Expr) -> bool {
    !matches!(Term::of(expr), Term::RaiseError) && calls_raise(expr) && reads_column(expr)
}

fn calls_raise(expr: &Expr) -> bool {
    match Term::of(expr) {
        Term::RaiseError | Term::RaiseErrorIf(_) => true,
        _ => expr.operands().iter().any(calls_raise),
    }
}

fn reads_column(expr: &Expr) -> bool {
    let operands = expr.operands();
    let is_column = || expr.text().rsplit_once('@').is_some_and(|it| it.1.parse::<u32>().is_ok());
    if operands.is_empty() { is_column() } else { operands.iter().any(reads_column) }
}

/// Whether the condition of `check` leaves out all the rows that `selection` does.
fn repeats(check: &Expr, selection: &Expr) -> bool {
    let condition = match Term::of(check) {
        Term::RaiseErrorIf(condition) => selecting_terms(&condition),
        _ => Vec::new(),
    };
    selecting_terms(selection).iter().all(|term| condition.contains(term))
}

/// The terms that AND joins. A check selects nothing, since it is true unless it fails.
fn selecting_terms(expr: &Expr) -> Vec<String> {
    match Term::of(expr) {
        Term::And(left, right) => [selecting_terms(&left), selecting_terms(&right)].concat(),
        _ if calls_raise(expr) => Vec::new(),
        _ => vec![expr.text()],
    }
}
