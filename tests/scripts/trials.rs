//! TERM, INT and KILL at random moments of a TPC-H ETL job.

use std::assert_matches;
use std::time::Instant;

use crate::support::etl;
use crate::support::process::{Signal, trials};
use crate::{Fixture, contents};

#[test]
fn a_job_interrupted_at_random_moments_ends_up_as_a_clean_run_does() {
    let script = etl::script(Some("every 500"));
    let clean = Fixture::new(&script);
    etl::write_inputs(clean.dir(), 0.001);
    let started = Instant::now();
    clean.go(&["--key", "k"]).exits(0);
    let (span, expected) = (started.elapsed(), contents(&clean.open("job.db")));

    let (mut interrupted, mut resumed) = (0, 0);
    for seed in 0..trials(30) {
        let mut random = fastrand::Rng::with_seed(seed);
        let job = Fixture::new(&script);
        std::os::unix::fs::symlink(clean.path("in"), job.path("in")).unwrap();
        if seed % 2 == 1 {
            job.sql("PRAGMA journal_mode = WAL");
        }
        // The resumes are interrupted too.
        for _ in 0..random.u8(1..=3) {
            let mut running = job.launch(&["--key", "k"]);
            std::thread::sleep(span.mul_f64(random.f64() * 0.7));
            running.signal([Signal::TERM, Signal::INT, Signal::KILL][random.usize(..3)]);
            let finished = running.wait();
            assert_matches!(
                finished.status.code(),
                None | Some(0 | 75),
                "seed {seed}: {finished:#?}"
            );
            assert!(
                !finished.status.success() || job.path("monthly.csv").exists(),
                "seed {seed}: exit 0 on unfinished work"
            );
            interrupted += u64::from(!finished.status.success());
        }
        resumed += u64::from(job.go(&["--key", "k"]).exits(0).stderr.contains("resuming"));
        assert!(contents(&job.open("job.db")) == expected, "seed {seed}");
        assert_eq!(job.read("monthly.csv"), clean.read("monthly.csv"), "seed {seed}");
        assert_eq!(job.files(), clean.files(), "seed {seed}");
    }
    println!("{interrupted} runs were interrupted, and {resumed} last runs resumed a checkpoint");
    assert!(interrupted > 0);
}
