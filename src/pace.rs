//! Cuts slow work into slices, so that an end is seen between them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// Learns how many rows an expression or a join should take at a time.
///
/// A call may cost much whatever its size, as when it compiles a pattern. The first calls take one
/// row each, and later ones show how much of that was the call's and how much the row's. A slice
/// lasts over a hundred times the call's part.
#[derive(Debug)]
pub(crate) struct Pace {
    rows: AtomicUsize,
    calls: AtomicUsize,
    quickest_nanos: AtomicU64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rows: 1.into(), calls: 0.into(), quickest_nanos: u64::MAX.into() }
    }
}

impl Pace {
    const SLICE_NANOS: u64 = 10_000_000;
    /// The first call also pays for cold caches.
    const PROBES: usize = 2;
    /// Single rows would never correct a cost that was misjudged.
    const FEWEST_ROWS: u64 = 2;
    /// An expression that does this many rows in a slice's time is never sliced.
    const QUICK_ROWS: u64 = 8192;

    pub fn rows(&self) -> usize {
        self.rows.load(Relaxed)
    }

    pub fn record(&self, rows: usize, nanos: u64) {
        if rows == 0 {
            return;
        }
        let quickest = self.quickest_nanos.fetch_min(nanos, Relaxed).min(nanos);
        if rows == 1 {
            if self.calls.fetch_add(1, Relaxed) + 1 >= Self::PROBES {
                self.rows.fetch_max(Self::FEWEST_ROWS as usize, Relaxed);
            }
            return;
        }
        let per_row = (nanos - quickest) / (rows as u64 - 1);
        let per_call = quickest.saturating_sub(per_row);
        let slice_nanos = Self::SLICE_NANOS.max(per_call.saturating_mul(128));
        let next = (slice_nanos.saturating_mul(rows as u64) / nanos.max(1)).max(Self::FEWEST_ROWS);
        // A short remainder says little, unless it was slow.
        if rows >= self.rows() || next >= self.rows() as u64 || nanos > slice_nanos {
            self.rows
                .store(if next < Self::QUICK_ROWS { next as usize } else { usize::MAX }, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls and the nanoseconds that a million rows take, and the longest call after the probes.
    fn simulate(per_call: u64, per_row: u64) -> (u64, u64, u64) {
        let (pace, mut calls, mut total, mut longest) = (Pace::default(), 0, 0, 0);
        for _ in 0..128 {
            let mut left = 8192;
            while left > 0 {
                let rows = pace.rows().min(left);
                let nanos = per_call + per_row * rows as u64;
                pace.record(rows, nanos);
                (calls, total, longest, left) =
                    (calls + 1, total + nanos, longest.max(nanos), left - rows);
            }
        }
        (calls, total, longest)
    }

    #[test]
    fn a_quick_expression_is_left_whole_after_its_first_batch() {
        assert!(simulate(2_000, 20).0 <= 128 + 4);
    }

    #[test]
    fn a_slow_expression_is_checked_every_ten_milliseconds() {
        assert!(simulate(2_000, 30_000).2 <= Pace::SLICE_NANOS);
    }

    #[test]
    fn dear_rows_are_not_taken_for_a_dear_call() {
        assert!(simulate(2_000, 30_000_000).2 <= 2_000 + 2 * 30_000_000);
    }

    #[test]
    fn slicing_adds_little_however_dear_a_call_is() {
        for per_call in [1_000, 100_000, 20_000_000] {
            for per_row in [10, 2_000, 30_000, 1_000_000] {
                let whole = 128 * (per_call + 8192 * per_row);
                let (_, sliced, _) = simulate(per_call, per_row);
                let learning = 5 * per_call;
                assert!(sliced - learning <= whole + whole / 100, "{per_call} + {per_row} a row");
            }
        }
    }
}
